"""The user's own inputs, from files."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from bench_lib.errors import InputError
from bench_lib.models.signature import InputSignature
from bench_lib.models.values import convert
from bench_lib.npz import read_npz
from bench_lib.suite.spec import BATCH, ShapeTemplate, format_shape
from bench_lib.tensors import Array, Arrays

# A pool has a few requests for each lane, so further files would only cost memory.
MAX_FILES = 256


class Samples:
    """A file holds an array for each input: any number of samples, or one without its batch axis."""

    def __init__(
        self, path: Path, signature: Sequence[InputSignature], batch_axes: Mapping[str, int]
    ) -> None:
        self._axes = batch_axes
        self._samples: list[Arrays] = []
        self.shapes: dict[str, ShapeTemplate] = {}
        for file in _list_files(path):
            arrays = _match_names(read_npz(file), signature, file)
            self._add({entry.name: self._fit(entry, arrays[entry.name], file) for entry in signature}, file)
        if not self._samples:
            raise InputError(f"{path} holds no samples.", "Save at least one sample for each input.")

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


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        files = [path] if path.exists() else []
    else:  # Not dot files: macOS leaves a "._a.npz" beside each file that it copies.
        files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == ".npz")
    if not files:
        raise InputError(
            f"there is no .npz file at {path}.", "Give --inputs an .npz file, or a folder of them."
        )
    return files[:MAX_FILES]


def _match_names(arrays: Arrays, signature: Sequence[InputSignature], file: Path) -> Arrays:
    if len(arrays) == len(signature) == 1:  # np.savez(path, x) calls it "arr_0".
        return {signature[0].name: next(iter(arrays.values()))}
    if missing := [entry.name for entry in signature if entry.name not in arrays]:
        raise InputError(
            f'{file} has no array for input "{missing[0]}". It has: {", ".join(arrays) or "nothing"}.',
            "Save an array under each input's name, or pin the input in the suite's `values`.",
        )
    return arrays
