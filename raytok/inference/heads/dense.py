"""sentence-transformers' Dense module."""

from typing import Any

import torch

from raytok.inference.activations import make_activation
from raytok.inference.heads.base import with_weights
from raytok.inference.score_rule import may_import
from raytok.models.files import ModelFiles
from raytok.models.settings import Module

KIND = "Dense"
TANH = "torch.nn.Tanh"


class Dense(torch.nn.Module):
    def __init__(self, config: dict[str, Any], trusted: bool) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = torch.nn.Linear(*sizes, bias=config.get("bias", True))
        name = config.get("activation_function", TANH)
        self.activation_function = make_activation(
            name if may_import(name, trusted) else TANH, trusted
        )
        self.residual = None
        if config.get("use_residual"):
            same = sizes[0] == sizes[1]
            self.residual = torch.nn.Identity() if same else torch.nn.Linear(*sizes, bias=False)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        out = self.activation_function(self.linear(vectors))
        return out if self.residual is None else out + self.residual(vectors)


def build(module: Module, files: ModelFiles, trusted: bool) -> Dense:
    return with_weights(Dense(module.config, trusted), module, files)
