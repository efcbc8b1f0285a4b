"""A GPU in half precision, with Triton: each step between two products is one kernel."""

from collections.abc import Callable

import torch
from triton import cdiv, next_power_of_2

from raytok.inference.backends import cuda_kernels as kernels
from raytok.inference.backends.base import Attention, Bounds, Operand, Stream
from raytok.inference.backends.cuda import CudaBackend
from raytok.inference.layers import Linear, Norm

NORM_VALUES, ACTIVATED_VALUES = 2048, 1024  # that one program takes
# For heads up to each size: queries and keys in a block, warps, and blocks loaded ahead.
ATTENTION_TILES = {
    32: (64, 64, 4, 3),
    64: (64, 64, 4, 3),
    128: (64, 64, 4, 2),
    1024: (16, 16, 8, 1),
}


class FusedBackend(CudaBackend):
    def linear(
        self, layer: Linear, activation: str | None = None, gated: bool = False
    ) -> Callable[[Operand], Operand]:
        # cuBLAS can apply GELU as it writes the product, but in the tanh form. On real rerankers
        # that moves a logit three to four times as far as float16 does, and less than bfloat16.
        in_cublas = activation == "gelu_tanh" or (activation, self.dtype) == ("gelu", "bfloat16")
        if gated or layer.bias is None or not in_cublas:
            return super().linear(layer, activation, gated)
        weight, bias = self._weights(layer)
        return lambda values: torch._addmm_activation(bias, values, weight.T, use_gelu=True)

    def normalize(self, states: torch.Tensor, norm: Norm, keeps_sum: bool = False) -> Stream:
        return self._add_norm(states, None, None, norm, keeps_sum)

    def add_norm(
        self, layer: Linear, gain: torch.Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Callable[[Operand, torch.Tensor], Stream]:
        multiply, gain = self.linear(layer), None if gain is None else gain.to(self.device)
        return lambda values, residual: self._add_norm(
            multiply(values), residual, gain, norm, keeps_sum
        )

    def rotate(self, heads: torch.Tensor, turns: torch.Tensor, norm: Norm | None) -> torch.Tensor:
        tokens, count, size = heads.shape
        kernels.rotate[(tokens,)](
            heads,
            turns,
            norm.gain if norm else None,
            norm.epsilon if norm else 0.0,
            stride=heads.stride(0),
            heads=count,
            heads_span=next_power_of_2(count),
            half=size // 2,
            half_span=next_power_of_2(size // 2),
        )
        return heads

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        queries: Bounds,
        keys: Bounds,
        attention: Attention,
    ) -> torch.Tensor:
        shape, size = query.shape, query.shape[2]
        tiles = next((tiles for most, tiles in ATTENTION_TILES.items() if size <= most), None)
        if tiles is None:
            return super().attend(query, key, value, queries, keys, attention)
        offsets, longest = queries.device, queries.longest
        if longest == key.shape[1] == 1 and not attention.causal and attention.reach is None:
            # A row's one query has heads that share their keys: they fill a block as queries.
            query, offsets, longest = query.reshape(-1, 1, size), offsets * shape[1], shape[1]
        heads, blocks = query.shape[1], cdiv(longest, tiles[0])
        out = torch.empty(shape, dtype=query.dtype, device=self.device)
        kernels.attend[((len(keys.host) - 1) * heads * blocks,)](
            query,
            key,
            value,
            out,
            offsets,
            keys.device,
            attention.scale,
            blocks,
            query_stride=query.stride(0),
            key_stride=key.stride(0),
            value_stride=value.stride(0),
            heads=heads,
            group=heads // key.shape[1],
            size=size,
            span=max(16, next_power_of_2(size)),
            causal=attention.causal,
            reach=-1 if attention.reach is None else attention.reach,
            query_block=tiles[0],
            key_block=tiles[1],
            num_warps=tiles[2],
            num_stages=tiles[3],
        )
        return out

    def _activate(self, values: torch.Tensor, activation: str, gated: bool) -> torch.Tensor:
        if activation not in ("gelu", "silu"):
            return super()._activate(values, activation, gated)
        tokens, width = len(values), values.shape[1] // (1 + gated)
        out = values.new_empty((tokens, width)) if gated else values
        kernels.activate[tokens, cdiv(width, ACTIVATED_VALUES)](
            values, out, width=width, block=ACTIVATED_VALUES, silu=activation == "silu", gated=gated
        )
        return out

    def _add_norm(
        self,
        update: torch.Tensor,
        residual: torch.Tensor | None,
        gain: torch.Tensor | None,
        norm: Norm,
        keeps_sum: bool,
    ) -> Stream:
        """A sum that goes through all layers is kept in float32; it can outgrow float16."""
        tokens, width = update.shape
        span = next_power_of_2(width)
        block = max(1, NORM_VALUES // span)
        normed = torch.empty_like(update, dtype=self.float_type)
        total = torch.empty_like(update, dtype=torch.float32) if keeps_sum else None
        kernels.add_norm[(cdiv(tokens, block),)](
            update,
            residual,
            gain,
            total,
            normed,
            tokens,
            norm.epsilon,
            width=width,
            span=span,
            block=block,
            centered=norm.centered,
        )
        return Stream(normed if total is None else total, normed)
