"""What the head of a plan file says. Needs neither TensorRT nor a GPU.

NVIDIA does not document the head, so TensorRT alone decides whether a plan of another version loads.
"""

import struct
from dataclasses import dataclass

from bench_lib.errors import InputError
from bench_lib.models.files import ModelFile

# Magic, revision of the head, size of the plan, version.
_HEAD = struct.Struct("<4sI8xQ4B")


@dataclass(frozen=True)
class PlanHead:
    flavour: str
    version: str | None


def read_head(file: ModelFile) -> PlanHead:
    with file.path.open("rb") as stream:
        stream.seek(file.plan_offset)
        head = stream.read(_HEAD.size)
    magic, revision, stated_bytes, *version = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
    is_rtx = magic == b"vtrt"
    is_understood = revision == 0 and magic != b"ptrt" and version[0] > 0
    least_bytes = stated_bytes if is_rtx and is_understood else _HEAD.size  # Only RTX is known to state it.
    if file.path.stat().st_size - file.plan_offset < least_bytes:
        raise InputError(f"{file.path} is an engine that was cut short.", "Copy or build it again.")
    return PlanHead(
        "TensorRT-RTX" if is_rtx else "TensorRT", ".".join(map(str, version)) if is_understood else None
    )


def read_plan(file: ModelFile) -> bytes:
    with file.path.open("rb") as stream:
        stream.seek(file.plan_offset)
        return stream.read()
