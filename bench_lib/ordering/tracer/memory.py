"""The script's allocations, by address."""

import ctypes
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any

# Enough to notice another image in a staging buffer, and few enough to cost nothing beside the copy.
_SAMPLE_BYTES = 4096


@dataclass(eq=False)
class Block:
    name: str
    address: int
    size_bytes: int
    is_pinned: bool
    is_readable: bool = False
    """Whether it is sure to stay mapped on the host until its free is seen."""
    has_array: bool = False
    """Whether the script holds an array through which its accesses show."""
    written_by_device: bool = False


class AddressMap:
    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._blocks: list[Block] = []

    def find(self, address: int) -> Block | None:
        index = bisect_right(self._addresses, address)
        for block in self._blocks[index - 1 : index]:  # A slice: another thread may be removing one.
            if block.address <= address < block.address + block.size_bytes:
                return block
        return None

    def add(self, block: Block) -> None:
        """Whatever lay there has been freed unseen."""
        covering = self.find(block.address)
        low = bisect_left(self._addresses, (covering or block).address)
        high = bisect_left(self._addresses, block.address + block.size_bytes)
        self._addresses[low:high], self._blocks[low:high] = [block.address], [block]

    def remove(self, block: Block) -> None:
        index = bisect_left(self._addresses, block.address)
        del self._addresses[index], self._blocks[index]


def sample(address: int, size_bytes: int) -> bytes:
    """Bytes from all over a range of host memory. An odd step meets every byte of an element."""
    view = memoryview((ctypes.c_char * size_bytes).from_address(address)).cast("B")
    return bytes(view[:: size_bytes // _SAMPLE_BYTES | 1])


def address_of(pointer: Any) -> int:
    """Of whatever the vendors take as a pointer or a handle: a number, a wrapper, an array or a buffer."""
    if pointer is None:
        return 0
    if hasattr(pointer, "ctypes"):
        return int(pointer.__array_interface__["data"][0])
    if isinstance(pointer, ctypes.c_void_p):
        return pointer.value or 0
    if hasattr(pointer, "__int__") or hasattr(pointer, "__index__"):
        return int(pointer)
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(pointer))
    except (TypeError, ValueError):  # Read-only or empty, so not pinned.
        return 0
