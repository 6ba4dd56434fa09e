"""Pydantic's complaints, in words for the person who wrote the suite."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import ValidationError


class Problem(NamedTuple):
    keys: tuple[str, ...]
    text: str
    is_unknown_key: bool


def first_problem(error: ValidationError) -> Problem:
    # An unknown key goes first: it is often the misspelling behind a missing one.
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    keys = tuple(key for key in detail["loc"] if isinstance(key, str))
    if detail["type"] == "extra_forbidden":
        return Problem(keys, f'unknown key "{keys[-1]}"', is_unknown_key=True)
    if detail["type"] == "missing":
        return Problem(keys[:-1], f'the key "{keys[-1]}" is missing', is_unknown_key=False)
    rule = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    rule = rule.replace("a valid tuple", "a list").replace("a valid dictionary", "a table")
    return Problem(keys, f"{detail['input']!r} is not valid: {rule}", is_unknown_key=False)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A cure for a name that is not among the choices."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(choices)}."
