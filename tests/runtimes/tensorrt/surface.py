"""Print what a TensorRT module offers, as JSON.

Each public name maps to an enum's value, to the lists of parameters that a call accepts, or to null.
"""

import importlib
import inspect
import json
import re


def signatures(function):
    """As [name, is required] pairs."""
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters.values()
        return [[[p.name, p.default is p.empty] for p in parameters if p.name != "self"]]
    # pybind11 writes each overload into the docstring.
    overloads = re.findall(
        rf"^(?:\d+\. )?{function.__name__}\((.*)\) ->", function.__doc__ or "", re.MULTILINE
    )
    return [
        [[name, " = " not in rest] for name, rest in parameters if name != "self"]
        for text in overloads
        for parameters in [re.findall(r"(\w+): (.*?)(?=, \w+: |$)", text)]
    ]


def describe(owner, prefix=""):
    names = getattr(owner, "__members__", None) or [name for name in dir(owner) if not name.startswith("_")]
    if inspect.isclass(owner) and issubclass(owner, tuple | bytes):  # Not what those bring along.
        names = [name for name in names if not hasattr(owner.__base__, name)]
    for name in names:
        value = getattr(owner, name)
        if hasattr(type(value), "__members__") and not inspect.isclass(value):
            yield prefix + name, int(value)
        elif inspect.isroutine(value):
            yield prefix + name, signatures(value)
        else:
            yield prefix + name, None
        if inspect.isclass(value) and prefix.count(".") < 2:
            yield from describe(value, f"{prefix}{name}.")


def print_surface(module_name):
    print(json.dumps(dict(describe(importlib.import_module(module_name)))))
