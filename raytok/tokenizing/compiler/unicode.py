"""Reads the character properties that generate_unicode.py wrote."""

import functools
import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROPERTIES_FILE = Path(__file__).with_name("unicode.json")
Mask = NDArray[np.bool_]
MASK_SIZE = 0x110080  # every code point, and a block more for the kernel's STARTER
HANGUL = range(0xAC00, 0xD7A4)
LEADING_JAMO = range(0x1100, 0x1113)
FOLLOWING_JAMO = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]

# The classes of kernels/text/grapheme.pxd, in its order. A later one overrides an earlier one.
GRAPHEME_KINDS = {
    "other": "",
    "cr": r"\p{GCB=CR}",
    "lf": r"\p{GCB=LF}",
    "control": r"\p{GCB=Control}",
    "prepend": r"\p{GCB=Prepend}",
    "regional": r"\p{GCB=RI}",
    "picture": r"\p{Extended_Pictographic}",
    "consonant": r"\p{InCB=Consonant}",
    "l": r"\p{GCB=L}",
    "v": r"\p{GCB=V}",
    "t": r"\p{GCB=T}",
    "lv": r"\p{GCB=LV}",
    "lvt": r"\p{GCB=LVT}",
    "spacing_mark": r"\p{GCB=SpacingMark}",
    "joiner": r"\p{GCB=ZWJ}",
    "extend": r"\p{GCB=Extend}",
    "conjunct_extend": r"(?!\p{GCB=ZWJ})\p{InCB=Extend}",
    "linker": r"\p{InCB=Linker}",
}
GRAPHEME_KIND = {name: number for number, name in enumerate(GRAPHEME_KINDS)}


@functools.cache
def properties() -> dict[str, Any]:
    return json.loads(PROPERTIES_FILE.read_bytes())


def expand(bounds: list[int]) -> NDArray[np.int64]:
    """Return the code points in the runs start, end, start, end..."""
    starts, ends = np.array(bounds[::2]), np.array(bounds[1::2])
    return np.repeat(ends - np.cumsum(ends - starts), ends - starts) + np.arange(sum(ends - starts))


def members(name: str) -> NDArray[np.int64]:
    return expand(properties()[name])


def decompositions() -> dict[str, str]:
    """Each character's NFD, where it differs. Hangul's is the same in every Unicode version."""
    hangul = {char: unicodedata.normalize("NFD", char) for char in map(chr, HANGUL)}
    return properties()["decompositions"] | hangul


def code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le"), np.int32)


def among(texts: Iterable[str]) -> Mask:
    """Mark, among all code points, those that the texts hold."""
    found = np.zeros(MASK_SIZE, bool)
    found[code_points("".join(texts))] = True
    return found
