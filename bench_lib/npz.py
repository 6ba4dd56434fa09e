"""`.npz` files that keep every element type bit for bit, and never unpickle.

NumPy's format has no name for bfloat16, fp8 or the packed types. Each is saved as a record with one field,
which is named after the type and holds its bits.
"""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np

from bench_lib.errors import InputError
from bench_lib.tensors import Array, Arrays


def write_npz(file: BinaryIO, arrays: Arrays) -> None:
    # Not np.savez: it takes names as keywords, and so refuses a tensor called "file".
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            if hasattr(ml_dtypes, array.dtype.name):
                array = array.view([(array.dtype.name, f"u{array.dtype.itemsize}")])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): _restore(np.lib.format.read_array(archive.open(name)))
                for name in archive.namelist()
            }
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"cannot read {path} as an .npz of plain arrays: {error}",
            "Save it with numpy.savez(path, INPUT_NAME=array), without Python objects.",
        ) from error


def _restore(array: Array) -> Array:
    match array.dtype.names:
        case [name] if hasattr(ml_dtypes, name):
            array = array.view(getattr(ml_dtypes, name))
    return array
