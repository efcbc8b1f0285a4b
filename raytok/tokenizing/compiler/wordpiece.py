"""The tables of a WordPiece model."""

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler.model_spec import WordPiece
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.vocabulary import Vocabulary, build_vocabulary

ROOT, NOWHERE = -1, -2


def build_wordpiece(
    model: WordPiece, spellings: dict[AddedToken, str], hidden: set[int]
) -> tuple[Vocabulary, Part]:
    vocabulary = build_vocabulary(model.pieces, model.ids, spellings, hidden)
    settings = {
        "model": tables.WORDPIECE,
        "unk_id": model.unk_id,
        "longest_word": model.longest_word,
        "continuation": _node_of(model.prefix, vocabulary),
    }
    return vocabulary, Part({}, settings)


def _node_of(prefix: str, vocabulary: Vocabulary) -> int:
    nodes, slot = vocabulary.nodes, ROOT
    for label in map(vocabulary.label, prefix):
        base = 0 if slot == ROOT else int(nodes["base"][slot])
        childless = slot != ROOT and not base
        if label == trie.UNKNOWN or childless or nodes["label"][base + label] != label:
            return NOWHERE
        slot = base + label
    return slot
