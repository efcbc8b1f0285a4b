"""What the stages that run a model share."""

import dataclasses
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.actor import fetch, holds_real_gpu
from raytok.distributed.blocks import extend, read_column, trace
from raytok.distributed.weights import unpack_folder
from raytok.errors import InputError, InputTypeError
from raytok.models.files import ModelFiles
from raytok.options import DeviceOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows


class ModelStage(ABC):
    """`folder` is an ObjectRef of a local model's files, for nodes that lack them."""

    RESULT_ARGUMENT: str  # the argument that names the column which the stage adds

    def __init__(
        self,
        fitter: Fitter,
        options: DeviceOptions,
        *,
        ids_column: str,
        pair_start_column: str | None,
        result_column: str,
        drop_columns: Sequence[str],
        threads: int | None,
        folder: Any,
        traced: bool,
    ) -> None:
        self._fitter, self._ids_column, self._pair_start_column = (
            fitter,
            ids_column,
            pair_start_column,
        )
        self._result_column, self._dropped, self._traced = result_column, drop_columns, traced
        files = fitter.tokenizer.files
        if folder is not None:
            self._folder = tempfile.TemporaryDirectory(prefix="raytok-model-")
            unpack_folder(fetch(folder), Path(self._folder.name))
            path = Path(self._folder.name, "tokenizer.json")
            files = dataclasses.replace(files, tokenizer_path=path)
        self.runner = self.load_runner(options, files, threads)

    def load_runner(self, options: DeviceOptions, files: ModelFiles, threads: int | None) -> Any:
        if options.device == "auto" and holds_real_gpu():  # an error, if torch cannot use it
            options = dataclasses.replace(options, device="cuda")
        return self.runner_class()(self._fitter, options, files, threads)

    @staticmethod
    @abstractmethod
    def runner_class() -> Any:
        """It loads torch."""

    def __call__(self, batch: Any) -> pa.Table:
        tokens = {self._ids_column: _to_arrow(batch, self._ids_column, pa.list_(pa.int32()))}
        if self._pair_start_column:
            tokens[self._pair_start_column] = _to_arrow(batch, self._pair_start_column, pa.int32())
        rows = self._read_rows(*tokens.values())
        results = self.runner.submit(rows)()
        added = {self._result_column: _as_column(results.values, rows.lengths == 0)}
        if self._traced:
            facts = {"tokens": results.tokens, "padding": results.padding}
            added |= trace("score", len(rows), results.started, **facts, **self.runner.description)
        if isinstance(batch, pa.Table):
            return extend(batch, added, self._dropped)
        # Ray would turn the token columns back into tensors and floats.
        kept = {name: column for name, column in tokens.items() if name not in self._dropped}
        return extend(batch, kept | added, [*self._dropped, *tokens])

    def _read_rows(self, ids: pa.Array, starts: pa.Array | None = None) -> TokenRows:
        lengths, flat = pc.list_value_length(ids).fill_null(0).to_numpy(), ids.flatten()
        template = self._fitter.template
        pair_starts = (
            lengths - len(template.after) if starts is None else starts.fill_null(0).to_numpy()
        )
        first, second = template.text_lengths(lengths, pair_starts)
        wrong = (lengths > 0) & ((first < 0) | (second < 0))
        if wrong.any() or flat.null_count:
            row = f", row {wrong.argmax()}" if wrong.any() else ""
            kind = "text" if starts is None else "pair"
            raise InputError(f"column {self._ids_column!r}{row}: not a {kind} that raytok encoded")
        return TokenRows(flat.to_numpy(), np.cumsum(lengths) - lengths, lengths, pair_starts)


def _as_column(values: np.ndarray, nulls: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values, mask=nulls)
    mask = pa.array(nulls) if nulls.any() else None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1], mask=mask)


def _to_arrow(batch: Any, name: str, kind: pa.DataType) -> pa.Array:
    column = read_column(batch, name)
    try:
        if not isinstance(column, pa.ChunkedArray):
            values = list(column) if column.ndim > 1 else column
            return pa.array(values, from_pandas=True).cast(kind)
        return column.cast(kind).combine_chunks()
    except pa.ArrowException as error:
        raise InputTypeError(f"column {name!r} is not {kind}: {error}") from None
