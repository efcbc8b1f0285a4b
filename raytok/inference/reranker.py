"""Reranking in this process, without Ray."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.checks import whole_number
from raytok.errors import InputError, InputTypeError
from raytok.inference.score_rule import read_score_rule
from raytok.options import DEFAULT_MODEL, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.columns import as_texts
from raytok.tokenizing.fitting import Fitter, Model
from raytok.tokenizing.pairs import TokenPairs

# Pairs tokenized at a time. The first part is small, so that the device starts at once.
FIRST_PART, PART = 256, 4096


class Reranker:
    """Scores (query, document) pairs with a cross-encoder."""

    def __init__(
        self, model: Model = DEFAULT_MODEL, revision: str | None = None, **options: Any
    ) -> None:
        token_options, score_options = split_options(options, TokenOptions, ScoreOptions)
        self._fitter = Fitter(model, revision, token_options)
        self.tokenizer = self._fitter.tokenizer
        read_score_rule(self.tokenizer.files, score_options)  # refuses a model before torch loads

        from raytok.inference.scorer import Scorer

        self.scorer = Scorer(self._fitter, score_options)

    def __repr__(self) -> str:
        scorer = self.scorer
        return (
            f"Reranker({self.tokenizer.files.name!r}: {scorer.device}, {scorer.dtype}, "
            f"{scorer.path} pass since {scorer.path_reason})"
        )

    def predict(self, pairs: Iterable[Any]) -> NDArray[np.float32]:
        """Return a score for each (query, document), in order; NaN where either is None."""
        pairs = pairs.to_numpy().tolist() if hasattr(pairs, "to_numpy") else list(pairs)
        for row, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise InputTypeError(f"pairs, row {row}: {pair!r:.60} is not (query, document)")
        return self._score([pair[0] for pair in pairs], [pair[1] for pair in pairs])

    def rank(
        self, query: str, documents: Any, top_k: int | None = None, return_documents: bool = False
    ) -> list[dict[str, Any]]:
        """Return {"corpus_id", "score"} for each document, best first; ties keep their order.

        A null document comes last, with the score None.
        """
        if not isinstance(query, str):
            raise InputTypeError(f"query is {query!r:.60}, not str")
        if isinstance(documents, str):
            raise InputTypeError("documents is one str; it must be a column of text")
        if top_k is not None:
            whole_number("top_k", top_k, 1)
        values = as_texts(documents, "documents").values
        scores = self._score([query] * len(values), values)
        results = []
        for row in np.argsort(-scores, kind="stable")[:top_k].tolist():
            results.append(
                {"corpus_id": row, "score": None if np.isnan(scores[row]) else float(scores[row])}
            )
            if return_documents:
                results[-1]["text"] = (
                    values[row] if isinstance(values, tuple) else values[row].as_py()
                )
        return results

    def _score(self, queries: Any, documents: Any) -> NDArray[np.float32]:
        """Each part is tokenized and queued while the device still works on the one before."""
        bounds = [0, *range(FIRST_PART, len(queries), PART), len(queries)]
        scores, waiting = [], []
        for start, stop in itertools.pairwise(bounds):
            waiting.append(self.scorer.submit(self._encode_part(queries, documents, start, stop)))
            if len(waiting) > 1:
                scores.append(waiting.pop(0)().scores)
        return np.concatenate([*scores, waiting[0]().scores])

    def _encode_part(self, queries: Any, documents: Any, start: int, stop: int) -> TokenPairs:
        try:
            return self.encode(queries[start:stop], documents[start:stop])
        except InputError:
            if not start:
                raise
            return self.encode(queries[:stop], documents[:stop])  # fails with the caller's row

    def encode(self, queries: Any, documents: Any) -> TokenPairs:
        """The rows that the model gets for two columns of text."""
        batch = self._fitter.encode(queries, documents, names=("query", "document"))
        return TokenPairs.from_batch(batch)
