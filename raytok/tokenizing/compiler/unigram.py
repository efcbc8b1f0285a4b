"""The tables of a Unigram model."""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler.model_spec import Unigram
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.vocabulary import Vocabulary, build_vocabulary

UNK_PENALTY = 10.0  # an unknown character scores this far below the worst piece


def build_unigram(
    model: Unigram, spellings: dict[AddedToken, str], hidden: set[int]
) -> tuple[Vocabulary, Part]:
    unk_score = float(model.scores.min()) - UNK_PENALTY
    span = max(float(model.scores.max()), 0) - unk_score
    scores = np.concatenate([[unk_score], model.scores])
    fixed = np.rint(scores * (trie.SCORE_RANGE / trie.LANES / span)).astype(np.int32) * trie.LANES
    lengths = np.fromiter(map(len, model.pieces), np.int32, len(model.pieces))
    node_scores = fixed[1:] | (lengths - 1) % trie.LANES
    vocabulary = build_vocabulary(model.pieces, model.ids, spellings, hidden, node_scores)

    roots = vocabulary.nodes[: len(vocabulary.closers)]
    unknown = roots["id"] == trie.NO_ID
    unknown[trie.BREAK] = False
    roots["id"][unknown] = model.unk_id
    roots["score"][unknown] = fixed[0]
    roots["score"][trie.BREAK] = 0

    arrays: dict[str, NDArray] = {"scores": scores, "closers": vocabulary.closers}
    if model.byte_fallback:
        ids = dict(zip(model.pieces, model.ids, strict=True))
        byte_ids = [ids.get(f"<0x{byte:02X}>", trie.NO_ID) for byte in range(256)]
        arrays["byte_ids"] = np.array(byte_ids, np.int32)
    settings = {
        "model": tables.UNIGRAM,
        "unk_id": model.unk_id,
        "longest_piece": int(lengths.max()),
        "byte_fallback": model.byte_fallback,
    }
    return vocabulary, Part(arrays, settings)
