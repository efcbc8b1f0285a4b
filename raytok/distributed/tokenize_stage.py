"""The tokenizer as a stage for `Dataset.map_batches`."""

import time
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.actor import check_restarts, fetch
from raytok.distributed.blocks import column_names, extend, read_column, trace
from raytok.options import DEFAULT_MODEL, TokenOptions, split_options
from raytok.tokenizing.batch import PROBLEMS
from raytok.tokenizing.fitting import Fitter

REASONS = pa.array([PROBLEMS.get(status) for status in range(max(PROBLEMS) + 1)])


class TokenizeStage:
    """Adds `input_ids` (list<int32>), cut to the model's limit; for pairs also `pair_start`.

    `model` is a name, a path, a Tokenizer or an ObjectRef of one. With an `error_column`, a row
    that cannot be encoded becomes null and that column says why; a row that has a reason there
    already stays null. Other arguments are those of TokenOptions, or `token_options` holds them.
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
        truncation: str | None = None,
        add_special_tokens: bool | None = None,
        threads: int = 1,
        traced: bool = False,
        token_options: TokenOptions | None = None,
        **options: Any,
    ) -> None:
        check_restarts()
        (given,) = split_options(options, TokenOptions)
        self._fitter = Fitter(fetch(model), revision, token_options or given, bool(pair_column))
        self._text_column, self._pair_column = text_column, pair_column
        self._ids_column, self._pair_start_column = ids_column, pair_start_column
        self._error_column = error_column
        self._dropped = [*drop_columns, *([error_column] if error_column else [])]
        self._arguments: dict[str, Any] = {
            "truncation": truncation,
            "add_special_tokens": add_special_tokens,
            "threads": threads,
            "errors": "null" if error_column else "raise",
            "names": (f"column {text_column!r}", f"column {pair_column!r}"),
        }
        self._fitter.encode([], [] if pair_column else None, **self._arguments)  # checks them now
        self._page_kind = self._fitter.tokenizer.page_kind if traced else None

    def __call__(self, batch: Any) -> pa.Table:
        started = time.time()
        texts = read_column(batch, self._text_column)
        pairs = read_column(batch, self._pair_column) if self._pair_column else None
        tokens = self._fitter.encode(texts, pairs, **self._arguments)
        added = {self._ids_column: tokens.to_arrow()}
        if tokens.pair_starts is not None:
            added[self._pair_start_column] = pa.array(tokens.pair_starts, mask=tokens.nulls)
        if self._error_column:
            reasons = REASONS.take(tokens.statuses)
            if self._error_column in column_names(batch):
                earlier = pc.cast(batch[self._error_column], pa.string())
                if earlier.null_count < len(earlier):
                    added = {n: pc.if_else(earlier.is_null(), c, None) for n, c in added.items()}
                    reasons = pc.coalesce(earlier, reasons)
            added[self._error_column] = reasons
        if self._page_kind:
            truncated = int(self._fitter.truncated(tokens).sum())
            facts = {"tokens": len(tokens.ids), "truncated": truncated, "pages": self._page_kind}
            added |= trace("tokenize", len(tokens), started, **facts)
        return extend(batch, added, self._dropped)
