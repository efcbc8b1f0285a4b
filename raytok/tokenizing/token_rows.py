"""Rows of ids on their way to a model: selecting, batching and cutting them, in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.batch import TokenBatch


def spans(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return start, start + 1, ... for each span in turn."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def overwrite_before(ids: NDArray[np.integer], ends: NDArray[np.integer], tail: list[int]) -> None:
    """Put `tail` just before each of the places `ends`."""
    ids[ends[:, None] + np.arange(-len(tail), 0)] = tail


@dataclass(frozen=True)
class TokenRows:
    """Row i is `ids[starts[i]:][:lengths[i]]`, so a selection of rows shares the ids."""

    ids: NDArray[np.integer]
    starts: NDArray[np.integer]
    lengths: NDArray[np.integer]
    pair_starts: NDArray[np.integer]

    @classmethod
    def from_batch(cls, batch: TokenBatch) -> "TokenRows":
        """A single text counts as a pair whose second text is empty."""
        pair_starts = batch.pair_starts
        if pair_starts is None:
            pair_starts = batch.lengths - len(batch.template.after)
        return cls(batch.ids, batch.offsets[:-1], batch.lengths, pair_starts)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: NDArray | slice) -> "TokenRows":
        return TokenRows(self.ids, self.starts[rows], self.lengths[rows], self.pair_starts[rows])

    def flat_ids(self) -> NDArray[np.integer]:
        ends = self.starts + self.lengths
        if len(self) and np.array_equal(self.starts[1:], ends[:-1]):
            return self.ids[self.starts[0] : ends[-1]]
        return self.ids[spans(self.starts, self.lengths)]

    def by_query(self) -> NDArray[np.intp]:
        """An order in which the rows of each query stand together."""
        bounds = zip(self.starts.tolist(), (self.starts + self.pair_starts).tolist(), strict=True)
        numbers: dict[bytes, int] = {}
        queries = [numbers.setdefault(self.ids[a:b].tobytes(), len(numbers)) for a, b in bounds]
        return np.argsort(queries, kind="stable")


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
