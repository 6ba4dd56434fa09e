"""The source behind each cubin that the real NVRTC has made: the stand-in driver cannot run machine code."""

import ctypes
import hashlib
import struct

from bench_lib.files import replacing
from tests.standins.native import CACHE

ELF_MAGIC = b"\x7fELF"


def adapt(nvrtc):
    create_program, get_cubin = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcGetCUBIN
    sources = {}

    def create_and_remember(source, *arguments):
        status, program = create_program(source, *arguments)
        if not status:
            sources[int(program)] = source
        return status, program

    def get_and_save(program, cubin):
        (status,) = get_cubin(program, cubin)
        if not status:
            with replacing(_source_path(bytes(cubin))) as file:
                file.write(sources[int(program)])
        return (status,)

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcGetCUBIN = create_and_remember, get_and_save


def read_cubin(address):
    return ctypes.string_at(address, _size_bytes(ctypes.string_at(address, 64)))


def architecture_of(cubin):
    """89 for sm_89. Version 8 of NVIDIA's ELF ABI moved it up a byte in the header's flags."""
    return cubin[49] if cubin[8] >= 8 else cubin[48]


def source_of(cubin):
    path = _source_path(cubin)
    return path.read_text() if path.exists() else None


def _size_bytes(header):
    """A cubin ends with its two tables of headers."""
    segments_at, sections_at, segment_bytes, segments, section_bytes, sections = struct.unpack_from(
        "<QQ6x4H", header, 32
    )
    return max(segments_at + segments * segment_bytes, sections_at + sections * section_bytes)


def _source_path(cubin):
    return CACHE / "sources" / f"{hashlib.sha256(cubin[: _size_bytes(cubin)]).hexdigest()}.cu"
