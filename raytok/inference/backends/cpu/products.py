"""Matrix products in oneDNN, with weights that are laid out for it once.

torch's own choice for float32, MKL, leaves AVX-512 unused on AMD: on Zen 5 it does 120 GFLOPS,
and oneDNN 265.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from raytok._kernels.tensors_portable import ZERO_POINT
from raytok.inference.layers import Linear

TYPICAL_TOKENS = 512  # oneDNN asks, to choose the weights' layout
# Each activation's name and algorithm as oneDNN's last step of a product.
POST_OPS = {
    None: ("none", ""),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


class Quantized(NamedTuple):
    """Stands for `(values - ZERO_POINT) * scales[:, None]`, mixed as quantize.pxd describes."""

    values: torch.Tensor  # uint8
    scales: torch.Tensor


class Product(NamedTuple):
    """Stands for `values * scales[:, None] + bias`."""

    values: torch.Tensor
    scales: torch.Tensor | None = None
    bias: torch.Tensor | None = None


def usual_count(tokens: int) -> int:
    """The next number of tokens that oneDNN may meet. Above 1,024, an octave has 32 of them.

    It compiles and keeps half a megabyte for each shape. If every number were one, a long job
    would gain over a gigabyte.
    """
    step = 16 if tokens < 256 else max(32, 2 ** tokens.bit_length() // 64)
    return tokens + -tokens % step


def float_product(
    layer: Linear, kind: torch.dtype, activation: str | None = None
) -> Callable[[torch.Tensor], torch.Tensor]:
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(kind), TYPICAL_TOKENS)
    linear, (name, algorithm) = torch.ops.mkldnn._linear_pointwise.default, POST_OPS[activation]
    return _in_usual_shapes(linear, weight, layer.bias, name, [], algorithm)


def int8_product(weight: Quantized, kind: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """From an operand's bytes to values of this `kind` that lack only the operand's scales."""
    signed = (weight.values ^ ZERO_POINT).view(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(signed, [TYPICAL_TOKENS, signed.shape[1]])
    of_weight = packed, weight.scales, torch.zeros(len(signed), dtype=torch.int64)
    of_output = 1.0, 0, kind
    linear = torch.ops.onednn.qlinear_pointwise.default
    return _in_usual_shapes(linear, 1.0, ZERO_POINT, *of_weight, None, *of_output, "none", [], "")


def int8_is_exact() -> bool:
    """Without VNNI, oneDNN adds each two products in 16 bits. Its settings can turn VNNI off."""
    highest = torch.full((64, 64), ZERO_POINT + 127, dtype=torch.uint8)
    sums = int8_product(Quantized(highest, torch.ones(64)), torch.float32)(highest)
    return bool((sums == 64 * 127 * 127).all())


def _in_usual_shapes(
    linear: Callable[..., torch.Tensor], *arguments: object
) -> Callable[[torch.Tensor], torch.Tensor]:
    def multiply(values: torch.Tensor) -> torch.Tensor:
        tokens = values.shape[0]
        if filler := usual_count(tokens) - tokens:
            return linear(functional.pad(values, (0, 0, 0, filler)), *arguments)[:tokens]
        return linear(values, *arguments)

    return multiply
