"""Turns a vocabulary and its added tokens into the trie of kernels/models/trie.pxd."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.errors import UnsupportedTokenizerError
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import code_points


@dataclass(frozen=True)
class Vocabulary:
    alphabet: NDArray[np.int64]  # the code point of each label from FIRST_LABEL on
    nodes: NDArray[np.void]
    closers: NDArray[np.uint8]  # by label: whether no piece goes on after it
    part: Part

    def label(self, char: str) -> int:
        found = np.flatnonzero(self.alphabet == ord(char))
        return trie.FIRST_LABEL + int(found[0]) if len(found) else trie.UNKNOWN


def build_vocabulary(
    pieces: list[str],
    piece_ids: NDArray[np.int32],
    spellings: dict[AddedToken, str],
    hidden: set[int],
    piece_scores: NDArray[np.int32] | int = 0,
) -> Vocabulary:
    """`spellings` gives the text that matches each added token; no text matches `hidden` ids."""
    # An added token's key starts with a place for its group's label.
    keys = pieces + ["\0" + spelling for spelling in spellings.values()]
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    if lengths.max(initial=0) > tables.LONGEST_PIECE:
        raise UnsupportedTokenizerError(f"a token of over {tables.LONGEST_PIECE} characters")
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    points = code_points("".join(keys))
    counts = np.bincount(points)
    alphabet = np.flatnonzero(counts)
    alphabet = alphabet[np.argsort(-counts[alphabet], kind="stable")]
    size = trie.FIRST_LABEL + len(alphabet)
    if size > trie.FREE:
        raise UnsupportedTokenizerError(f"model.vocab: {len(alphabet)} different characters")
    label_of = np.zeros(len(counts), np.int32)
    label_of[alphabet] = np.arange(trie.FIRST_LABEL, size)
    labels = label_of[points]
    groups = [trie.NORMALIZED_TOKENS if t.normalized else trie.RAW_TOKENS for t in spellings]
    labels[offsets[len(pieces) : -1]] = groups

    ids = np.concatenate([piece_ids, np.arange(len(spellings), dtype=np.int32)])
    scores = np.zeros(len(keys), np.int32)
    scores[: len(pieces)] = piece_scores
    wanted = lengths > 0
    wanted[: len(pieces)] &= ~np.isin(piece_ids, list(hidden))
    order = np.flatnonzero(wanted)
    # A text uses one script at a time: keep a script's nodes together, the likeliest first.
    scripts = np.minimum(points[offsets[order + 1] - 1] >> 7, 0x3000 >> 7).astype(np.uint8)
    order = order[np.argsort(scripts, kind="stable")]
    nodes = trie.build_trie(labels, offsets, order, ids, scores, size)

    closers = np.ones(size, np.uint8)
    goes_on = np.ones(len(labels), bool)
    goes_on[offsets[1:][lengths > 0] - 1] = False
    closers[labels[goes_on]] = 0
    tokens = np.array([(token.id, _flags(token)) for token in spellings], np.int32)
    settings: dict[str, int] = {
        "raw_tokens": trie.RAW_TOKENS in groups,
        "normalized_tokens": trie.NORMALIZED_TOKENS in groups,
    }
    return Vocabulary(alphabet, nodes, closers, Part({"nodes": nodes, "tokens": tokens}, settings))


def _flags(token: AddedToken) -> int:
    strips = tables.LSTRIP * token.lstrip | tables.RSTRIP * token.rstrip
    return strips | tables.SINGLE_WORD * token.single_word
