"""What every family offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.inference.backends.base import Backend
from raytok.inference.batch import Batch
from raytok.inference.heads.base import Head

# transformers' names, and the back ends'.
ACTIVATION_NAMES = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


class Unpackable(Exception):
    """A model has a part that its family does not compute. The message says which."""


class Family(ABC):
    """It keeps no reference to `network`, so that transformers' copy of the weights can go."""

    shares_prefixes = False  # whether neighbouring rows that start alike cost less

    @abstractmethod
    def __init__(self, network: Any, backend: Backend) -> None: ...

    @staticmethod
    def reach(config: Any) -> int:
        """Of the model's local attention. The check at load has a longer row."""
        return 0

    @staticmethod
    @abstractmethod
    def classifier(network: Any, backend: Backend) -> Head:
        """The head of the family's ForSequenceClassification model."""

    @abstractmethod
    def __call__(self, batch: Batch, picks: NDArray[np.int32] | None) -> torch.Tensor:
        """The last states in float32: of one picked token in each row, or of all tokens."""


def activation_name(name: Any) -> str:
    if name not in ACTIVATION_NAMES:
        raise Unpackable(f"there is no packed pass for the activation {name}")
    return ACTIVATION_NAMES[name]
