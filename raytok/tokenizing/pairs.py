"""Tokenized pairs on their way to a model: selecting, batching and cutting them, in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.batch import TokenBatch


def spans(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return start, start + 1, ... for each span in turn."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


@dataclass(frozen=True)
class TokenPairs:
    """Row i is `ids[starts[i]:][:lengths[i]]`, so a selection of rows shares the ids."""

    ids: NDArray[np.integer]
    starts: NDArray[np.integer]
    lengths: NDArray[np.integer]
    pair_starts: NDArray[np.integer]

    @classmethod
    def from_batch(cls, batch: TokenBatch) -> "TokenPairs":
        assert batch.pair_starts is not None
        return cls(batch.ids, batch.offsets[:-1], batch.lengths, batch.pair_starts)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: NDArray | slice) -> "TokenPairs":
        return TokenPairs(self.ids, self.starts[rows], self.lengths[rows], self.pair_starts[rows])

    def flat_ids(self) -> NDArray[np.integer]:
        return self.ids[spans(self.starts, self.lengths)]


def fill_budget(lengths: NDArray[np.integer], budget: int, padded: bool) -> Iterator[slice]:
    """Cut rows into runs of at most `budget` tokens, or one row. Padded rows come longest first."""
    ends, start = np.cumsum(lengths, dtype=np.int64), 0
    while start < len(lengths):
        if padded:
            stop = start + budget // int(lengths[start])
        else:
            stop = int(np.searchsorted(ends, ends[start] - lengths[start] + budget, "right"))
        stop = min(max(stop, start + 1), len(lengths))
        yield slice(start, stop)
        start = stop
