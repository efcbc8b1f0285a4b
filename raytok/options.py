"""The options of reranking, which every interface shares. docs/interface.md describes each."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from raytok.checks import choice, whole_number
from raytok.errors import InputError, InputTypeError

ACTIVATIONS = ("model", "none", "sigmoid", "softmax")
DTYPES = ("auto", "float32", "float16", "bfloat16")


def _check_numbers(options: Any, **least: int) -> None:
    for name, lowest in least.items():
        if getattr(options, name) is not None:
            whole_number(name, getattr(options, name), lowest)


@dataclass(frozen=True)
class TokenOptions:
    """These decide the ids that a model sees."""

    max_length: int | None = None
    max_query_tokens: int | None = None
    max_document_tokens: int | None = None
    windows: int = 1
    window_overlap: int | None = None
    control_tokens: bool = True

    def __post_init__(self) -> None:
        whole_number("windows", self.windows, 1)
        _check_numbers(self, max_length=1, max_query_tokens=1, max_document_tokens=1)
        _check_numbers(self, window_overlap=0)


@dataclass(frozen=True)
class ScoreOptions:
    device: str = "auto"
    dtype: str = "auto"
    activation: str = "model"
    label: str | int | None = None
    token_budget: int | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
            raise InputError(f"device is {self.device!r}, not auto, cpu, cuda or cuda:N")
        choice("dtype", self.dtype, DTYPES)
        choice("activation", self.activation, ACTIVATIONS)
        _check_numbers(self, token_budget=1)


@dataclass(frozen=True)
class PoolOptions:
    """Left at None, these follow the device and the cluster."""

    tokenizers: int | None = None
    scorers: int | None = None
    block_rows: int | None = None

    def __post_init__(self) -> None:
        _check_numbers(self, tokenizers=1, scorers=1, block_rows=1)


def split_options(options: dict[str, Any], *kinds: type) -> list[Any]:
    """Deal keyword arguments out to the option classes that know them."""
    names = [[field.name for field in dataclasses.fields(kind)] for kind in kinds]
    known = [name for group in names for name in group]
    for name in options:
        if name not in known:
            raise InputTypeError(f"there is no option {name!r}; there are {', '.join(known)}")
    return [
        kind(**{name: options[name] for name in group if name in options})
        for kind, group in zip(kinds, names, strict=True)
    ]
