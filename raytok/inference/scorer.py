"""Tokenized pairs to scores: the one forward pass behind Reranker and ScoreStage."""

import dataclasses
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.errors import InputError, ModelError
from raytok.inference.activations import make_activation
from raytok.inference.backends import open_backend
from raytok.inference.batch import Batch
from raytok.inference.model import Loader
from raytok.inference.score_rule import label_names, read_score_rule
from raytok.models.files import ModelFiles
from raytok.options import ScoreOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.pairs import TokenPairs, fill_budget

# After this many batches that fit, a budget that was halved doubles again: what took the memory
# may have been another process.
BATCHES_TO_RECOVER = 200
# A query's start is shared only within a batch, so a batch should hold many of its candidates.
LEAST_SHARING_BUDGET = 4096


@dataclass
class Scored:
    scores: NDArray[np.float32]  # NaN for a row without ids
    tokens: int  # that the model read
    padding: int
    started: float  # when the device got the first batch, by time.time()


class Scorer:
    def __init__(
        self,
        fitter: Fitter,
        options: ScoreOptions,
        files: ModelFiles | None = None,
        threads: int | None = None,
    ) -> None:
        """`files` says where the weights are, if not where the tokenizer came from."""
        self._fitter, self._options, self._files = fitter, options, files or fitter.tokenizer.files
        self._threads = threads
        self._rule = read_score_rule(self._files, options)
        self._activation = make_activation(self._rule.activation, options.trust_remote_code)
        self._labels = len(label_names(self._files.saved))
        self.backend = open_backend(options.device, options.dtype)
        self.device, self.dtype = self.backend.device, self.backend.dtype
        self.model = Loader(fitter, self._files, self.backend, options.trust_remote_code).load()
        self.path, self.path_reason = self.model.path, self.model.reason
        least = LEAST_SHARING_BUDGET if self.model.shares_prefixes else 1
        self._full_budget = options.token_budget or max(self.backend.token_budget, least)
        self.token_budget, self._batches_that_fit = self._full_budget, 0
        self._launching, self._loading = threading.Lock(), threading.Lock()
        self._float32: Scorer | None = None

    @property
    def description(self) -> dict[str, str]:
        return {
            "device": str(self.device),
            "dtype": self.dtype,
            "path": self.path,
            "path_reason": self.path_reason,
        }

    def submit(self, rows: TokenPairs) -> Callable[[], Scored]:
        """Queue the rows' work on the device, and return a function that waits for the scores.

        The device is not synchronized before then, so the next call's work can queue behind.
        """
        present = np.flatnonzero(rows.lengths)
        windows, firsts = self._fitter.cut(rows[present])
        self._check(windows, present, firsts)
        order = self._order(windows)
        with self._launching, self.backend.running():
            if self._threads:  # it holds for the calling thread, and Ray calls from several
                torch.set_num_threads(self._threads)
            started = time.time()
            logits, padding = self._launch(windows[order])
            # An activation may hide an overflow, so the logits come back too.
            fetch = self.backend.download(torch.stack([self._activation(logits), logits]))

        def result() -> Scored:
            values, raw = fetch()
            best = np.empty(len(windows), np.float32)
            best[order] = values[:, self._rule.label]
            failed = order[~np.isfinite(raw).all(axis=1)]
            if len(failed):
                best[failed] = self._in_float32().submit(windows[failed])().scores
            scores = np.full(len(rows), np.nan, np.float32)
            scores[present] = np.maximum.reduceat(best, firsts)
            return Scored(scores, int(windows.lengths.sum()), padding, started)

        return result

    def _in_float32(self) -> "Scorer":
        """Loaded only if half precision overflows."""
        if self.dtype == "float32":
            raise ModelError(f"{self._files.name} gives a score that is not finite, even in fp32")
        with self._loading:
            if self._float32 is None:
                options = dataclasses.replace(
                    self._options, dtype="float32", device=str(self.device)
                )
                self._float32 = Scorer(self._fitter, options, self._files, self._threads)
            return self._float32

    def _check(
        self, windows: TokenPairs, present: NDArray[np.intp], firsts: NDArray[np.int64]
    ) -> None:
        """On a GPU, an id or position out of range would end the process."""
        limit = self._files.saved.positions
        if limit and windows.lengths.max(initial=0) > limit:
            row = present[np.searchsorted(firsts, windows.lengths.argmax(), "right") - 1]
            raise InputError(
                f"row {row} has {windows.lengths.max()} ids, but the model takes {limit}: "
                "tokenize and score with the same max_length and windows"
            )
        size = self.model.vocabulary_size
        if len(windows.ids) and not 0 <= windows.ids.min() <= windows.ids.max() < size:
            raise InputError(f"an id lies outside the model's vocabulary of {size}")

    def _order(self, rows: TokenPairs) -> NDArray[np.intp]:
        """The order in which the rows are batched."""
        if self.path == "stock":  # rows of like lengths need little padding
            return np.argsort(-rows.lengths, kind="stable")
        return rows.by_query() if self.model.shares_prefixes else np.arange(len(rows))

    def _launch(self, rows: TokenPairs) -> tuple[torch.Tensor, int]:
        """Return the rows' logits, still on the device, and the padding that they took."""
        logits = [torch.empty((0, self._labels), device=self.device)]
        template = self._fitter.template if self.model.takes_types else None
        padded, padding, done = self.path == "stock", 0, 0
        while done < len(rows):
            rest, budget = rows[done:], self.token_budget
            for run in fill_budget(rest.lengths, budget, padded):
                batch = Batch.of(rest[run], template)
                if (computed := self._try_batch(batch)) is not None:
                    logits.append(computed)
                    done += len(batch)
                    padding += padded * int((batch.lengths[0] - batch.lengths).sum())
                if computed is None or self.token_budget != budget:
                    break
        return torch.cat(logits), padding

    def _try_batch(self, batch: Batch) -> torch.Tensor | None:
        """Without enough memory, lower the budget and return None."""
        try:
            logits = self.model.logits(batch)
        except RuntimeError as error:
            if len(batch) == 1 or not self.backend.lacks_memory(error):
                raise
            self.token_budget = min(self.token_budget, len(batch.ids)) // 2
            self._batches_that_fit = 0
            return None
        self._batches_that_fit += 1
        if self._batches_that_fit % BATCHES_TO_RECOVER == 0:
            self.token_budget = min(2 * self.token_budget, self._full_budget)
        return logits
