"""Makes an activation from the dotted class name that sentence-transformers saved."""

import pkgutil
from typing import Any

import torch

from raytok.errors import ModelError


def make_activation(name: str, trusted: bool = False) -> Any:
    """Unless the model is `trusted`, only a module of torch's is made."""
    if name == "softmax":
        return torch.nn.Softmax(dim=-1)
    try:
        kind = pkgutil.resolve_name(name) if trusted or name.startswith("torch.") else None
        if isinstance(kind, type) and (trusted or issubclass(kind, torch.nn.Module)):
            return kind()
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise ModelError(f"the model's activation {name} cannot be made: {error}") from error
    raise ModelError(f"the model's activation {name} is no module of torch's")
