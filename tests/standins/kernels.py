"""Run CUDA C kernels on the CPU, compiled as plain C++.

`run_kernel(kernel, threads, *arguments)` works in any test, with no driver: pass NumPy arrays for pointers.
"""

import ctypes
import functools
import re
import struct

import numpy as np

from tests.standins.native import HERE, build_library, run_compiler

BLOCK_THREADS = 128


class CompiledKernel:
    def __init__(self, library, name):
        describe = library[f"signature_of_{name}"]
        describe.restype = ctypes.c_char_p
        self.signature = describe().decode()
        """One letter of the struct module for each parameter."""
        self._launch = library[f"launch_{name}"]

    def run(self, grid, block, values):
        cells = [
            ctypes.create_string_buffer(struct.pack(letter, value))
            for letter, value in zip(self.signature, values, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        self._launch((ctypes.c_uint * 6)(*grid, *block), pointers)


@functools.cache
def compile_kernels(source):
    """The source's kernels, by name."""
    pattern = r"__global__\s+void\s+(?:__launch_bounds__\s*\(.*?\)\s*)?(\w+)"
    names = dict.fromkeys(re.findall(pattern, run_compiler("c++", source, "-E")))
    exports = "".join(f"\nEXPORT_KERNEL({name})" for name in names)
    text = (HERE / "kernels.hpp").read_text() + source + exports
    # -Bsymbolic, or a kernel called `select` or `index` would bind to the C library's function.
    path = build_library(
        "kernels.so", "c++", text, "-std=c++17", "-O1", "-fno-strict-aliasing", "-Wl,-Bsymbolic"
    )
    library = ctypes.CDLL(str(path))
    return {name: CompiledKernel(library, name) for name in names}


def run_kernel(kernel, threads, *arguments):
    """Does at once what `Stream.launch` queues: whole blocks, so the kernel must check its index."""
    compiled = compile_kernels(kernel.source)[kernel.name]
    given = "".join("P" if isinstance(value, np.ndarray) else value.dtype.char for value in arguments)
    if given != compiled.signature:
        raise TypeError(f"{kernel.name} takes {compiled.signature!r}, and was given {given!r}")
    values = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments]
    compiled.run((-(-threads // BLOCK_THREADS), 1, 1), (BLOCK_THREADS, 1, 1), values)
