"""Chunking as a stage for `Dataset.map_batches`."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.actor import check_restarts, fetch
from raytok.distributed.blocks import extend, read_column, refuse_overwrite, trace
from raytok.distributed.tokenize_stage import REASONS
from raytok.options import DEFAULT_EMBEDDER, ChunkOptions, split_options
from raytok.tokenizing.chunks import SCHEMA, chunk_texts
from raytok.tokenizing.fitting import files_of
from raytok.tokenizing.tokenizer import Tokenizer

CHUNK_COLUMNS = pa.schema(list(SCHEMA)[1:])  # the input's own columns say which row it is


class ChunkStage:
    """Replaces each row by its chunks: `start`, `end`, `text` and `input_ids` for its text.

    A null or blank text leaves one row of nulls. With an `error_column`, so does one that cannot be
    encoded, and that column says why. Other arguments are those of ChunkOptions.
    """

    def __init__(
        self,
        model: Any = DEFAULT_EMBEDDER,
        text_column: str = "text",
        *,
        revision: str | None = None,
        error_column: str | None = None,
        traced: bool = False,
        **options: Any,
    ) -> None:
        check_restarts()
        (self._options,) = split_options(options, ChunkOptions)
        model = fetch(model)
        if not isinstance(model, Tokenizer):
            model = Tokenizer.from_files(files_of(model, revision), True, rebuilt=False)
        self.tokenizer, self._text_column = model, text_column
        self._error_column, self._traced = error_column, traced
        self._chunk([])  # checks the limits now

    def __call__(self, batch: Any) -> pa.Table:
        started, table = time.time(), extend(batch, {}, ())
        texts = read_column(table, self._text_column)
        table, earlier = table.drop_columns(self._text_column), None
        refuse_overwrite(table.column_names, CHUNK_COLUMNS.names)
        if self._error_column in table.column_names:  # a row that has a reason already is not cut
            earlier = table[self._error_column].cast(pa.string())
            table = table.drop_columns(self._error_column)
            if earlier.null_count < len(earlier):
                texts = pc.if_else(earlier.is_null(), texts.cast(pa.large_string()), None)
        chunks, statuses = self._chunk(texts)
        counts = np.bincount(chunks["row"].to_numpy(), minlength=len(texts))
        kept = np.maximum(counts, 1)
        owners, absent = np.repeat(np.arange(len(texts)), kept), np.repeat(counts == 0, kept)
        if absent.any():
            chunks = chunks.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
        added = {name: chunks[name] for name in CHUNK_COLUMNS.names}
        if self._error_column:
            reasons = REASONS.take(statuses)
            reasons = reasons if earlier is None else pc.coalesce(earlier, reasons)
            added[self._error_column] = reasons.take(owners)
        if self._traced:
            tokens = pc.sum(pc.list_value_length(chunks["input_ids"])).as_py() or 0
            facts = {"tokens": tokens, "truncated": 0, "pages": self.tokenizer.page_kind}
            added |= trace("tokenize", len(owners), started, **facts)
        return extend(table.take(owners), added, ())

    def _chunk(self, texts: Any) -> tuple[pa.Table, np.ndarray]:
        options, errors = self._options, "null" if self._error_column else "raise"
        return chunk_texts(self.tokenizer, texts, options.max_length, options.overlap, errors)
