"""Tokenized pairs to scores: the one forward pass behind Reranker and ScoreStage."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from raytok.errors import InputError, ModelError
from raytok.inference.head import read_head
from raytok.inference.network import choose_device, load_network, make_activation, to_host
from raytok.inference.packed import can_pack, packed_logits
from raytok.inference.stock import stock_logits
from raytok.models.files import ModelFiles
from raytok.options import ScoreOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.pairs import TokenPairs, fill_budget

TOKEN_BUDGETS = {"cpu": 1024, "cuda": 65536}
# How far a packed logit may lie from the stock one: this, times its size if that is above 1.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
PROBES = (
    ["how long does bread rise", "Wo steht der Turm?", "a", "which token pads"],
    [
        "Bread dough rises for about two hours in a warm room.",
        "塔在河边。",
        "",
        "The token <pad> does.",
    ],
)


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
        self._head = read_head(self._files, options)
        self._activation = make_activation(self._head.activation)
        self.device = choose_device(options.device)
        default = "float16" if self.device.type == "cuda" else "float32"
        self.dtype = default if options.dtype == "auto" else options.dtype
        self.network = load_network(self._files, self.device, self.dtype, options.trust_remote_code)
        self.token_budget = options.token_budget or TOKEN_BUDGETS[self.device.type]
        self._lock = threading.Lock()
        self.path, self.path_reason = self._choose_path()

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
        order = np.arange(len(windows))
        if self.path == "stock":
            order = np.argsort(-windows.lengths, kind="stable")
        with self._lock, torch.inference_mode():
            if self._threads:  # it holds for the calling thread, and Ray calls from several
                torch.set_num_threads(self._threads)
            started = time.time()
            logits, padding = self._launch(windows[order])
            # An activation may hide an overflow, so the logits come back too.
            fetch = to_host(torch.stack([self._activation(logits), logits]))

        def result() -> Scored:
            values, raw = fetch()
            best = np.empty(len(windows), np.float32)
            best[order] = values[:, self._head.label]
            failed = order[~np.isfinite(raw).all(axis=1)]
            if len(failed):
                best[failed] = self._in_fp32.submit(windows[failed])().scores
            scores = np.full(len(rows), np.nan, np.float32)
            scores[present] = np.maximum.reduceat(best, firsts)
            return Scored(scores, int(windows.lengths.sum()), padding, started)

        return result

    @functools.cached_property
    def _in_fp32(self) -> "Scorer":
        """Loaded only if half precision overflows."""
        if self.dtype == "float32":
            raise ModelError(f"{self._files.name} gives a score that is not finite, even in fp32")
        options = dataclasses.replace(self._options, dtype="float32")
        return Scorer(self._fitter, options, self._files)

    def _check(
        self, windows: TokenPairs, present: NDArray[np.intp], firsts: NDArray[np.int64]
    ) -> None:
        """On a GPU, an id or position out of range would end the process."""
        limit = self._files.positions
        if limit and windows.lengths.max(initial=0) > limit:
            row = present[np.searchsorted(firsts, windows.lengths.argmax(), "right") - 1]
            raise InputError(
                f"row {row} has {windows.lengths.max()} ids, but the model takes {limit}: "
                "tokenize and score with the same max_length and windows"
            )
        size = self.network.config.vocab_size
        if len(windows.ids) and not 0 <= windows.ids.min() <= windows.ids.max() < size:
            raise InputError(f"an id lies outside the model's vocabulary of {size}")

    def _launch(self, rows: TokenPairs) -> tuple[torch.Tensor, int]:
        """Return the rows' logits, still on the device, and the padding that they took."""
        logits = [torch.empty((0, self.network.config.num_labels), device=self.device)]
        padded, padding, done = self.path == "stock", 0, 0
        while done < len(rows):
            rest = rows[done:]
            for run in fill_budget(rest.lengths, self.token_budget, padded):
                batch = rest[run]
                try:
                    logits.append(self._logits(batch, self.path))
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self.token_budget = min(self.token_budget, int(batch.lengths.sum())) // 2
                    break
                done += len(batch)
                padding += padded * int((batch.lengths[0] - batch.lengths).sum())
        return torch.cat(logits), padding

    def _logits(self, rows: TokenPairs, path: str) -> torch.Tensor:
        types = None
        if self._head.takes_types:
            types = self._fitter.template.type_ids(rows.lengths, rows.pair_starts)
        offsets = np.concatenate([[0], np.cumsum(rows.lengths)], dtype=np.int32)
        forward = packed_logits if path == "packed" else stock_logits
        return forward(self.network, rows.flat_ids().astype(np.int32), types, offsets).float()

    @torch.inference_mode()
    def _choose_path(self) -> tuple[str, str]:
        if not can_pack(self.network):
            return "stock", f"there is no packed pass for {type(self.network).__name__}"
        batch = self._fitter.tokenizer.encode_batch(*PROBES, max_length=self._files.positions)
        probes = TokenPairs.from_batch(batch)
        stock = self._logits(probes, "stock")
        try:
            packed = self._logits(probes, "packed")
        except Exception as error:  # FlashAttention refuses fp32 and older GPUs in many ways
            return "stock", f"the packed pass failed: {' '.join(str(error).split()):.200}"
        gap = float(((packed - stock).abs() / stock.abs().clamp(min=1)).max())
        if gap <= TOLERANCES[self.dtype]:
            return "packed", f"it is within {gap:.0e} of the stock pass"
        return "stock", f"the packed pass is off by {gap:.0e}"
