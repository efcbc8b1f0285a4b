import numpy as np
from numpy.typing import NDArray

BREAK: int
FIRST_LABEL: int
FREE: int
LANES: int
NORMALIZED_TOKENS: int
NO_ID: int
NO_SCORE: int
RAW_TOKENS: int
SCORE_RANGE: int
UNKNOWN: int
NODE: np.dtype[np.void]

def build_trie(
    labels: NDArray[np.int32],
    offsets: NDArray[np.int64],
    order: NDArray[np.int64],
    ids: NDArray[np.int32],
    scores: NDArray[np.int32],
    alphabet: int,
) -> NDArray[np.void]: ...
