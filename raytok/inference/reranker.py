"""Reranking in this process, without Ray."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.checks import whole_number
from raytok.errors import InputError, InputTypeError
from raytok.inference.local import LocalModel, take_arguments
from raytok.inference.score_rule import choose_label, read_score_rule
from raytok.options import DEFAULT_MODEL, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.columns import as_texts
from raytok.tokenizing.fitting import Fitter, Model
from raytok.tokenizing.token_rows import TokenRows


class Reranker(LocalModel):
    """Scores (query, document) pairs with a cross-encoder. It takes CrossEncoder's arguments."""

    def __init__(
        self,
        model: Model = DEFAULT_MODEL,
        revision: str | None = None,
        *,
        activation_fn: Any = None,
        **options: Any,
    ) -> None:
        found, options = take_arguments(model, revision, options)
        token_options, score_options = split_options(options, TokenOptions, ScoreOptions)
        if activation_fn is not None and score_options.activation != "model":
            raise InputError("activation and activation_fn each choose it: give one of them")
        super().__init__(found, token_options)
        all_labels = token_options.windows == 1  # the best window is the best for one label
        read_score_rule(self.tokenizer.files, score_options, all_labels)  # before torch loads

        from raytok.inference.scorer import Scorer

        self.scorer = self._runner = Scorer(self._fitter, score_options, all_labels=all_labels)
        self.activation_fn = self.scorer.activation if activation_fn is None else activation_fn
        self.num_labels = len(self.scorer.rule.labels)

    def predict(
        self,
        pairs: Any = None,
        *,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        **arguments: Any,
    ) -> Any:
        """Return a score for each (query, document), in order; NaN where either is None.

        One bare pair gives one score. Further arguments are those of `score`.
        """
        for name in {"inputs", "sentences"}.intersection(arguments):  # CrossEncoder's names
            pairs = arguments.pop(name)
        pairs = pairs.to_numpy().tolist() if hasattr(pairs, "to_numpy") else list(pairs)
        if single := len(pairs) == 2 and all(isinstance(text, str) for text in pairs):
            pairs = [pairs]
        for row, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise InputTypeError(f"pairs, row {row}: {pair!r:.60} is not (query, document)")
        scores = self.score([pair[0] for pair in pairs], [pair[1] for pair in pairs], **arguments)
        return self._convert(scores, single, convert_to_numpy, convert_to_tensor)

    def rank(
        self,
        query: str,
        documents: Any,
        top_k: int | None = None,
        return_documents: bool = False,
        **arguments: Any,
    ) -> list[dict[str, Any]]:
        """Return {"corpus_id", "score"} for each document, best first; ties keep their order.

        A null document comes last, with the score None. Further arguments are those of `score`.
        """
        if not isinstance(query, str):
            raise InputTypeError(f"query is {query!r:.60}, not str")
        if isinstance(documents, str):
            raise InputTypeError("documents is one str; it must be a column of text")
        if top_k is not None:
            whole_number("top_k", top_k, 1)
        rule = self.scorer.rule
        choose_label(self.tokenizer.files.name, rule.labels, rule.label)  # one must be chosen
        values = as_texts(documents, "documents").values
        scores = self.score([query] * len(values), values, **arguments)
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

    def score(
        self,
        queries: Any,
        documents: Any,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Any = None,
        apply_softmax: bool = False,
        device: Any = None,
        pool: Any = None,
    ) -> NDArray[np.float32]:
        """The scores of two columns of text, of one length."""
        self._check_call(batch_size, device, pool)
        fitter = self._fitter_for(prompt, prompt_name)
        activation = self.activation_fn if activation_fn is None else activation_fn
        if apply_softmax and self.num_labels > 1:
            activation = functools.partial(_softmax_after, activation)
        return self._run(
            len(queries),
            lambda part: self.encode(queries[part], documents[part], fitter),
            functools.partial(self.scorer.submit, fitter=fitter, activation=activation),
            show_progress_bar,
        )

    def encode(self, queries: Any, documents: Any, fitter: Fitter | None = None) -> TokenRows:
        """The rows that the model gets for two columns of text."""
        batch = (fitter or self._fitter).encode(queries, documents, names=("query", "document"))
        return TokenRows.from_batch(batch)


def _softmax_after(activation: Any, logits: Any) -> Any:
    return activation(logits).softmax(1)
