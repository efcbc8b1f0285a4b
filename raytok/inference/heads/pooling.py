"""One vector for each row, from its tokens' states."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Backend
from raytok.inference.batch import Batch

ONE_TOKEN = ("cls", "lasttoken")


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    reads_prompt: bool = True
    pad_id: int | None = None  # "lasttoken" is the last that is not this

    @property
    def reads_one_token(self) -> bool:
        return len(self.modes) == 1 and self.modes[0] in ONE_TOKEN

    def pick(self, batch: Batch) -> NDArray[np.int32] | None:
        return self._token(self.modes[0], batch) if self.reads_one_token else None

    def __call__(self, states: torch.Tensor, batch: Batch, backend: Backend) -> torch.Tensor:
        """`states` are those of the picked tokens, or of all."""
        if self.reads_one_token:
            return states
        return torch.cat([self._pool(mode, states, batch, backend) for mode in self.modes], 1)

    def _skipped(self, batch: Batch) -> int:
        return 0 if self.reads_prompt else batch.prompt_length

    def _token(self, mode: str, batch: Batch) -> NDArray[np.int32]:
        starts, skipped = batch.offsets[:-1], self._skipped(batch)
        if mode == "cls":
            return starts + np.where(batch.lengths > skipped, skipped, 0).astype(np.int32)
        if self.pad_id is None:
            return batch.offsets[1:] - 1
        return starts + np.maximum.reduceat(batch.positions() * (batch.ids != self.pad_id), starts)

    def _pool(
        self, mode: str, states: torch.Tensor, batch: Batch, backend: Backend
    ) -> torch.Tensor:
        if mode in ONE_TOKEN:
            return states.index_select(0, *backend.upload(self._token(mode, batch)))
        positions, skipped = batch.positions(), self._skipped(batch)
        counts = (positions >= skipped) * (positions + 1 if mode == "weightedmean" else 1)
        weights, offsets, totals = backend.upload(
            counts, batch.offsets, np.add.reduceat(counts, batch.offsets[:-1]).clip(1)
        )
        if mode == "max":
            states = states.masked_fill(weights[:, None] == 0, -torch.inf)
            return torch.segment_reduce(states, "max", offsets=offsets, unsafe=True)
        if skipped or mode == "weightedmean":
            states = states * weights[:, None]
        sums = torch.segment_reduce(states, "sum", offsets=offsets, unsafe=True)
        return sums / (totals.sqrt() if mode == "mean_sqrt_len_tokens" else totals)[:, None]
