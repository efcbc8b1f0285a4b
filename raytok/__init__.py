"""An exact, fast tokenizer on Ray that keeps a GPU reranker busy.

    cli -> jobs -> distributed -> inference -> tokenizing -> models, _kernels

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
from raytok.options import DEFAULT_MODEL

if TYPE_CHECKING:
    from raytok.distributed.datasets import rerank, tokenize
    from raytok.distributed.score_stage import ScoreStage
    from raytok.distributed.start import start_ray
    from raytok.distributed.tokenize_stage import TokenizeStage
    from raytok.inference.embedder import Embedder
    from raytok.inference.reranker import Reranker
    from raytok.jobs.run import run_job
    from raytok.tokenizing.batch import Padded, TokenBatch
    from raytok.tokenizing.tokenizer import Tokenizer

_MODULES = {
    "Embedder": "inference.embedder",
    "Padded": "tokenizing.batch",
    "Reranker": "inference.reranker",
    "ScoreStage": "distributed.score_stage",
    "TokenBatch": "tokenizing.batch",
    "TokenizeStage": "distributed.tokenize_stage",
    "Tokenizer": "tokenizing.tokenizer",
    "rerank": "distributed.datasets",
    "run_job": "jobs.run",
    "start_ray": "distributed.start",
    "tokenize": "distributed.datasets",
}

__all__ = [
    "DEFAULT_MODEL",
    "Embedder",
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
