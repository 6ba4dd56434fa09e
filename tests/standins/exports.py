"""The Python side of forward.c: functions under their C names, with their arguments decoded."""

import ctypes
import inspect
import re


class StatusError(Exception):
    """Makes the current call return this status."""

    def __init__(self, status):
        super().__init__(status)
        self.status = int(status)


def unversioned(symbol):
    return re.sub(r"_v\d$", "", symbol)


def _decoder(annotation):
    if annotation is inspect.Parameter.empty:
        return int
    if hasattr(annotation, "contents"):
        return lambda word: ctypes.cast(word, annotation)
    return lambda word: annotation(word).value


class Exports(dict):
    """`@exports("cuName")` serves a C function. A parameter is a 64-bit word, unless it names a ctype."""

    def __call__(self, *names):
        def register(function):
            parameters = inspect.signature(function).parameters.values()
            decoders = [_decoder(parameter.annotation) for parameter in parameters]

            def call(words):
                return function(*[decode(word) for decode, word in zip(decoders, words, strict=False)]) or 0

            self.update(dict.fromkeys(names, call))
            return function

        return register


def write_text(address, capacity, text):
    data = text.encode()[: capacity - 1] + b"\0"
    ctypes.memmove(address, data, len(data))
