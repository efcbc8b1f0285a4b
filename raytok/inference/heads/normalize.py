"""sentence-transformers' Normalize module: each vector gets the length 1."""

import torch

from raytok.models.files import ModelFiles
from raytok.models.settings import Module

KIND = "Normalize"


class Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)


def build(module: Module, files: ModelFiles, trusted: bool) -> Normalize:
    return Normalize()
