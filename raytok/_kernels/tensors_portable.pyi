import numpy as np
from numpy.typing import NDArray
from torch import Tensor

ZERO_POINT: int

def finish(
    product: tuple[Tensor, Tensor | None, Tensor | None],
    activation: str | None,
    gated: bool,
    out: Tensor,
    threads: int,
) -> None: ...
def quantize(
    product: tuple[Tensor, Tensor | None, Tensor | None],
    activation: str | None,
    gated: bool,
    factors: Tensor,
    out: Tensor,
    scales: Tensor,
    threads: int,
) -> None: ...
def normalize(
    product: tuple[Tensor, Tensor | None, Tensor | None],
    residual: Tensor,
    out: Tensor | None,
    *,
    adds_residual: bool,
    gain: Tensor | None,
    epsilon: float,
    centered: bool,
    keeps_sum: bool,
    threads: int,
) -> None: ...
def rotate(
    heads: Tensor, turns: Tensor, gain: Tensor | None, epsilon: float, threads: int
) -> None: ...
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    query_bounds: NDArray[np.int32],
    key_bounds: NDArray[np.int32],
    scale: float,
    causal: bool,
    reach: int | None,
    threads: int,
) -> None: ...
