"""What calling a Tokenizer gives: the arguments and results of transformers' tokenizers."""

import functools
import json
import re
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from raytok.checks import choice, whole_number
from raytok.errors import InputError
from raytok.models.settings import NO_LIMIT
from raytok.tokenizing.batch import TokenBatch
from raytok.tokenizing.columns import as_texts
from raytok.tokenizing.truncation import encode_cutting_left

if TYPE_CHECKING:
    from raytok.tokenizing.tokenizer import Tokenizer

PADDINGS = {True: "longest", False: "do_not_pad"}
TRUNCATIONS = {True: "longest_first", False: "do_not_truncate", None: "do_not_truncate"}
# What transformers removes from decoded text, for models that ask for it.
STRAY_SPACE = re.compile(r" (')( )| ([.?!,]|n't|'m|'s|'ve|'re)")


class Encoded(dict[str, Any]):
    """A dict whose keys are attributes too, as transformers' BatchEncoding is."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to(self, *device: Any, **options: Any) -> "Encoded":
        """Move the tensors, in place."""
        self.update({name: tensor.to(*device, **options) for name, tensor in self.items()})
        return self


class AsTransformers:
    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer, self._setup = tokenizer, tokenizer.files.saved.tokenizer
        config = self._setup.config
        limit = config.get("model_max_length") or config.get("max_len") or NO_LIMIT
        self._lock = threading.Lock()
        self._limit = int(limit) if limit < NO_LIMIT else None

    def __call__(
        self,
        text: Any,
        text_pair: Any = None,
        *,
        add_special_tokens: bool = True,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
    ) -> Encoded:
        single = isinstance(text, str)
        if single:
            text_pair = text_pair or None  # alone, an empty second text makes no pair
        elif isinstance(text, list | tuple) and text and isinstance(text[0], list | tuple):
            text, text_pair = _unzip(text, text_pair)
        if truncation is None and max_length is not None and padding is False:
            truncation = True
        strategy = TRUNCATIONS.get(truncation, truncation)  # type: ignore[arg-type]
        padding = PADDINGS.get(padding, padding)  # type: ignore[arg-type]
        choice("padding", padding, ("longest", "max_length", "do_not_pad"))
        max_length = (
            self._limit if max_length is None else whole_number("max_length", max_length, 0)
        )
        arguments: dict[str, Any] = {"add_special_tokens": add_special_tokens}
        if strategy != "do_not_truncate":
            arguments |= {"truncation": strategy, "max_length": max_length}
        batch = self._encode(text, text_pair, arguments)

        widths = self._widths(batch, padding, max_length, pad_to_multiple_of)
        side = padding_side or self._setup.config.get("padding_side", "right")
        shifts = (
            widths - batch.lengths
            if choice("padding_side", side, ("left", "right")) == "left"
            else None
        )
        arrays = _pad(batch, int(widths.max(initial=0)))
        if return_attention_mask is False:
            del arrays["attention_mask"]
        if not (self._passes_type_ids if return_token_type_ids is None else return_token_type_ids):
            del arrays["token_type_ids"]
        if return_offsets_mapping:
            arrays["offset_mapping"] = self._offsets(
                text, text_pair, arguments, arrays["input_ids"].shape
            )
        if shifts is not None and shifts.any():
            arrays = {name: _move_right(array, shifts) for name, array in arrays.items()}
        encoded = _convert(arrays, widths, return_tensors, single)
        if return_length:
            encoded["length"] = _tensor(widths.astype(np.int64), return_tensors)
        return encoded

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> Any:
        ids = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        ids = [ids] if isinstance(ids, int) else list(ids)
        if ids and hasattr(ids[0], "__len__") and np.ndim(ids[0]):
            return [
                self.decode(row, skip_special_tokens, clean_up_tokenization_spaces) for row in ids
            ]
        text = self._library.decode(ids, skip_special_tokens)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self._setup.config.get("clean_up_tokenization_spaces")
        if clean_up_tokenization_spaces and type(self._library.model).__name__ != "BPE":
            return STRAY_SPACE.sub(r"\1\3", text)
        return text

    def _encode(self, texts: Any, pairs: Any, arguments: dict[str, Any]) -> TokenBatch:
        arguments = arguments | {"names": ("text", "text_pair")}
        if self._tokenizer.files.saved.cuts_left:
            batch = encode_cutting_left(self._tokenizer, texts, pairs, **arguments)
        else:
            batch = self._tokenizer.encode_batch(texts, pairs, **arguments)
        if batch.nulls.any():
            raise InputError(f"row {batch.nulls.argmax()} is null; encode_batch takes nulls")
        return batch

    def _widths(
        self, batch: TokenBatch, padding: Any, max_length: int | None, multiple: int | None
    ) -> np.ndarray:
        """Each row's length with its padding."""
        if padding == "do_not_pad" or (padding == "max_length" and max_length is None):
            return batch.lengths
        if self._tokenizer.files.settings and not self._has_pad_token:
            raise InputError(f"{self._tokenizer.files.name} has no pad_token, so it cannot pad")
        width = int(batch.lengths.max(initial=0)) if padding == "longest" else max_length or 0
        if multiple is not None:
            width += -width % whole_number("pad_to_multiple_of", multiple, 1)
        return np.maximum(batch.lengths, width)

    @functools.cached_property
    def _has_pad_token(self) -> bool:
        spelled = {token["id"]: token["content"] for token in self._tokenizer.special_tokens}
        in_file = "pad" in spelled.get(self._tokenizer.pad_id, "").lower()
        return in_file or "pad_token" in self._setup.named_tokens()

    @functools.cached_property
    def _passes_type_ids(self) -> bool:
        return self._tokenizer.files.passes_type_ids()

    @functools.cached_property
    def _library(self) -> Any:
        """The `tokenizers` library's tokenizer, for what the kernel does not keep track of."""
        import tokenizers

        files = self._tokenizer.files
        path = files.tokenizer_here()
        spec = json.loads(path.read_bytes())
        if self._tokenizer.rebuilt and files.settings:
            self._setup.apply(spec, True, path.parent)
        library = tokenizers.Tokenizer.from_str(json.dumps(spec | {"padding": None}))
        library.encode_special_tokens = not self._tokenizer.control_tokens
        return library

    def _offsets(
        self, texts: Any, pairs: Any, arguments: dict[str, Any], shape: tuple[int, ...]
    ) -> np.ndarray:
        sides = [as_texts(side, "text") for side in (texts, pairs) if side is not None]
        columns = [
            [t.decode() if isinstance(t, bytes) else t for t in side.to_list()]
            * (shape[0] if side.repeats else 1)
            for side in sides
        ]
        library = self._library
        with self._lock:  # truncation is a state of the library's
            library.no_truncation()
            if arguments.get("max_length") is not None:
                direction = "left" if self._tokenizer.files.saved.cuts_left else "right"
                library.enable_truncation(
                    arguments["max_length"], strategy=arguments["truncation"], direction=direction
                )
            inputs = columns[0] if pairs is None else list(zip(*columns, strict=True))
            rows = library.encode_batch(inputs, add_special_tokens=arguments["add_special_tokens"])
        offsets = np.zeros((*shape, 2), np.int64)
        for target, row in zip(offsets, rows, strict=True):
            target[: len(row)] = np.reshape(row.offsets, (-1, 2))
        return offsets


