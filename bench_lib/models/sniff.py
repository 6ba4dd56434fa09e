"""Tell from a file's first bytes what it is."""

import json
from pathlib import Path
from typing import Any

from bench_lib.errors import InputError

PLAN_MAGIC = (b"ftrt", b"vtrt", b"ptrt")  # TensorRT, TensorRT-RTX, and TensorRT before 8.6.
MAX_HEADER_BYTES = 16 << 20

_EXPORT = "Export it to ONNX first, for example with torch.onnx.export."
_IMPOSTORS = {
    (b"version https://git-lfs",): ("a Git LFS pointer", "Fetch the real file with: git lfs pull"),
    (b"<!doctype", b"<html", b"<?xml", b"<head"): (
        "a web page",
        "Download the raw file, not the page that shows it. For the hub, use hf://owner/repo/file.",
    ),
    (b"pk\x03\x04",): ("a zip archive, such as a PyTorch checkpoint", _EXPORT),
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): ("a pickle, such as a PyTorch checkpoint", _EXPORT),
    (b"\x1f\x8b",): ("a gzip archive", "Unpack it first."),
}


def find_plan(path: Path) -> tuple[int, dict[str, Any]] | None:
    """Where a TensorRT plan starts in the file, and the JSON header in front of it."""
    with path.open("rb") as file:
        start = file.read(4)
        if start in PLAN_MAGIC:
            return 0, {}
        header_bytes = int.from_bytes(start, "little")
        if header_bytes > MAX_HEADER_BYTES:
            return None
        header = file.read(header_bytes)
        if not header.startswith(b"{") or file.read(4) not in PLAN_MAGIC:
            return None
    try:
        return 4 + header_bytes, json.loads(header)
    except ValueError:
        return None


def refuse_impostor(path: Path) -> None:
    """Name the things that are commonly found where a model should be."""
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise InputError(f"{path} is empty.", "Copy, download or export it again.")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for prefixes, (what, cure) in _IMPOSTORS.items():
        if start.startswith(prefixes):
            raise InputError(f"{path} is {what}, not an ONNX model or an engine.", cure)
    if head[8:10] == b'{"':
        raise InputError(f"{path} is a safetensors file, which holds weights but no graph.", _EXPORT)
