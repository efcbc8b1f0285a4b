"""The steps that families are made of, in plain torch. Every back end must give these results."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from raytok.inference.layers import Linear, Norm

# The input of a linear layer: a tensor of (tokens, features), or what the same back end made.
Operand = Any
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda values: functional.gelu(values, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}


class Stream(NamedTuple):
    """What one layer hands to the next."""

    residual: torch.Tensor  # the next `add_norm` adds to it, and may overwrite it
    normed: Operand  # normalized, without the norm's gain and shift


class Bounds(NamedTuple):
    """Where each row starts, and where the last ends."""

    host: NDArray[np.int32]
    device: torch.Tensor
    longest: int

    @classmethod
    def of(cls, host: NDArray[np.int32], device: torch.Tensor) -> "Bounds":
        return cls(host, device, int(np.diff(host).max()))


@dataclass(frozen=True)
class Attention:
    """A row that has fewer queries than keys has them at its end."""

    scale: float
    causal: bool = False
    reach: int | None = None  # a query sees keys up to this far away, on either side

    def allows(self, distances: torch.Tensor) -> torch.Tensor:
        """Whether a query sees the key that lies each of these distances before it."""
        seen = distances >= 0 if self.causal else torch.ones_like(distances, dtype=torch.bool)
        return seen if self.reach is None else seen & (distances.abs() <= self.reach)


class Backend:
    token_budget = 1024
    token_step = 1  # a pass has a multiple of this many tokens; those after the last row are filler

    def __init__(self, device: torch.device, dtype: str) -> None:
        self.device, self.dtype = device, dtype
        self.float_type: torch.dtype = getattr(torch, dtype)  # of products and of attention
        self.network_type = torch.float32  # in which transformers runs the check at load

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """The context of all work on this device."""
        return torch.inference_mode()

    def lacks_memory(self, error: Exception) -> bool:
        return isinstance(error, torch.OutOfMemoryError)

    def upload(self, *arrays: NDArray[np.integer]) -> list[torch.Tensor]:
        """Start copying flat arrays to the device, as int32."""
        return [torch.from_numpy(array.astype(np.int32)) for array in arrays]

    def download(self, tensor: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        """Start a copy to the host, and return a function that waits for it."""
        return tensor.numpy

    def with_filler(self, per_token: NDArray[np.integer]) -> NDArray[np.integer]:
        filler = -len(per_token) % self.token_step
        return np.concatenate([per_token, np.zeros(filler, np.int32)]) if filler else per_token

    def table(self, weight: torch.Tensor) -> torch.Tensor:
        """An embedding table, on the device."""
        return weight.detach().to(self.device)

    def linear(
        self, layer: Linear, activation: str | None = None, gated: bool = False
    ) -> Callable[[Operand], Operand]:
        """Without an activation the step gives a tensor. If it is `gated`, the first half of the
        outputs is activated, and multiplied by the second."""
        weight, bias = self._weights(layer)

        def step(operand: torch.Tensor) -> torch.Tensor:
            values = self._multiply(operand.to(self.float_type), weight, bias)
            return values if activation is None else self._activate(values, activation, gated)

        return step

    def normalize(self, states: torch.Tensor, norm: Norm, keeps_sum: bool = False) -> Stream:
        """The residual is `states` if the stream `keeps_sum`, and otherwise the normalized ones."""
        states, shape = states.float(), states.shape[1:]
        if norm.centered:
            normed = functional.layer_norm(states, shape, eps=norm.epsilon)
        else:
            normed = functional.rms_norm(states, shape, eps=norm.epsilon)
        return Stream(states if keeps_sum else normed, normed.to(self.float_type))

    def add_norm(
        self, layer: Linear, gain: torch.Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Callable[[Operand, torch.Tensor], Stream]:
        """The step `normalize(layer(operand) + residual * gain)`."""
        multiply = self.linear(layer)
        gain = None if gain is None else gain.to(self.device)

        def step(operand: Operand, residual: torch.Tensor) -> Stream:
            update = multiply(operand)
            total = update + residual if gain is None else torch.addcmul(update, residual, gain)
            return self.normalize(total, norm, keeps_sum)

        return step

    def rotate(self, heads: torch.Tensor, turns: torch.Tensor, norm: Norm | None) -> torch.Tensor:
        """Rotary positions for (tokens, heads, size), after each head's RMSNorm with its gain.

        `turns` is float32 (tokens, size): the cosines, then the sines. `heads` may be overwritten.
        """
        values = heads.float()
        if norm:
            values = functional.rms_norm(values, values.shape[2:], norm.gain, norm.epsilon)
        (first, second), (cos, sin) = values.chunk(2, -1), turns[:, None].chunk(2, -1)
        rotated = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        return rotated.to(heads.dtype)

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        queries: Bounds,
        keys: Bounds,
        attention: Attention,
    ) -> torch.Tensor:
        """Attention within each row. All are (tokens, heads, size), with any stride for tokens.

        Keys and values may have fewer heads, each shared by a group. Filler gets finite values.
        """
        out = torch.zeros_like(query, memory_format=torch.contiguous_format)
        query, key, value, target = (x.transpose(0, 1)[None] for x in (query, key, value, out))
        spans = (itertools.pairwise(bounds.host.tolist()) for bounds in (queries, keys))
        for (a, b), (c, d) in zip(*spans, strict=True):
            mask = None
            if attention.causal or attention.reach is not None:
                places = torch.arange(d - c, device=self.device)
                mask = attention.allows(places[a - b :, None] - places)
            target[:, :, a:b] = functional.scaled_dot_product_attention(
                query[:, :, a:b],
                key[:, :, c:d],
                value[:, :, c:d],
                mask,
                scale=attention.scale,
                enable_gqa=True,
            )
        return out

    def _weights(self, layer: Linear) -> tuple[torch.Tensor, torch.Tensor | None]:
        bias = None if layer.bias is None else layer.bias.to(self.device, self.float_type)
        return layer.weight.to(self.device, self.float_type), bias

    def _multiply(
        self, values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        return functional.linear(values, weight, bias)

    def _activate(self, values: torch.Tensor, activation: str, gated: bool) -> torch.Tensor:
        if not gated:
            return ACTIVATIONS[activation](values)
        activated, factor = values.chunk(2, -1)
        return ACTIVATIONS[activation](activated).mul_(factor)