def _unzip(pairs: Any, text_pair: Any) -> tuple[list[Any], list[Any]]:
    if text_pair is not None or any(isinstance(p, str) or len(p) != 2 for p in pairs):
        raise InputError("text holds lists: each must be one pair, and text_pair must be None")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _pad(batch: TokenBatch, width: int) -> dict[str, np.ndarray]:
    ids, mask, types = batch.to_padded(width)
    return {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}


def _move_right(array: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The padding at each row's end goes to its start."""
    columns = (np.arange(array.shape[1]) - shifts[:, None]) % array.shape[1]
    return array[np.arange(len(array))[:, None], columns]


def _convert(
    arrays: dict[str, np.ndarray], widths: np.ndarray, kind: str | None, single: bool
) -> Encoded:
    if kind is not None:
        if len(widths) and widths.min() != widths.max():
            raise InputError("the rows differ in length: for tensors, pass padding and truncation")
        return Encoded({name: _tensor(array, kind) for name, array in arrays.items()})
    encoded = Encoded()
    for name, array in arrays.items():
        rows = [row[:width].tolist() for row, width in zip(array, widths.tolist(), strict=True)]
        if name == "offset_mapping":
            rows = [list(map(tuple, row)) for row in rows]
        encoded[name] = rows[0] if single else rows
    return encoded


def _tensor(array: np.ndarray, kind: str | None) -> Any:
    if kind is None:
        return array.tolist()
    if choice("return_tensors", kind, ("pt", "np")) == "np":
        return array
    import torch

    return torch.from_numpy(array)
