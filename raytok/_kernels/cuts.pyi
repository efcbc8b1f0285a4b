from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

class Level(IntEnum):
    GRAPHEME = 0
    WORD = 1
    SENTENCE = 2
    PARAGRAPH = 3
    TEXT_END = 4

def find_cuts(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], step: int
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
def choose_chunks(
    totals: NDArray[np.int64], levels: NDArray[np.uint8], room: int, overlap: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def trim(data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None: ...
def gather(
    data: NDArray[np.uint8], starts: NDArray[np.int64], offsets: NDArray[np.int64]
) -> NDArray[np.uint8]: ...
def count_characters(data: NDArray[np.uint8], places: NDArray[np.int64]) -> NDArray[np.int64]: ...
