"""Turns a vocabulary and its added tokens into the trie of kernels/models/trie.pxd."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.errors import UnsupportedTokenizerError
from raytok.tokenizing.compiler.spec import Spec, Unigram, WordPiece
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import code_points

UNK_PENALTY = 10.0  # an unknown character scores this far below the worst piece


@dataclass(frozen=True)
class Vocabulary:
    alphabet: NDArray[np.int64]  # the code point of each label from FIRST_LABEL on
    arrays: dict[str, NDArray]
    settings: dict[str, int]


def build_vocabulary(spec: Spec, spellings: dict[AddedToken, str], hidden: set[int]) -> Vocabulary:
    """`spellings` gives the text that matches each added token; no text matches `hidden` ids."""
    model, pieces = spec.model, len(spec.model.pieces)
    # An added token's key starts with a place for its group's label.
    keys = model.pieces + ["\0" + spelling for spelling in spellings.values()]
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    if lengths.max() > tables.LONGEST_PIECE:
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
    labels[offsets[pieces:-1]] = groups

    ids = np.concatenate([model.ids, np.arange(len(spellings), dtype=np.int32)])
    scores = np.zeros(len(keys), np.int32)
    if isinstance(model, Unigram):
        scores[:pieces] = _fixed_point(model, model.scores) | (lengths[:pieces] - 1) % trie.LANES
    wanted = lengths > 0
    wanted[:pieces] &= ~np.isin(model.ids, list(hidden))
    order = np.flatnonzero(wanted)
    # A text uses one script at a time: keep a script's nodes together, the likeliest first.
    scripts = np.minimum(points[offsets[order + 1] - 1] >> 7, 0x3000 >> 7).astype(np.uint8)
    order = order[np.argsort(scripts, kind="stable")]
    nodes = trie.build_trie(labels, offsets, order, ids, scores, size)

    closers = np.ones(size, np.uint8)
    goes_on = np.ones(len(labels), bool)
    goes_on[offsets[1:][lengths > 0] - 1] = False
    closers[labels[goes_on]] = 0
    tokens = [
        (
            t.id,
            tables.LSTRIP * t.lstrip
            | tables.RSTRIP * t.rstrip
            | tables.SINGLE_WORD * t.single_word,
        )
        for t in spellings
    ]
    result = Vocabulary(
        alphabet,
        {"nodes": nodes, "closers": closers, "tokens": np.array(tokens, np.int32)},
        {
            "unk_id": model.unk_id,
            "raw_tokens": trie.RAW_TOKENS in groups,
            "normalized_tokens": trie.NORMALIZED_TOKENS in groups,
        },
    )
    if isinstance(model, Unigram):
        _finish_unigram(model, result, int(lengths[:pieces].max()))
    else:
        _finish_wordpiece(model, result)
    return result


def _unk_score(model: Unigram) -> float:
    return float(model.scores.min()) - UNK_PENALTY


def _fixed_point(model: Unigram, scores: NDArray[np.float64] | float) -> NDArray[np.int32]:
    span = max(float(model.scores.max()), 0) - _unk_score(model)
    return np.rint(scores * (trie.SCORE_RANGE / trie.LANES / span)).astype(np.int32) * trie.LANES


def _finish_unigram(model: Unigram, result: Vocabulary, longest: int) -> None:
    roots = result.arrays["nodes"][: len(result.arrays["closers"])]
    unknown = roots["id"] == trie.NO_ID
    unknown[trie.BREAK] = False
    roots["id"][unknown] = model.unk_id
    roots["score"][unknown] = _fixed_point(model, _unk_score(model))
    roots["score"][trie.BREAK] = 0
    result.arrays["scores"] = np.concatenate([[_unk_score(model)], model.scores])
    if model.byte_fallback:
        ids = dict(zip(model.pieces, model.ids, strict=True))
        byte_ids = [ids.get(f"<0x{byte:02X}>", trie.NO_ID) for byte in range(256)]
        result.arrays["byte_ids"] = np.array(byte_ids, np.int32)
    result.settings.update(
        model=tables.UNIGRAM, longest_piece=longest, byte_fallback=model.byte_fallback
    )


def _finish_wordpiece(model: WordPiece, result: Vocabulary) -> None:
    nodes, slot = result.arrays["nodes"], -1
    for char in model.prefix:
        labels = np.flatnonzero(result.alphabet == ord(char)) + trie.FIRST_LABEL
        base = 0 if slot < 0 else int(nodes["base"][slot])
        if not len(labels) or (slot >= 0 and not base) or nodes["label"][base + labels] != labels:
            slot = -2
            break
        slot = base + int(labels[0])
    result.settings.update(
        model=tables.WORDPIECE, longest_word=model.longest_word, continuation=slot
    )
