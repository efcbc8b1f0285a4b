"""Fits queries and documents to a model: length limit, caps, and windows over long documents.

With windows, a pair is tokenized as one long row and travels as one; the scorer cuts it.
"""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.errors import InputError
from raytok.options import TokenOptions
from raytok.tokenizing.batch import TokenBatch
from raytok.tokenizing.pairs import TokenPairs, spans
from raytok.tokenizing.tokenizer import Tokenizer

Model = str | os.PathLike[str] | Tokenizer


class Fitter:
    def __init__(self, model: Model, revision: str | None, options: TokenOptions) -> None:
        if not isinstance(model, Tokenizer):
            model = Tokenizer.from_pretrained(
                model, revision, control_tokens=options.control_tokens
            )
        elif model.control_tokens and not options.control_tokens:
            raise InputError("control_tokens=False needs a Tokenizer that was loaded with it")
        self.tokenizer, self.options, self.template = model, options, model.pair_template
        self.max_length = options.max_length or model.max_length
        positions = model.files.positions
        if positions and self.max_length and self.max_length > positions:
            raise InputError(f"max_length is {self.max_length}, but the model takes {positions}")
        self._budget = (self.max_length or 0) - self.template.size
        if options.windows > 1 and self._budget < 2:
            raise InputError("windows need a max_length with room for a query and a document")
        self.encode([], [])  # checks the limits now

    def encode(self, texts: Any, documents: Any, **arguments: Any) -> TokenBatch:
        """Encode pairs; or, if `documents` is None, `texts` alone."""
        options, max_length = self.options, self.max_length
        query_cap, document_cap = options.max_query_tokens, options.max_document_tokens
        if documents is None:
            query_cap = query_cap or document_cap
        elif options.windows > 1:
            max_length = None
            query_cap = min(query_cap or self._budget // 2, self._budget - 1)
            most = options.windows * self._budget
            document_cap = min(document_cap or most, most)
        return self.tokenizer.encode_batch(
            texts,
            documents,
            max_length=max_length,
            max_text_tokens=query_cap,
            max_pair_tokens=document_cap,
            **arguments,
        )

    def truncated(self, batch: TokenBatch) -> NDArray[np.bool_]:
        """Which rows have text that the model will not see."""
        if self.options.windows == 1 or batch.pair_starts is None:
            return batch.truncated
        _, _, needed = self._window_shapes(batch.lengths, batch.pair_starts)
        return batch.truncated | (needed > self.options.windows)

    def cut(self, rows: TokenPairs) -> tuple[TokenPairs, NDArray[np.int64]]:
        """Return the rows' windows, and where each row's windows begin among them."""
        if self.options.windows == 1:
            return rows, np.arange(len(rows))
        widths, steps, needed = self._window_shapes(rows.lengths, rows.pair_starts)
        counts = np.minimum(needed, self.options.windows)
        owners = np.repeat(np.arange(len(rows)), counts)
        whole, after = rows[owners], len(self.template.after)
        skipped = spans(np.zeros_like(counts), counts) * steps[owners]
        kept = np.minimum(widths[owners], whole.lengths - whole.pair_starts - after - skipped)
        # A window is the row's head, a stretch of its document, and its tail.
        starts = [np.zeros_like(kept), whole.pair_starts + skipped, whole.lengths - after]
        sizes = np.stack([whole.pair_starts, kept, np.full_like(kept, after)], axis=1)
        ids = rows.ids[spans((np.stack(starts, 1) + whole.starts[:, None]).ravel(), sizes.ravel())]
        lengths = sizes.sum(axis=1)
        windows = TokenPairs(ids, np.cumsum(lengths) - lengths, lengths, whole.pair_starts)
        return windows, np.cumsum(counts) - counts

    def _window_shapes(
        self, lengths: NDArray[np.integer], pair_starts: NDArray[np.integer]
    ) -> tuple[NDArray[np.integer], NDArray[np.integer], NDArray[np.integer]]:
        """For each row: document tokens in a window, the step, and the windows it needs."""
        query, document = self.template.text_lengths(lengths, pair_starts)
        widths = np.maximum(self._budget - query, 1)
        overlap = self.options.window_overlap
        steps = widths - (widths // 4 if overlap is None else np.minimum(overlap, widths - 1))
        return widths, steps, 1 + -(-np.maximum(document - widths, 0) // steps)
