"""Turn a command's flags into the record that a suite's table gives."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from bench_lib.errors import InputError
from bench_lib.suite.problems import first_problem, suggest
from bench_lib.suite.spec import ModelSpec, refuse_huge_grid

_FLAG_BY_KEY = {"shapes": "shape", "duration_s": "duration", "plugins": "plugin", "values": "value"}
# NAME:SHAPE, as trtexec has it. A name may hold colons, and commas part one input from the next.
_NAMED_SHAPE = re.compile(r"\s*(.+?):([Bb\d]+(?:[xX×][Bb\d]+)*)\s*(?:,|$)")


def spec_from_flags(
    source: str,
    *,
    shape: Sequence[str] | Mapping[str, Any] | None = None,
    plugin: Sequence[Path | str] | None = None,
    duration: float | None = None,
    **options: Any,
) -> ModelSpec:
    """`options` are keys of a suite's table. None stands for a flag that was not given."""
    shapes = shape if shape is None or isinstance(shape, Mapping) else _parse_shapes(shape)
    table = {"name": _default_name(source), "source": source, "shapes": shapes, "plugins": plugin}
    table |= {"duration_s": duration, **options}
    try:
        spec = ModelSpec.model_validate({key: value for key, value in table.items() if value is not None})
    except ValidationError as error:
        problem = first_problem(error)
        if problem.is_unknown_key:
            raise InputError(f"{problem.text}.", suggest(problem.keys[-1], ModelSpec.model_fields)) from error
        flag = _FLAG_BY_KEY.get(problem.keys[0], problem.keys[0]).replace("_", "-")
        raise InputError(f"for --{flag}, {problem.text}.", "See --help.") from error
    refuse_huge_grid([spec])
    return spec


def _parse_shapes(flags: Sequence[str]) -> dict[str, str]:
    shapes = {}
    for flag in [flags] if isinstance(flags, str) else flags:
        if not flag or _NAMED_SHAPE.sub("", flag):
            raise InputError(
                f'--shape "{flag}" is not NAME:SHAPE.', "Write it like input_ids:Bx128, with B for the batch."
            )
        shapes |= {name.strip("'\""): sizes for name, sizes in _NAMED_SHAPE.findall(flag)}
    return shapes


def _default_name(source: str) -> str:
    if source.startswith(("builtin:", "specimen:")):
        return source.partition(":")[2] or source
    if hub_file := re.match(r"(?:hf:/|https://[^/]+)/[^/]+/([^/@]+)", source):
        return hub_file[1]  # On the hub nearly every file is called model.onnx.
    return PurePosixPath(source).stem or "model"
