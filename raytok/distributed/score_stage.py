"""The reranker as a stage for `Dataset.map_batches`."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raytok.distributed.actor import check_restarts, fetch, holds_real_gpu
from raytok.distributed.blocks import extend, read_column, trace
from raytok.distributed.weights import unpack_folder
from raytok.errors import InputError, InputTypeError
from raytok.models.files import ModelFiles
from raytok.options import DEFAULT_MODEL, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.pairs import TokenPairs


class ScoreStage:
    """Adds `score` (float32) to the pairs that TokenizeStage encoded; null ids give a null.

    `model` is as for TokenizeStage. `folder` is an ObjectRef of a local model's files, for nodes
    that lack them. Other arguments are those of TokenOptions and ScoreOptions, or `token_options`
    and `score_options` hold them.
    """

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        ids_column: str = "input_ids",
        pair_start_column: str = "pair_start",
        score_column: str = "score",
        drop_columns: Sequence[str] = (),
        threads: int | None = None,
        folder: Any = None,
        traced: bool = False,
        token_options: TokenOptions | None = None,
        score_options: ScoreOptions | None = None,
        **options: Any,
    ) -> None:
        check_restarts()
        given_tokens, given_scores = split_options(options, TokenOptions, ScoreOptions)
        self._fitter = Fitter(fetch(model), revision, token_options or given_tokens)
        self._ids_column, self._pair_start_column = ids_column, pair_start_column
        self._score_column, self._dropped, self._traced = score_column, drop_columns, traced
        files = self._fitter.tokenizer.files
        if folder is not None:
            self._folder = tempfile.TemporaryDirectory(prefix="raytok-model-")
            unpack_folder(fetch(folder), Path(self._folder.name))
            path = Path(self._folder.name, "tokenizer.json")
            files = dataclasses.replace(files, tokenizer_path=path)
        self.scorer = self.load_scorer(score_options or given_scores, files, threads)

    def load_scorer(self, options: ScoreOptions, files: ModelFiles, threads: int | None) -> Any:
        from raytok.inference.scorer import Scorer

        if options.device == "auto" and holds_real_gpu():  # an error, if torch cannot use it
            options = dataclasses.replace(options, device="cuda")
        return Scorer(self._fitter, options, files, threads)

    def __call__(self, batch: Any) -> pa.Table:
        ids = _to_arrow(batch, self._ids_column, pa.list_(pa.int32()))
        pair_starts = _to_arrow(batch, self._pair_start_column, pa.int32())
        rows = self._read_rows(ids, pair_starts.fill_null(0).to_numpy())
        scored = self.scorer.submit(rows)()
        added = {self._score_column: pa.array(scored.values, mask=rows.lengths == 0)}
        if self._traced:
            facts = {"tokens": scored.tokens, "padding": scored.padding}
            added |= trace("score", len(rows), scored.started, **facts, **self.scorer.description)
        if isinstance(batch, pa.Table):
            return extend(batch, added, self._dropped)
        # Ray would turn these two back into tensors and floats.
        tokens = {self._ids_column: ids, self._pair_start_column: pair_starts}
        kept = {name: column for name, column in tokens.items() if name not in self._dropped}
        return extend(batch, kept | added, [*self._dropped, *tokens])

    def _read_rows(self, ids: pa.Array, pair_starts: NDArray[np.int32]) -> TokenPairs:
        lengths, flat = pc.list_value_length(ids).fill_null(0).to_numpy(), ids.flatten()
        first, second = self._fitter.template.text_lengths(lengths, pair_starts)
        wrong = (lengths > 0) & ((first < 0) | (second < 0))
        if wrong.any() or flat.null_count:
            row = f", row {wrong.argmax()}" if wrong.any() else ""
            raise InputError(f"column {self._ids_column!r}{row}: not a pair that raytok encoded")
        return TokenPairs(flat.to_numpy(), np.cumsum(lengths) - lengths, lengths, pair_starts)


def _to_arrow(batch: Any, name: str, kind: pa.DataType) -> pa.Array:
    column = read_column(batch, name)
    try:
        if not isinstance(column, pa.ChunkedArray):
            values = list(column) if column.ndim > 1 else column
            return pa.array(values, from_pandas=True).cast(kind)
        return column.cast(kind).combine_chunks()
    except pa.ArrowException as error:
        raise InputTypeError(f"column {name!r} is not {kind}: {error}") from None
