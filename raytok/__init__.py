"""An exact, fast tokenizer on Ray that keeps a GPU reranker busy.

    cli -> jobs -> stages -> scoring -> tokenizer -> compiler -> _kernels

Names are imported on first use, so `import raytok` loads neither Ray nor torch.
"""

import importlib
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

__path__ = extend_path(__path__, __name__)  # in a clone, find the binaries that pip installed

from raytok.errors import (
    InputError,
    InputTypeError,
    InvalidTokenizerError,
    JobError,
    ModelError,
    RaytokError,
    UnsupportedTokenizerError,
)

if TYPE_CHECKING:
    from raytok.batch import Padded, TokenBatch
    from raytok.jobs.run import run_job
    from raytok.ray_runtime import start_ray
    from raytok.scoring.reranker import Reranker
    from raytok.stages.datasets import rerank, tokenize
    from raytok.stages.score import ScoreStage
    from raytok.stages.tokenize import TokenizeStage
    from raytok.tokenizer import Tokenizer

DEFAULT_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"

_MODULES = {
    "Padded": "batch",
    "Reranker": "scoring.reranker",
    "ScoreStage": "stages.score",
    "TokenBatch": "batch",
    "TokenizeStage": "stages.tokenize",
    "Tokenizer": "tokenizer",
    "rerank": "stages.datasets",
    "run_job": "jobs.run",
    "start_ray": "ray_runtime",
    "tokenize": "stages.datasets",
}

__all__ = [
    "DEFAULT_MODEL",
    "InputError",
    "InputTypeError",
    "InvalidTokenizerError",
    "JobError",
    "ModelError",
    "Padded",
    "RaytokError",
    "Reranker",
    "ScoreStage",
    "TokenBatch",
    "TokenizeStage",
    "Tokenizer",
    "UnsupportedTokenizerError",
    "rerank",
    "run_job",
    "start_ray",
    "tokenize",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'raytok' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raytok.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
