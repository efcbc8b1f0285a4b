"""A model's weights, in the form in which a family hands them to a back end."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Norm:
    """LayerNorm or RMSNorm.

    A back end never applies `gain` and `shift` to a Stream: the family folds them into the layers
    that follow. That saves a pass over memory, and leaves values without outliers to quantize.
    """

    gain: torch.Tensor
    shift: torch.Tensor | None
    epsilon: float
    centered: bool  # False for RMSNorm

    @classmethod
    def of(cls, module: Any) -> "Norm":
        if isinstance(module, torch.nn.LayerNorm):
            shift = None if module.bias is None else module.bias.float()
            return cls(module.weight.float(), shift, module.eps, True)
        return cls(module.weight.float(), None, module.variance_epsilon, False)

    def to(self, device: torch.device) -> "Norm":
        shift = None if self.shift is None else self.shift.to(device)
        return Norm(self.gain.to(device), shift, self.epsilon, self.centered)

    def finish(self, normed: torch.Tensor) -> torch.Tensor:
        """Apply the gain and the shift, in float32."""
        scaled = normed * self.gain
        return scaled if self.shift is None else scaled.add_(self.shift)


@dataclass(frozen=True)
class Linear:
    weight: torch.Tensor  # float32, (outputs, inputs)
    bias: torch.Tensor | None

    @classmethod
    def of(cls, *modules: Any) -> "Linear":
        """Several modules that read one input become one product, with their outputs in order."""
        weight = torch.cat([module.weight for module in modules]).float()
        if modules[0].bias is None:
            return cls(weight, None)
        return cls(weight, torch.cat([module.bias for module in modules]).float())

    def after(self, norm: Norm) -> "Linear":
        """The layer that gives the same from the norm's output before its gain and shift."""
        shifted = self.plus(None if norm.shift is None else self.weight @ norm.shift)
        return Linear(self.weight * norm.gain, shifted.bias)

    def plus(self, bias: torch.Tensor | None) -> "Linear":
        if bias is None:
            return self
        return Linear(self.weight, bias if self.bias is None else self.bias + bias)
