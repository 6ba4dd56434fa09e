"""The stand-in offers nothing that the real bindings lack.

The product's tests run on each flavour of it, so every call that they reach exists in the real one too.
"""

import json

import pytest

from tests.standins.tensorrt_install import bindings_folder
from tests.standins.tensorrt_runtime import with_tensorrt


def surface(run_python, module, env):
    code = f"from tests.runtimes.tensorrt.surface import print_surface; print_surface({module!r})"
    return json.loads(run_python(code, env).stdout)


def calls(parameters):
    """Each list of arguments that these parameters accept."""
    required = sum(is_required for _, is_required in parameters)
    return {tuple(name for name, _ in parameters[:count]) for count in range(required, len(parameters) + 1)}


def inventions(ours, real):
    for name, offer in ours.items():
        if name not in real:
            yield f"{name} does not exist"
        elif isinstance(offer, list) and isinstance(real[name], list):
            for arguments in calls(offer[0]).difference(*map(calls, real[name])):
                yield f"{name} does not take {arguments}"
        elif offer != real[name]:
            yield f"{name} is {real[name]}, not {offer}"


@pytest.mark.parametrize("flavour", ["rtx", *(pytest.param(m, marks=pytest.mark.slow) for m in ("10", "11"))])
def test_the_stand_in_invents_no_name_value_or_signature(gpu_env, run_python, flavour):
    module, real_env = "tensorrt_rtx", {}
    if flavour != "rtx":
        if not bindings_folder(flavour).exists():
            pytest.skip("needs the bindings: run `python -m tests.standins.tensorrt_install`")
        module, real_env = "tensorrt", {"PYTHONPATH": str(bindings_folder(flavour))}
    ours = surface(run_python, module, with_tensorrt(gpu_env(), flavour))
    real = surface(run_python, module, real_env)
    assert ours["IExecutionContext.execute_async_v3"] == [[["stream_handle", True]]]
    assert list(inventions(ours, real)) == []


def test_each_kind_of_invention_is_noticed():
    real = {"Flag.A": 0, "run": [[["stream", True]]], "size": None}
    ours = {"Flag.A": 1, "Flag.B": 2, "run": [[["stream", False]]], "size": [[]]}
    assert list(inventions(ours, real)) == [
        "Flag.A is 0, not 1",
        "Flag.B does not exist",
        "run does not take ()",
        "size is None, not [[]]",
    ]
