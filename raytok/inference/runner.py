"""Rows of ids to the head's outputs: batches under a token budget, and what to do when memory or
the precision's range runs out."""

import dataclasses
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.errors import InputError, ModelError
from raytok.inference.backends import open_backend
from raytok.inference.batch import Batch
from raytok.inference.model import Loader
from raytok.models.files import ModelFiles
from raytok.options import DeviceOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows, fill_budget

# After this many batches that fit, a budget that was halved doubles again: what took the memory
# may have been another process.
BATCHES_TO_RECOVER = 200
# A query's start is shared only within a batch, so a batch should hold many of its candidates.
LEAST_SHARING_BUDGET = 4096
Progress = Callable[[float], object]  # gets the share of a call's rows that a batch has added


@dataclass
class Results:
    values: NDArray[np.float32]  # for each row its score or its vector; NaN if it has no ids
    tokens: int  # that the model read
    padding: int
    started: float  # when the device got the first batch, by time.time()


class Runner:
    def __init__(
        self,
        fitter: Fitter,
        options: DeviceOptions,
        files: ModelFiles | None = None,
        threads: int | None = None,
    ) -> None:
        """`files` says where the weights are, if not where the tokenizer came from."""
        self._fitter, self._options, self._files = fitter, options, files or fitter.tokenizer.files
        self._threads = threads
        self.backend = open_backend(options.device, options.dtype)
        self.device, self.dtype = self.backend.device, self.backend.dtype
        self.model = Loader(fitter, self._files, self.backend, options.trust_remote_code).load()
        self.path, self.path_reason = self.model.path, self.model.reason
        least = LEAST_SHARING_BUDGET if self.model.shares_prefixes else 1
        self._full_budget = options.token_budget or max(self.backend.token_budget, least)
        self.token_budget, self._batches_that_fit = self._full_budget, 0
        self._launching, self._loading = threading.Lock(), threading.Lock()
        self._float32: Runner | None = None

    @property
    def description(self) -> dict[str, str]:
        return {
            "device": str(self.device),
            "dtype": self.dtype,
            "path": self.path,
            "path_reason": self.path_reason,
        }

    def run(
        self, rows: TokenRows, fitter: Fitter, progress: Progress | None = None
    ) -> Callable[[], Results]:
        """Queue the work on the device, and return a function that waits for the head's outputs.

        The device is not synchronized before then, so the next call's work can queue behind.
        There is at least one row, and none is empty.
        """
        order = self._order(rows)
        with self._launching, self.backend.running():
            if self._threads:  # it holds for the calling thread, and Ray calls from several
                torch.set_num_threads(self._threads)
            started = time.time()
            outputs, padding = self._launch(rows[order], fitter, progress)
            fetch = self.backend.download(outputs)

        def results() -> Results:
            fetched = fetch()
            values = np.empty_like(fetched)
            values[order] = fetched
            failed = np.flatnonzero(~np.isfinite(values).all(axis=1))
            if len(failed):
                values[failed] = self._in_float32().run(rows[failed], fitter)().values
            return Results(values, int(rows.lengths.sum()), padding, started)

        return results

    def check(self, rows: TokenRows, numbers: NDArray[np.integer]) -> None:
        """On a GPU, an id or position out of range would end the process. `numbers` are the
        caller's for the rows."""
        limit, size = self._files.saved.positions, self.model.vocabulary_size
        if limit and rows.lengths.max(initial=0) > limit:
            raise InputError(
                f"row {numbers[rows.lengths.argmax()]} has {rows.lengths.max()} ids, but the "
                f"model takes {limit}: tokenize and score with the same max_length and windows"
            )
        if len(rows.ids) and not 0 <= rows.ids.min() <= rows.ids.max() < size:
            raise InputError(f"an id lies outside the model's vocabulary of {size}")

    def _in_float32(self) -> "Runner":
        """Loaded only if half precision overflows."""
        if self.dtype == "float32":
            raise ModelError(f"{self._files.name} gives a score that is not finite, even in fp32")
        with self._loading:
            if self._float32 is None:
                options = dataclasses.replace(
                    self._options, dtype="float32", device=str(self.device)
                )
                self._float32 = Runner(self._fitter, options, self._files, self._threads)
            return self._float32

    def _order(self, rows: TokenRows) -> NDArray[np.intp]:
        """The order in which the rows are batched."""
        if self.path == "stock":  # rows of like lengths need little padding
            return np.argsort(-rows.lengths, kind="stable")
        return rows.by_query() if self.model.shares_prefixes else np.arange(len(rows))

    def _launch(
        self, rows: TokenRows, fitter: Fitter, progress: Progress | None
    ) -> tuple[torch.Tensor, int]:
        """Return the rows' outputs, still on the device, and the padding that they took."""
        outputs, padded, padding, done = [], self.path == "stock", 0, 0
        while done < len(rows):
            rest, budget = rows[done:], self.token_budget
            for run in fill_budget(rest.lengths, budget, padded):
                batch = Batch.of(rest[run], fitter, self.model.takes_types)
                if (computed := self._try_batch(batch)) is None:
                    break
                outputs.append(computed)
                done += len(batch)
                padding += padded * int((batch.lengths[0] - batch.lengths).sum())
                if progress:
                    progress(len(batch) / len(rows))
                if self.token_budget != budget:
                    break
        return torch.cat(outputs), padding

    def _try_batch(self, batch: Batch) -> torch.Tensor | None:
        """Without enough memory, lower the budget and return None."""
        try:
            outputs = self.model.outputs(batch)
        except RuntimeError as error:
            if len(batch) == 1 or not self.backend.lacks_memory(error):
                raise
            self.token_budget = min(self.token_budget, len(batch.ids)) // 2
            self._batches_that_fit = 0
            return None
        self._batches_that_fit += 1
        if self._batches_that_fit % BATCHES_TO_RECOVER == 0:
            self.token_budget = min(2 * self.token_budget, self._full_budget)
        return outputs
