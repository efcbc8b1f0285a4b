"""Where a model's special tokens go, and the type id of each token."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Template:
    """A row is `before`, the first text, `between`, the second text, `after`."""

    before: list[int] = field(default_factory=list)
    between: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)
    # One type id for each special token and each text, in the row's order.
    types: list[int] = field(default_factory=lambda: [0, 0])

    @property
    def size(self) -> int:
        return len(self.before) + len(self.between) + len(self.after)

    @property
    def _texts(self) -> list[int]:
        return [len(self.before), len(self.before) + len(self.between) + 1]

    def bare(self) -> "Template":
        """The same without special tokens."""
        return Template(types=[self.types[place] for place in self._texts])

    def text_lengths(
        self, lengths: NDArray[np.integer], pair_starts: NDArray[np.integer] | None
    ) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Return how many of each row's ids are the first text's and the second's."""
        second = np.zeros_like(lengths)
        if pair_starts is not None:
            second = lengths - pair_starts - len(self.after)
        return lengths - second - self.size, second

    def type_ids(
        self, lengths: NDArray[np.integer], pair_starts: NDArray[np.integer] | None
    ) -> NDArray[np.int32]:
        """Return the type ids of rows laid end to end. A row of length 0 has none."""
        counts = np.ones((len(lengths), len(self.types)), np.int32)
        counts[:, self._texts] = np.transpose(self.text_lengths(lengths, pair_starts))
        counts[lengths == 0] = 0
        return np.repeat(np.tile(np.array(self.types, np.int32), len(lengths)), counts.ravel())
