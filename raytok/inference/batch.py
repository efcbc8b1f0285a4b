"""The rows of one forward pass, laid end to end."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows


@dataclass(frozen=True)
class Batch:
    """Row i is `ids[offsets[i]:offsets[i + 1]]`. No row is empty."""

    ids: NDArray[np.int32]
    types: NDArray[np.int32] | None
    offsets: NDArray[np.int32]
    prompt_length: int = 0  # tokens at each row's start, up to the prompt's end

    @classmethod
    def of(cls, rows: TokenRows, fitter: Fitter, with_types: bool) -> "Batch":
        types = fitter.template.type_ids(rows.lengths, rows.pair_starts) if with_types else None
        offsets = np.concatenate([[0], np.cumsum(rows.lengths)], dtype=np.int32)
        ids = rows.flat_ids().astype(np.int32, copy=False)
        return cls(ids, types, offsets, fitter.prompt_length)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int32]:
        return np.diff(self.offsets)

    def positions(self) -> NDArray[np.int32]:
        """Each token's place in its row."""
        return np.arange(len(self.ids), dtype=np.int32) - np.repeat(self.offsets[:-1], self.lengths)

    def rows(self) -> Iterator["Batch"]:
        """Each row as a batch of its own."""
        for start, stop in itertools.pairwise(self.offsets.tolist()):
            types = None if self.types is None else self.types[start:stop]
            yield Batch(
                self.ids[start:stop],
                types,
                np.array([0, stop - start], np.int32),
                self.prompt_length,
            )
