"""Matrix products in oneDNN, and one pass of a kernel of ours between each two."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Attention, Backend, Bounds, Operand, Stream
from raytok.inference.backends.cpu.products import Product, float_product, usual_count
from raytok.inference.layers import Linear, Norm

# A pass has so many tokens for each thread, if its widest product then takes no more than these
# bytes. With 512 tokens, a fifth of MiniLM's time in int8 goes to the calls themselves.
TOKENS_FOR_THREAD, BYTES_FOR_THREAD = 2048, 12 << 20
LARGEST_BUDGET = 16_384
# glibc unmaps a large block when it is freed, so each step would meet fresh pages. But it keeps
# all blocks up to the size of the largest that it has unmapped, if that was below 32 MB.
KEPT_BLOCK = 31 << 20


class CpuBackend(Backend):
    """The residual stream and the norms are float32 in every precision."""

    def __init__(self, dtype: str, level: str) -> None:
        """`level` is the build of the kernels."""
        super().__init__(torch.device("cpu"), dtype)
        if TYPE_CHECKING:
            from raytok._kernels import tensors_portable as kernels
        else:
            kernels = importlib.import_module(f"raytok._kernels.tensors_{level}")
        self._kernels = kernels
        self._operand_type = torch.bfloat16 if dtype == "bfloat16" else torch.float32
        # For a family's own small products: in bfloat16, oneDNN would keep code for each shape.
        self.float_type = torch.float32
        self.token_budget = min(TOKENS_FOR_THREAD * torch.get_num_threads(), LARGEST_BUDGET)
        torch.empty(KEPT_BLOCK, dtype=torch.uint8)

    def with_filler(self, per_token: NDArray[np.integer]) -> NDArray[np.integer]:
        filler = usual_count(len(per_token)) - len(per_token)
        return np.concatenate([per_token, np.zeros(filler, np.int32)])

    def linear(
        self, layer: Linear, activation: str | None = None, gated: bool = False
    ) -> Callable[[Operand], Operand]:
        self._fit_budget(layer, self._operand_type)
        if gated:
            return self._gated(layer, activation)
        if activation and self._operand_type == torch.bfloat16:  # our rough curves beat oneDNN's
            return self._finished(layer, activation)
        product = float_product(layer, self._operand_type, activation)
        return lambda operand: product(operand.to(self._operand_type))

    def normalize(self, states: torch.Tensor, norm: Norm, keeps_sum: bool = False) -> Stream:
        return self._normalize(Product(states.float()), None, None, norm, keeps_sum)

    def add_norm(
        self, layer: Linear, gain: torch.Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Callable[[Operand, torch.Tensor], Stream]:
        multiply = self._product(layer)

        def step(operand: Operand, residual: torch.Tensor) -> Stream:
            return self._normalize(multiply(operand), residual, gain, norm, keeps_sum)

        return step

    def rotate(self, heads: torch.Tensor, turns: torch.Tensor, norm: Norm | None) -> torch.Tensor:
        gain, epsilon = (norm.gain, norm.epsilon) if norm else (None, 0.0)
        self._kernels.rotate(heads, turns, gain, epsilon, torch.get_num_threads())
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
        out = torch.empty(query.shape, dtype=query.dtype)
        self._kernels.attend(
            query,
            key,
            value,
            out,
            queries.host,
            keys.host,
            attention.scale,
            attention.causal,
            attention.reach,
            torch.get_num_threads(),
        )
        return out

    def _finished(self, layer: Linear, activation: str | None) -> Callable[[Operand], Operand]:
        multiply = self._product(layer)

        def step(operand: Operand) -> torch.Tensor:
            product, threads = multiply(operand), torch.get_num_threads()
            self._kernels.finish(product, activation, False, product.values, threads)
            return product.values

        return step

    def _gated(self, layer: Linear, activation: str | None) -> Callable[[Operand], Operand]:
        multiply, size = self._product(layer), len(layer.weight) // 2

        def step(operand: torch.Tensor) -> torch.Tensor:
            out = torch.empty(len(operand), size, dtype=self._operand_type)
            threads = torch.get_num_threads()
            # A decoder's pass exceeds the budget. In parts, its largest tensor stays in the cache.
            for at in range(0, len(operand), self.token_budget):
                part = slice(at, at + self.token_budget)
                self._kernels.finish(multiply(operand[part]), activation, True, out[part], threads)
            return out

        return step

    def _fit_budget(self, layer: Linear, kind: torch.dtype) -> None:
        tokens = BYTES_FOR_THREAD * torch.get_num_threads() // (len(layer.weight) * kind.itemsize)
        self.token_budget = min(self.token_budget, usual_count(tokens))

    def _product(self, layer: Linear) -> Callable[[Operand], Product]:
        """The kernel that reads the product adds the bias."""
        bias, product = layer.bias, float_product(Linear(layer.weight, None), self._operand_type)
        return lambda operand: Product(product(operand.to(self._operand_type)), None, bias)

    def _normalize(
        self,
        product: Product,
        residual: torch.Tensor | None,
        gain: torch.Tensor | None,
        norm: Norm,
        keeps_sum: bool,
    ) -> Stream:
        shape = product.values.shape
        written = torch.empty(shape, dtype=torch.float32) if residual is None else residual
        is_same = self._operand_type == torch.float32 and not keeps_sum
        normed = written if is_same else torch.empty(shape, dtype=self._operand_type)
        self._kernels.normalize(
            product,
            written,
            None if is_same else normed,
            adds_residual=residual is not None,
            gain=gain,
            epsilon=norm.epsilon,
            centered=norm.centered,
            keeps_sum=keeps_sum,
            threads=torch.get_num_threads(),
        )
        return Stream(written, normed)
