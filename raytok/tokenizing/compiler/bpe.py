"""The tables of a BPE model over bytes."""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import merges, tables, trie
from raytok.errors import UnsupportedTokenizerError
from raytok.tokenizing.compiler.model_spec import Bpe
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.vocabulary import Vocabulary, build_vocabulary

# A piece spells a byte as itself if that is a visible character, else as one from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _VISIBLE]
BYTE_CHARS = [chr(b if b in _VISIBLE else 0x100 + _OTHERS.index(b)) for b in range(256)]
NEVER_IN_UTF8 = [0xC0, 0xC1, *range(0xF5, 0x100)]
FULLEST = 0.8  # of the merges' slots


def build_bpe(
    model: Bpe, spellings: dict[AddedToken, str], hidden: set[int]
) -> tuple[Vocabulary, Part]:
    if model.ids.max(initial=0) >= merges.NO_PIECE or len(model.merges) >= merges.NO_RANK:
        raise UnsupportedTokenizerError("model: BPE with over two million ids, or twice the merges")
    whole = len(model.pieces) if model.ignore_merges else 0  # the pieces that the trie needs
    vocabulary = build_vocabulary(model.pieces[:whole], model.ids[:whole], spellings, hidden)

    lefts, rights, merged = model.ids[model.merges].T
    keys = lefts.astype(np.int64) << merges.ID_BITS | rights
    from_the_end = np.unique(keys[::-1], return_index=True)[1]  # of equal merges the last counts
    ranks = (len(keys) - 1 - from_the_end).astype(np.int32)
    ranks = ranks[~np.isin(merged[ranks], list(hidden))]
    lefts, rights = lefts[ranks], rights[ranks]
    bits = max(int(len(ranks) / FULLEST).bit_length(), merges.BUCKET_BITS + 1)
    while not (built := merges.build_merges(lefts, rights, ranks, bits)):
        bits += 1

    byte_ids = _byte_ids(model, hidden)
    byte_of = np.full(model.ids.max(initial=0) + 1, -1)
    byte_of[byte_ids[byte_ids != trie.NO_ID]] = np.flatnonzero(byte_ids != trie.NO_ID)
    of_bytes = (byte_of[lefts] >= 0) & (byte_of[rights] >= 0)
    byte_ranks = np.full((256, 256), merges.NO_RANK, np.int32)
    byte_ranks[byte_of[rights[of_bytes]], byte_of[lefts[of_bytes]]] = ranks[of_bytes]

    arrays: dict[str, NDArray] = {
        "merge_slots": built[0],
        "merge_pilots": built[1],
        "merged": np.ascontiguousarray(merged),
        "byte_ids": byte_ids,
        "byte_ranks": byte_ranks,
    }
    if model.ignore_merges:
        arrays["byte_labels"] = np.array([vocabulary.label(c) for c in BYTE_CHARS], np.int32)
    settings = {
        "model": tables.BPE,
        "merge_bits": bits,
        "merge_count": len(merged),
        "ignore_merges": model.ignore_merges,
    }
    return vocabulary, Part(arrays, settings)


def _byte_ids(model: Bpe, hidden: set[int]) -> NDArray[np.int32]:
    ids = {piece: int(model.ids[i]) for i, piece in enumerate(model.pieces) if len(piece) == 1}
    missing = [byte for byte, char in enumerate(BYTE_CHARS) if char not in ids]
    if model.spells_unknown and set(missing).difference(NEVER_IN_UTF8):
        raise UnsupportedTokenizerError("model.vocab: BPE that needs its unknown token for a byte")
    shown = {piece: id for piece, id in ids.items() if id not in hidden}
    return np.array([shown.get(char, trie.NO_ID) for char in BYTE_CHARS], np.int32)


def piece_bytes(model: Bpe) -> list[bytes]:
    """The bytes that each piece spells. One that no text can reach gets arbitrary ones."""
    to_latin = str.maketrans(dict(zip(BYTE_CHARS, map(chr, range(256)), strict=True)))
    return [piece.translate(to_latin).encode("latin-1", "replace") for piece in model.pieces]
