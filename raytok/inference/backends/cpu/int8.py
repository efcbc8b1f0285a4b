"""Products of bytes, without calibration: weights get a scale for each output, and inputs one for
each token. So no token's result depends on another's."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from raytok.inference.backends.base import Operand
from raytok.inference.backends.cpu.fused import CpuBackend
from raytok.inference.backends.cpu.products import Product, Quantized, int8_product
from raytok.inference.layers import Linear

# Of 0, 0.5, 0.75 and 1, this gave ModernBERT-base the least error: about a quarter of that at 0.
BALANCE = 0.75


class Unfinished(NamedTuple):
    """An operand whose activation is left to the pass that quantizes it."""

    product: Product
    activation: str | None = None
    gated: bool = False


class Int8Backend(CpuBackend):
    def __init__(self, level: str, product_type: torch.dtype) -> None:
        """Products give their results in `product_type`, and attention works in it."""
        super().__init__("int8", level)
        self._product_type = product_type

    def linear(
        self, layer: Linear, activation: str | None = None, gated: bool = False
    ) -> Callable[[Operand], Operand]:
        self._fit_budget(layer, self._product_type)
        if activation is None:
            return self._finished(layer, None)
        multiply = self._product(layer)
        return lambda operand: Unfinished(multiply(operand), activation, gated)

    def _product(self, layer: Linear) -> Callable[[Operand], Product]:
        factors, bias = _input_factors(layer.weight), layer.bias
        product = int8_product(self._quantize(layer.weight, 1 / factors), self._product_type)

        def multiply(operand: Operand) -> Product:
            values, scales = self._quantize(operand, factors)
            return Product(product(values), scales, bias)

        return multiply

    def _quantize(self, operand: Operand, factors: torch.Tensor) -> Quantized:
        source = operand if isinstance(operand, Unfinished) else Unfinished(Product(operand))
        tokens = source.product.values.shape[0]
        values = torch.empty(tokens, factors.shape[0], dtype=torch.uint8)
        scales = torch.empty(tokens, dtype=torch.float32)
        self._kernels.quantize(*source, factors, values, scales, torch.get_num_threads())
        return Quantized(values, scales)


def _input_factors(weight: torch.Tensor) -> torch.Tensor:
    """Inputs are multiplied by these before they are quantized, and the weights divided.

    A model gives its largest inputs the smallest weights, so that evens both out. The signs are
    irregular, or mixing would gather a block's mean in one place.
    """
    sizes = weight.norm(dim=0).clamp(min=1e-20)
    signs = torch.randint(2, sizes.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (sizes / sizes.median()).clamp(1e-2, 1e2) ** BALANCE * signs
