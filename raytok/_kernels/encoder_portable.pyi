from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class Column:
    @staticmethod
    def from_strings(strings: tuple[str | None, ...], repeats: bool) -> Column: ...
    @staticmethod
    def from_buffers(
        data: NDArray[np.uint8] | NDArray[np.int32],
        offsets: NDArray[np.int64],
        statuses: NDArray[np.uint8] | None,
        repeats: bool,
    ) -> Column: ...

@final
class Plan:
    def __init__(
        self,
        before: list[int],
        between: list[int],
        after: list[int],
        budget: int,
        first_cap: int,
        second_cap: int,
        strategy: int,
    ) -> None: ...

@final
class Scratch:
    def __init__(self, best_kind: int) -> None: ...

@final
class Encoder:
    def __init__(
        self,
        arrays: dict[str, NDArray] | None,
        settings: dict[str, int],
        best_kind: int,
        most_idle: int,
    ) -> None: ...
    def encode(self, plan: Plan, text: str, pair: str | None) -> NDArray[np.int32] | int: ...
    def encode_rows(
        self,
        plan: Plan,
        texts: Column,
        pairs: Column | None,
        start: int,
        lengths: NDArray[np.int32],
        pair_starts: NDArray[np.int32],
        statuses: NDArray[np.uint8],
        stop: bytearray | None = None,
    ) -> NDArray[np.int32]: ...

def normalize_texts(
    arrays: dict[str, NDArray], settings: dict[str, int], texts: list[NDArray[np.int32]]
) -> list[list[int]]: ...
