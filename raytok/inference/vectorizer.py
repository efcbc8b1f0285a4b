"""Tokenized texts to vectors, for Embedder and EmbedStage."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from raytok.inference.runner import Progress, Results, Runner
from raytok.inference.score_rule import check_embedder
from raytok.models.files import ModelFiles
from raytok.options import EmbedOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows


class Vectorizer(Runner):
    def __init__(
        self,
        fitter: Fitter,
        options: EmbedOptions,
        files: ModelFiles | None = None,
        threads: int | None = None,
    ) -> None:
        self.size = check_embedder(files or fitter.tokenizer.files, options)
        self._normalizes = options.normalize
        super().__init__(fitter, options, files, threads)

    def submit(
        self, rows: TokenRows, fitter: Fitter | None = None, progress: Progress | None = None
    ) -> Callable[[], Results]:
        """As `run`, but a row may be empty."""
        present = np.flatnonzero(rows.lengths)
        vectors = np.full((len(rows), self.size), np.nan, np.float32)
        if not len(present):
            return lambda: Results(vectors, 0, 0, time.time())
        self.check(rows[present], present)
        fetch = self.run(rows[present], fitter or self._fitter, progress)

        def results() -> Results:
            whole = fetch()
            kept = whole.values[:, : self.size]
            vectors[present] = normalized(kept) if self._normalizes else kept
            return dataclasses.replace(whole, values=vectors)

        return results


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
