"""How logits are read from a model's last states.

A classifier's head comes from its family. Any other is made of sentence-transformers modules: a
file here that has KIND and `build(module, files, trusted)` adds one.
"""

import importlib
import pkgutil
from typing import Any

from raytok.errors import ModelError
from raytok.inference.backends.base import Backend
from raytok.inference.heads.base import Head
from raytok.inference.heads.pooling import Pooling
from raytok.models.files import ModelFiles
from raytok.models.settings import pooling_modes


def head_of_modules(files: ModelFiles, trusted: bool, backend: Backend) -> Head:
    """A Pooling module, and the modules that follow it."""
    first, *rest = files.saved.modules
    found = (
        importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")
    )
    builders: dict[str, Any] = {file.KIND: file.build for file in found if hasattr(file, "KIND")}
    for module in rest:
        if module.kind not in builders:
            raise ModelError(f"{files.name} has the module {module.kind}, which raytok lacks")
    layers = [builders[module.kind](module, files, trusted) for module in rest]
    pooling = Pooling(pooling_modes(first), first.config.get("include_prompt", True))
    return Head(pooling, layers, backend)
