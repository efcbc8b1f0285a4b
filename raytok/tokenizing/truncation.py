"""Truncation on the left, for the few models that ask for it. The kernel cuts on the right."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.batch import TokenBatch
from raytok.tokenizing.token_rows import spans

if TYPE_CHECKING:
    from raytok.tokenizing.tokenizer import Tokenizer


def encode_cutting_left(
    tokenizer: "Tokenizer", texts: Any, pairs: Any, max_length: int | None = None, **arguments: Any
) -> TokenBatch:
    """Each text keeps as many ids as it would on the right, but its last ones."""
    cut = tokenizer.encode_batch(texts, pairs, max_length=max_length, **arguments)
    if max_length is None or not cut.truncated.any():
        return cut
    whole = tokenizer.encode_batch(texts, pairs, **arguments)
    ids, rows = cut.ids.copy(), cut.truncated & ~whole.nulls
    kept = cut.template.text_lengths(cut.lengths, cut.pair_starts)
    for lengths, target, source in zip(kept, _text_ends(cut), _text_ends(whole), strict=True):
        sizes = lengths[rows]
        ids[spans(target[rows] - sizes, sizes)] = whole.ids[spans(source[rows] - sizes, sizes)]
    return dataclasses.replace(cut, ids=ids)


def _text_ends(batch: TokenBatch) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    first, _ = batch.template.text_lengths(batch.lengths, batch.pair_starts)
    before, after = len(batch.template.before), len(batch.template.after)
    return batch.offsets[:-1] + before + first, batch.offsets[1:] - after
