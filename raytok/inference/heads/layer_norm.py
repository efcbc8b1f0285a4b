"""sentence-transformers' LayerNorm module."""

from collections import OrderedDict

import torch

from raytok.inference.heads.base import with_weights
from raytok.models.files import ModelFiles
from raytok.models.settings import Module

KIND = "LayerNorm"


def build(module: Module, files: ModelFiles, trusted: bool) -> torch.nn.Module:
    norm = torch.nn.LayerNorm(module.config["dimension"])
    return with_weights(torch.nn.Sequential(OrderedDict(norm=norm)), module, files)
