"""The rows of one forward pass, laid end to end."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.pairs import TokenPairs
from raytok.tokenizing.template import Template


@dataclass(frozen=True)
class Batch:
    """Row i is `ids[offsets[i]:offsets[i + 1]]`. No row is empty."""

    ids: NDArray[np.int32]
    types: NDArray[np.int32] | None
    offsets: NDArray[np.int32]

    @classmethod
    def of(cls, pairs: TokenPairs, template: Template | None) -> "Batch":
        """With a template, the batch has type ids."""
        types = template.type_ids(pairs.lengths, pairs.pair_starts) if template else None
        offsets = np.concatenate([[0], np.cumsum(pairs.lengths)], dtype=np.int32)
        return cls(pairs.flat_ids().astype(np.int32, copy=False), types, offsets)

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
            yield Batch(self.ids[start:stop], types, np.array([0, stop - start], np.int32))
