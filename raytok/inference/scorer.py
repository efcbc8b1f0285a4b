"""Tokenized pairs to scores, for Reranker and ScoreStage."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from raytok.inference.activations import make_activation
from raytok.inference.runner import Progress, Results, Runner
from raytok.inference.score_rule import read_score_rule
from raytok.models.files import ModelFiles
from raytok.options import ScoreOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows


class Scorer(Runner):
    """With `all_labels`, a model of several labels gives a value for each, unless one is chosen."""

    def __init__(
        self,
        fitter: Fitter,
        options: ScoreOptions,
        files: ModelFiles | None = None,
        threads: int | None = None,
        all_labels: bool = False,
    ) -> None:
        self.rule = read_score_rule(files or fitter.tokenizer.files, options, all_labels)
        self.activation = make_activation(self.rule.activation, options.trust_remote_code)
        super().__init__(fitter, options, files, threads)

    def submit(
        self,
        rows: TokenRows,
        fitter: Fitter | None = None,
        progress: Progress | None = None,
        activation: Any = None,
    ) -> Callable[[], Results]:
        """As `run`, but a row may be empty, and takes the score of its best window."""
        fitter, activation = fitter or self._fitter, activation or self.activation
        present, label = np.flatnonzero(rows.lengths), self.rule.label
        shape = (len(rows), len(self.rule.labels)) if label is None else len(rows)
        scores = np.full(shape, np.nan, np.float32)
        if not len(present):
            return lambda: Results(scores, 0, 0, time.time())
        windows, firsts = fitter.cut(rows[present])
        self.check(windows, np.repeat(present, np.diff(firsts, append=len(windows))))
        fetch = self.run(windows, fitter, progress)

        def results() -> Results:
            logits = fetch()
            with torch.inference_mode():
                values = activation(torch.from_numpy(logits.values)).numpy()
            chosen = values if label is None else values[:, label]
            scores[present] = np.maximum.reduceat(chosen, firsts)
            return dataclasses.replace(logits, values=scores)

        return results
