"""The user's own inputs, from files."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from bench_lib.errors import InputError
from bench_lib.models.sample_files import is_raw, list_files, read_files
from bench_lib.models.signature import Dimension, InputSignature
from bench_lib.models.values import convert
from bench_lib.suite.spec import BATCH, ShapeTemplate, format_shape
from bench_lib.tensors import Array, Arrays


class Samples:
    """A file holds an array for each input: any number of samples, or one without its batch axis."""

    def __init__(
        self,
        path: Path,
        signature: Sequence[InputSignature],
        batch_axes: Mapping[str, int],
        given: Mapping[str, ShapeTemplate],
    ) -> None:
        self._axes = batch_axes
        self._samples: list[Arrays] = []
        self.shapes: dict[str, ShapeTemplate] = {}
        files = list_files(path)
        forms = {
            each.name: _form(each, given.get(each.name), batch_axes.get(each.name)) for each in signature
        }
        for file, found in read_files(files, signature, forms):
            arrays = _match_names(found, signature, file)
            self._add({entry.name: self._fit(entry, arrays[entry.name], file) for entry in signature}, file)
        if not self._samples:
            raise InputError(f"{path} holds no samples.", "Save at least one sample for each input.")
        # Twice as many samples as were saved is how float64 in place of float32 shows.
        self.notes = tuple(
            f'raw bytes are read as {entry.dtype.name}: "{entry.name}" has {len(self._samples)} sample(s).'
            for entry in signature
            if is_raw(files[0])
        )

    def request(self, number: int, batch: int) -> dict[str, Array]:
        """Consecutive samples. Requests differ for as long as the number of samples allows."""
        total = len(self._samples)
        stride = next(step for step in count(batch) if math.gcd(step, total) == 1)
        chosen = [self._samples[(number * stride + place) % total] for place in range(batch)]
        return {
            name: np.concatenate([sample[name] for sample in chosen], self._axes[name])
            if name in self._axes
            else array
            for name, array in chosen[0].items()
        }

    def _fit(self, entry: InputSignature, array: Array, file: Path) -> Array:
        axis = self._axes.get(entry.name)
        if axis is not None and array.ndim == len(entry.dimensions) - 1:
            array = np.expand_dims(array, axis)
        shape: ShapeTemplate = tuple(
            BATCH if place == axis else size for place, size in enumerate(array.shape)
        )
        wanted = self.shapes.get(entry.name, entry.dimensions)
        if len(shape) != len(wanted) or any(
            isinstance(size, int) and found not in (size, BATCH)
            for size, found in zip(wanted, shape, strict=True)
        ):
            raise InputError(
                f'{file}: "{entry.name}" has the shape {format_shape(array.shape)}, and '
                f"{'earlier files have' if entry.name in self.shapes else 'the model takes'} {format_shape(wanted)}.",
                "Transpose, resize or pad the samples to that shape.",
            )
        self.shapes[entry.name] = shape
        return convert(entry, array, str(file))

    def _add(self, arrays: Arrays, file: Path) -> None:
        counts = {name: array.shape[self._axes[name]] for name, array in arrays.items() if name in self._axes}
        if len(set(counts.values())) > 1:
            raise InputError(
                f"{file}: the inputs hold different numbers of samples: {counts}.",
                "Give each the same number.",
            )
        self._samples += [
            {
                name: array.take([place], self._axes[name]) if name in counts else array
                for name, array in arrays.items()
            }
            for place in range(max(counts.values(), default=1))
        ]


def _form(entry: InputSignature, given: ShapeTemplate | None, batch_axis: int | None) -> list[Dimension]:
    sizes = (size if isinstance(size, int) else None for size in given or entry.dimensions)
    return [BATCH if axis == batch_axis else size for axis, size in enumerate(sizes)]


def _match_names(arrays: Arrays, signature: Sequence[InputSignature], file: Path) -> Arrays:
    if len(arrays) == len(signature) == 1:  # np.savez(path, x) calls it "arr_0".
        return {signature[0].name: next(iter(arrays.values()))}
    if missing := [entry.name for entry in signature if entry.name not in arrays]:
        raise InputError(
            f'{file} has no array for input "{missing[0]}". It has: {", ".join(arrays) or "nothing"}.',
            "Save an array under each input's name, or pin the input in the suite's `values`.",
        )
    return arrays
