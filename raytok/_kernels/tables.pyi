import numpy as np
from numpy.typing import NDArray

ALONE: int
ALWAYS: int
BASE_SHIFT: int
BLOCK_BITS: int
CLOSES: int
CLUSTER_BYTES: int
COLLAPSE_SPACES: int
CONTEXT_MASK: int
ENDS: int
FIRST: int
GLYPHS: int
HARD: int
INDIRECT: int
JOINS_SHIFT: int
LABEL_MASK: int
LONGEST_PIECE: int
LSTRIP: int
MAP_CLUSTERS: int
MAP_POINTS: int
NEVER: int
ORDER_MARKS: int
RSTRIP: int
SINGLE_WORD: int
SPACED: int
SPLITS: int
STARTER: int
STARTS: int
STRIP_LEFT: int
STRIP_RIGHT: int
WATCHED: int
WHITESPACE: int
WORD: int

def parse_float(text: str) -> float: ...
def read_charsmap(units: NDArray[np.uint32], most: int) -> list[tuple[bytes, int]]: ...
