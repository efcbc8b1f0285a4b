"""What a model computes. A family is a file here with MODEL_TYPES and a class named Packed.

A packed pass lays rows end to end, with no padding. Any other model takes `stock`.
"""

import importlib
import pkgutil
from typing import Any

from raytok.inference.families.base import Family, Unpackable


def family_of(network: Any) -> type[Family]:
    if type(network).__module__.startswith("transformers."):  # a model's own code may do anything
        for found in pkgutil.iter_modules(__path__, f"{__name__}."):
            module = importlib.import_module(found.name)
            if network.config.model_type in getattr(module, "MODEL_TYPES", ()):
                return module.Packed
    raise Unpackable(f"there is no packed pass for {type(network).__name__}")
