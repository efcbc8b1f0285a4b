"""The tokenizer as a stage for `Dataset.map_batches`."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.checks import choice
from raytok.distributed.actor import check_restarts, fetch
from raytok.distributed.blocks import column_names, extend, read_column, trace
from raytok.errors import InputError
from raytok.options import DEFAULT_MODEL, TokenOptions, split_options
from raytok.tokenizing.batch import PROBLEMS, TokenBatch
from raytok.tokenizing.fitting import Fitter, for_embedding

REASONS = pa.array([PROBLEMS.get(status) for status in range(max(PROBLEMS) + 1)])


class TokenizeStage:
    """Adds `input_ids` (list<int32>), cut to the model's limit; for pairs also `pair_start`.

    `model` is a name, a path, a Tokenizer or an ObjectRef of one. With an `error_column`, a row
    that cannot be encoded becomes null and that column says why; a row that has a reason there
    already stays null. `truncation=False` leaves texts uncut, and `count_column` gets each row's
    number of tokens before any cut. With `padding`, ids, mask and type ids are int64 tensors.
    `embeds` encodes for EmbedStage.

    Other arguments are those of TokenOptions, or `token_options` holds them.
    """

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        text_column: str = "text",
        pair_column: str | None = None,
        *,
        revision: str | None = None,
        ids_column: str = "input_ids",
        pair_start_column: str = "pair_start",
        error_column: str | None = None,
        drop_columns: Sequence[str] = (),
        truncation: str | bool | None = None,
        padding: str | bool = False,
        count_column: str | None = None,
        embeds: bool = False,
        add_special_tokens: bool | None = None,
        threads: int = 1,
        traced: bool = False,
        token_options: TokenOptions | None = None,
        **options: Any,
    ) -> None:
        check_restarts()
        (given,) = split_options(options, TokenOptions)
        model = for_embedding(fetch(model), revision) if embeds else fetch(model)
        self._fitter = Fitter(model, revision, token_options or given, bool(pair_column))
        self._count_column, self._padding = count_column, "longest" if padding is True else padding
        if self._padding:
            choice("padding", self._padding, ("longest", "max_length"))
        uncut = truncation in (False, "do_not_truncate")
        if self._padding == "max_length" and (uncut or not self._fitter.max_length):
            raise InputError("padding to max_length needs a max_length, and truncation")
        self._text_column, self._pair_column = text_column, pair_column
        self._ids_column, self._pair_start_column = ids_column, pair_start_column
        self._error_column = error_column
        self._dropped = [*drop_columns, *([error_column] if error_column else [])]
        self._arguments: dict[str, Any] = {
            "truncation": None if uncut or truncation is True else truncation,
            "uncut": uncut,
            "add_special_tokens": add_special_tokens,
            "threads": threads,
            "errors": "null" if error_column else "raise",
            "names": (f"column {text_column!r}", f"column {pair_column!r}"),
        }
        self._fitter.encode([], [] if pair_column else None, **self._arguments)  # checks them now
        self._passes_type_ids = self._padding and self._fitter.tokenizer.files.passes_type_ids()
        self._page_kind = self._fitter.tokenizer.page_kind if traced else None

    def __call__(self, batch: Any) -> pa.Table:
        started = time.time()
        texts = read_column(batch, self._text_column)
        pairs = read_column(batch, self._pair_column) if self._pair_column else None
        tokens = self._fitter.encode(texts, pairs, **self._arguments)
        added = self._padded(tokens) if self._padding else {self._ids_column: tokens.to_arrow()}
        if self._count_column:
            whole = tokens
            if tokens.truncated.any():
                uncut: dict[str, Any] = self._arguments | {"uncut": True}
                whole = self._fitter.encode(texts, pairs, **uncut)
            added[self._count_column] = pa.array(whole.lengths, mask=whole.nulls)
        if tokens.pair_starts is not None:
            added[self._pair_start_column] = pa.array(tokens.pair_starts, mask=tokens.nulls)
        if self._error_column:
            reasons = REASONS.take(tokens.statuses)
            if self._error_column in column_names(batch):
                earlier = pc.cast(batch[self._error_column], pa.string())
                if earlier.null_count < len(earlier):
                    kept = pa.array(np.arange(len(tokens)), mask=np.array(earlier.is_valid()))
                    added = {name: column.take(kept) for name, column in added.items()}
                    reasons = pc.coalesce(earlier, reasons)
            added[self._error_column] = reasons
        if self._page_kind:
            truncated = int(self._fitter.truncated(tokens).sum())
            facts = {"tokens": len(tokens.ids), "truncated": truncated, "pages": self._page_kind}
            added |= trace("tokenize", len(tokens), started, **facts)
        return extend(batch, added, self._dropped)

    def _padded(self, tokens: TokenBatch) -> dict[str, pa.Array]:
        """Under the names that the model's `forward` takes."""
        padded = tokens.to_padded(
            self._fitter.max_length if self._padding == "max_length" else None
        )
        arrays = {self._ids_column: padded.input_ids, "attention_mask": padded.attention_mask}
        if self._passes_type_ids:
            arrays["token_type_ids"] = padded.token_type_ids
        return {n: pa.FixedShapeTensorArray.from_numpy_ndarray(a) for n, a in arrays.items()}
