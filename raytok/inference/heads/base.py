"""A head: pooling, and then a few small layers."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file

from raytok.errors import ModelError
from raytok.inference.backends.base import Backend
from raytok.inference.batch import Batch
from raytok.inference.heads.pooling import Pooling
from raytok.models.files import ModelFiles
from raytok.models.settings import Module


class Head:
    """It runs in float32 in any precision, so that close scores stay apart."""

    def __init__(self, pooling: Pooling, layers: Sequence[Any], backend: Backend) -> None:
        self._pooling, self._backend = pooling, backend
        own = torch.nn.Sequential(*copy.deepcopy(layers))
        self.layers = own.to(backend.device, torch.float32).eval()

    def pick(self, batch: Batch) -> NDArray[np.int32] | None:
        """The one token of each row that the head reads; None if it reads them all."""
        return self._pooling.pick(batch)

    def __call__(self, states: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.layers(self._pooling(states, batch, self._backend))


def with_weights(layer: Any, module: Module, files: ModelFiles) -> Any:
    """Load a sentence-transformers module's weights into a layer whose parts have their names."""
    try:
        path = files.fetch(f"{module.folder}/model.safetensors")
        if path.exists():
            layer.load_state_dict(load_file(path))
        else:
            path = files.fetch(f"{module.folder}/pytorch_model.bin")
            layer.load_state_dict(torch.load(path, "cpu", weights_only=True))
    except (OSError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"{files.name}: {module.folder} does not load: {cause}") from error
    return layer
