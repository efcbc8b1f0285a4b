import numpy as np
from numpy.typing import NDArray

def pad_rows(
    ids: NDArray[np.int32],
    offsets: NDArray[np.int32],
    out: NDArray[np.integer],
    mask: NDArray[np.integer],
    fill: int,
) -> None: ...
