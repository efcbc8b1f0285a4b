"""The two engines that turn text into ids. Rows are always cut and put together by the kernel."""

import itertools
import os

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import codes, encoder
from raytok.tokenizing.compiler.library import library_errors, load_library
from raytok.tokenizing.image import Image
from raytok.tokenizing.pages import best_kind

LIBRARY_ROWS = 1024  # its results are large, so it gets a batch in parts


def kernel_encoder(arrays: dict[str, NDArray] | None, settings: dict[str, int]) -> encoder.Encoder:
    return encoder.Encoder(arrays, settings, best_kind(), os.cpu_count() or 1)


class LibraryEngine:
    """Hugging Face's `tokenizers`, for a pipeline that the kernel lacks."""

    def __init__(self, image: Image) -> None:
        self._tokenizer = load_library(image.arrays["source"].tobytes(), image.header["reason"])
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.post_processor = None
        self._control: list[int] = []
        if not image.header["control_tokens"]:
            self._tokenizer.encode_special_tokens = True
            special, template_ids = image.header["control"]
            unknown = ("<unk>", "[UNK]", getattr(self._tokenizer.model, "unk_token", None))
            ids = (self._tokenizer.token_to_id(text) for text in special if text not in unknown)
            self._control = [*template_ids, *(id for id in ids if id is not None)]

    def encode(self, values: list[str | bytes | None], repeats: bool) -> encoder.Column:
        """Return the values' ids, without special tokens, as a column for the kernel."""
        statuses = np.zeros(len(values), np.uint8)
        rows: list[NDArray[np.int32]] = []
        for start in range(0, len(values), LIBRARY_ROWS):
            texts, statuses[start : start + LIBRARY_ROWS] = zip(
                *map(_checked, values[start : start + LIBRARY_ROWS]), strict=True
            )
            distinct = list(dict.fromkeys(texts))  # a query is encoded once for its candidates
            ids = dict(zip(distinct, self._ids(distinct), strict=True))
            rows += [ids[text] for text in texts]
        offsets = np.array([0, *itertools.accumulate(map(len, rows))], np.int64)
        flat = np.concatenate([np.empty(0, np.int32), *rows])
        return encoder.Column.from_buffers(flat, offsets, statuses, repeats)

    def _ids(self, texts: list[str]) -> list[NDArray[np.int32]]:
        with library_errors("tokenizers cannot encode with this tokenizer.json"):
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        rows = [np.array(encoding.ids, np.int32) for encoding in encodings]
        # A model's own vocabulary can still spell a control token; such an id is left out.
        return [row[~np.isin(row, self._control)] for row in rows] if self._control else rows


def _checked(value: str | bytes | None) -> tuple[str, int]:
    if value is None:
        return "", codes.MISSING
    if len(value) > codes.MAX_TEXT:
        return "", codes.OVERSIZED
    try:
        if isinstance(value, bytes):
            return value.decode(), codes.WHOLE
        value.encode()
    except UnicodeError:
        return "", codes.NOT_UTF8 if isinstance(value, bytes) else codes.SURROGATE
    return value, codes.WHOLE
