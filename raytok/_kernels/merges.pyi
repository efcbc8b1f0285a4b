import numpy as np
from numpy.typing import NDArray

BUCKET_BITS: int
ID_BITS: int
NO_PIECE: int
NO_RANK: int
RANK_BITS: int

def build_merges(
    lefts: NDArray[np.int32], rights: NDArray[np.int32], ranks: NDArray[np.int32], bits: int
) -> tuple[NDArray[np.uint64], NDArray[np.uint32]] | None: ...
