"""Read text files as editors and shells really save them."""

import codecs
from pathlib import Path

from bench_lib.errors import InputError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(head: bytes) -> str:
    """The codec for a file that starts with these bytes. It drops the byte-order mark."""
    return next((name for mark, name in _ENCODING_BY_MARK.items() if head.startswith(mark)), "utf-8-sig")


def read_text(path: Path, *, limit_bytes: int) -> str:
    """The file's text with `\\n` line ends, whatever its encoding and line ends were."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit_bytes:
        raise InputError(
            f"{path} is larger than the limit of {limit_bytes:,} bytes.", "Check that it is the right file."
        )
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # What Windows calls ANSI.
    if "\0" in text:
        raise InputError(f"{path} is not a text file.", "Check that it is the right file, saved as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """On one line, with control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
