"""A finding's arrays: one `.npz` for each of its groups, such as `inputs` and `actual`."""

from collections import defaultdict
from pathlib import Path

from bench_lib.files import replacing
from bench_lib.npz import write_npz
from bench_lib.tensors import Array, Arrays


def save_arrays(folder: Path, arrays: Arrays) -> None:
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        group, name = key.split("/", 1)
        groups[group][name] = array
    for group, members in groups.items():
        with replacing(folder / f"{group}.npz") as file:
            write_npz(file, members)
