"""What ModernBERT and the decoders share: rotary positions, a gated feed-forward, and a norm
before each half of a layer."""

from typing import Any

import torch

from raytok.inference.backends.base import Backend, Stream
from raytok.inference.families.base import Unpackable
from raytok.inference.layers import Linear, Norm

# With the others, a token's angle depends on the length of the batch's longest row.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class Turns:
    """The cosines and sines of each position's angles, in float32 in any precision."""

    def __init__(self, kind: str, frequencies: Any, scaling: float, backend: Backend) -> None:
        if kind not in FIXED_ROPE_TYPES:
            raise Unpackable(f"there is no packed pass for the rope_type {kind}")
        self._frequencies, self._scaling = frequencies.float().to(backend.device), scaling

    def __call__(self, positions: torch.Tensor) -> torch.Tensor:
        angles = positions[:, None] * self._frequencies
        return torch.cat([angles.cos(), angles.sin()], 1).mul_(self._scaling)


class Remainder:
    """All of a layer that follows its attention, up to the next layer's norm."""

    def __init__(
        self,
        backend: Backend,
        *,
        merge: Linear,
        gain: torch.Tensor | None = None,  # that the incoming residual still lacks
        between: Norm,
        widen: Linear,
        activation: str,
        narrow: Linear,
        following: Norm,
        is_last: bool,
    ) -> None:
        self._add_attention = backend.add_norm(merge, gain, between, keeps_sum=True)
        self._widen = backend.linear(widen.after(between), activation, gated=True)
        self._add_narrowed = backend.add_norm(narrow, None, following, keeps_sum=not is_last)

    def __call__(self, mixed: torch.Tensor, residual: torch.Tensor) -> Stream:
        stream = self._add_attention(mixed.flatten(1), residual)
        return self._add_narrowed(self._widen(stream.normed), stream.residual)

    def picked(self, mixed: torch.Tensor, residual: torch.Tensor, picks: torch.Tensor) -> Stream:
        return self(mixed.index_select(0, picks), residual.index_select(0, picks))
