"""A compiled tokenizer as one flat block of memory, on huge pages.

    | CRC-32 of the rest | size of the header | header (JSON) | arrays, each at a multiple of 64 |

The same bytes are the cache file and the pickle, so loading is one copy and one checksum.
"""

import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok._kernels.machine import Pages
from raytok.errors import ModelError
from raytok.tokenizing.pages import best_kind, granted_kind

FORMAT = 3  # raise it with any change to the arrays' layout, or to what the compiler puts in them
PREFIX = struct.Struct("<II")


def _aligned(size: int) -> int:
    return -(-size // 64) * 64


class Image:
    def __init__(self, pages: Pages) -> None:
        """Take over `pages`; raise ModelError unless they hold an intact image."""
        self._pages = pages
        self.data = np.frombuffer(pages, np.uint8)  # type: ignore[call-overload]
        self.data.flags.writeable = False
        checksum, size = PREFIX.unpack_from(self.data)
        if not size or zlib.crc32(self.data[4:]) != checksum:
            raise ModelError("the compiled tokenizer is damaged")
        self.header: dict[str, Any] = json.loads(self.data[PREFIX.size :][:size].tobytes())
        if self.header["format"] != FORMAT:
            raise ModelError("the tokenizer was compiled by another version of raytok")
        body = self.data[_aligned(PREFIX.size + size) :]
        self.arrays = {name: body[at:end] for name, (at, end) in self.header["arrays"].items()}

    @property
    def page_kind(self) -> str:
        return granted_kind(self._pages.address)

    @classmethod
    def pack(cls, header: dict[str, Any], arrays: dict[str, NDArray]) -> "Image":
        places, size = {}, 0
        for name, array in arrays.items():
            places[name] = (size, size + array.nbytes)
            size += _aligned(array.nbytes)
        text = json.dumps(header | {"format": FORMAT, "arrays": places}).encode()
        start = _aligned(PREFIX.size + len(text))
        pages, data = _allocate(start + size)
        data[4 : PREFIX.size + len(text)] = struct.pack("<I", len(text)) + text
        for name, (at, end) in places.items():
            data[start + at : start + end] = arrays[name].ravel().view(np.uint8).data
        data[:4] = struct.pack("<I", zlib.crc32(data[4:]))
        return cls(pages)

    @classmethod
    def read(cls, path: Path) -> "Image":
        pages, data = _allocate(path.stat().st_size)
        with path.open("rb") as file:
            file.readinto(data)
        return cls(pages)

    @classmethod
    def copy(cls, source: NDArray[np.uint8]) -> "Image":
        pages, data = _allocate(len(source))
        data[: len(source)] = source.data
        return cls(pages)

    def __reduce__(self) -> tuple[Any, ...]:
        return Image.copy, (self.data,)


def _allocate(size: int) -> tuple[Pages, memoryview]:
    pages = Pages(max(size, PREFIX.size), best_kind())
    return pages, memoryview(pages)
