"""The options that every interface shares, each declared once. docs/interface.md describes them.

A field made by `option` is a keyword argument in Python and a flag of the commands.
"""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from raytok.checks import choice, whole_number
from raytok.errors import InputError, InputTypeError

DEFAULT_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
DEFAULT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RUN_A_MODEL, TAKE_PAIRS = ("rerank", "embed"), ("rerank", "tokenize")  # commands
ACTIVATIONS = ("model", "none", "sigmoid", "softmax")
DTYPES = ("auto", "float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class Declaration:
    help: str
    least: int | None = None  # set for a whole number
    choices: tuple[str, ...] = ()
    metavar: str = "NAME"
    commands: tuple[str, ...] = ()  # the only commands that have the flag; empty for all


def option(default: Any, help: str, **declared: Any) -> Any:
    """A field of an Options class. With a default of True or False it is a switch."""
    return dataclasses.field(default=default, metadata={"option": Declaration(help, **declared)})


@dataclass(frozen=True)
class Options:
    """Checks each field against its declaration."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, declared = getattr(self, field.name), field.metadata["option"]
            if value is None and field.default is None:
                continue
            if declared.least is not None:
                whole_number(field.name, value, declared.least)
            if declared.choices:
                choice(field.name, value, declared.choices)


@dataclass(frozen=True)
class TokenOptions(Options):
    """These decide the ids that a model sees."""

    max_length: int | None = option(None, "tokens in a row (default: the model's limit)", least=1)
    max_query_tokens: int | None = option(
        None, "cut the query to this first", least=1, commands=TAKE_PAIRS
    )
    max_document_tokens: int | None = option(None, "cut the document to this first", least=1)
    windows: int = option(
        1, "score up to N windows of a long document; the best counts", least=1, commands=TAKE_PAIRS
    )
    window_overlap: int | None = option(
        None, "tokens that two windows share (default: a quarter)", least=0, commands=TAKE_PAIRS
    )
    control_tokens: bool = option(True, "text such as </s> never gives a control id")
    prompt: str | None = option(None, "an instruction, in place of the model's", metavar="TEXT")
    prompt_name: str | None = option(None, "one of the model's saved prompts")
    chat_markup: bool = option(
        False, "let a text end the chat template's turn, with <|im_end|>", commands=TAKE_PAIRS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, text in {"prompt": self.prompt, "prompt_name": self.prompt_name}.items():
            if not isinstance(text, str | None):
                raise InputTypeError(f"{name} is {text!r:.60}, not str")
        if self.prompt is not None and self.prompt_name is not None:
            raise InputError("prompt and prompt_name each choose the prompt: give one of them")


@dataclass(frozen=True)
class DeviceOptions(Options):
    """These decide where and how a model runs."""

    device: str = option("auto", "auto, cpu or cuda. auto: a GPU, unless this machine has none")
    dtype: str = option(
        "auto", "auto: float16 on a GPU, float32 on a CPU. int8 is for CPUs", choices=DTYPES
    )
    token_budget: int | None = option(None, "tokens in one forward pass", least=1)
    trust_remote_code: bool = option(False, "let the model run its own code")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
            raise InputError(f"device is {self.device!r}, not auto, cpu, cuda or cuda:N")


@dataclass(frozen=True)
class ScoreOptions(DeviceOptions):
    """These decide how logits become scores."""

    activation: str = option("model", "none gives raw logits (default: model)", choices=ACTIVATIONS)
    label: str | int | None = option(None, "the label that is the score, if the model has several")


@dataclass(frozen=True)
class EmbedOptions(DeviceOptions):
    """These change the model's own vectors."""

    truncate_dim: int | None = option(None, "keep each vector's first N values", least=1)
    normalize: bool = option(False, "give each vector the length 1, if the model does not")


@dataclass(frozen=True)
class ChunkOptions(Options):
    max_length: int | None = option(None, "tokens in a chunk (default: the model's limit)", least=1)
    overlap: int = option(0, "the most tokens that neighbouring chunks share", least=0)


@dataclass(frozen=True)
class PoolOptions(Options):
    """Left at None, these follow the device and the cluster."""

    tokenizers: int | None = option(None, "tokenizer actors (default: as needed)", least=1)
    scorers: int | None = option(
        None, "actors that run the model (default: one for each GPU)", least=1, commands=RUN_A_MODEL
    )
    block_rows: int | None = option(
        None, "rows that an actor takes at a time", least=1, commands=RUN_A_MODEL
    )


def split_options(options: dict[str, Any], *kinds: type[Options]) -> list[Any]:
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
