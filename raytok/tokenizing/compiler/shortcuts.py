"""Decides which shortcuts are exact for a Unigram or WordPiece pipeline, and builds their tables.

Sections (kernels/text/text.pxd) and the fast path (kernels/splitters/words.pxd) both need a text to
equal the sum of its words. Where a guard here fails, the general path runs, with the same ids.
"""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.glyphs import RawCharacters
from raytok.tokenizing.compiler.model_spec import Unigram, WordPiece
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.spec import PreTokenizer
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import among
from raytok.tokenizing.compiler.vocabulary import Vocabulary

LINE_FEED, RETURN, SPACE = 10, 13, 32
ENDINGS = '.,:;?!)"'  # one for each bit of a byte


def build_shortcuts(
    split: PreTokenizer,
    model: Unigram | WordPiece,
    chars: Characters,
    spellings: dict[AddedToken, str],
    vocabulary: Vocabulary,
) -> Part:
    """Return the shortcuts' arrays, and the settings that turn them on."""
    if not words_stand_alone(split, chars, spellings):
        return Part({}, {"sections": False, "fast": False})
    raw = RawCharacters(split, chars, spellings)
    fallback = isinstance(model, Unigram) and model.byte_fallback
    if isinstance(model, Unigram) and not fallback:
        ends_a_piece = vocabulary.closers[raw.labels] != 0
    else:
        ends_a_piece = raw.alone & split.whitespace
    edges = Part({"edges": raw.edges(ends_a_piece)}, {"sections": True, "fast": False})
    if fallback or (split.marker and vocabulary.label(split.marker) > tables.LABEL_MASK):
        return edges
    glyphs = raw.unigram_glyphs() if isinstance(model, Unigram) else raw.wordpiece_glyphs()
    return edges | Part(glyphs | _endings(split, model, raw, vocabulary), {"fast": True})


def _endings(
    split: PreTokenizer, model: Unigram | WordPiece, raw: RawCharacters, vocabulary: Vocabulary
) -> dict[str, NDArray]:
    """The marks that give one id at a word's end, and leave the ids before them as they are."""
    endings = np.zeros((256, 2), np.int32)
    before = np.zeros(0x800, np.uint8)  # by code point, for those of one or two bytes
    pieces = "\0".join(model.pieces)
    for bit, mark in enumerate(ENDINGS):
        point = ord(mark)
        id = vocabulary.nodes["id"][raw.labels[point]]
        usable = raw.ends[point] and raw.firsts[point] == point and not raw.in_token[point]
        if not usable or id in (trie.NO_ID, model.unk_id):
            continue
        if isinstance(model, WordPiece) and not model.longest_word:
            continue
        if raw.alone[point] and not split.marker:
            unaffected = raw.ends
        elif isinstance(model, Unigram) and not raw.alone[point]:
            in_one_piece = among(part[-1:] for part in pieces.split(mark)[:-1])
            in_one_piece[point] |= mark * 2 in pieces
            unaffected = raw.ends & ~raw.alone & ~in_one_piece[raw.firsts]
        else:
            continue
        endings[point] = id, 1 << bit
        before[unaffected[: len(before)]] |= 1 << bit
    by_bytes = np.zeros((256, 256), np.uint8)  # the last byte before the mark, then the one before
    by_bytes[:0x80] = before[:0x80, None]
    by_bytes[0x80:0xC0, 0xC2:0xE0] = before[0x80:].reshape(-1, 64).T
    return {"endings": endings, "before_endings": by_bytes}


def words_stand_alone(
    split: PreTokenizer, chars: Characters, spellings: dict[AddedToken, str]
) -> bool:
    """Whether any run of spaces and line feeds ends a word, and does nothing else."""
    whitespace = set(unicode.members("whitespace").tolist())
    separators = whitespace if split.whitespace else {SPACE}
    line_ends = [chars.mapped(LINE_FEED), chars.mapped(RETURN)]
    return (
        _runs_of_spaces_count_once(split, chars)
        and _clusters_leave_separators_alone(chars)
        and split.prepend != tables.FIRST
        and not (split.marker and ord(split.marker) in whitespace)
        and chars.records["mapping"][SPACE] == 0
        and all(len(points) == 1 and points[0] in separators for points in line_ends)
        and all(whitespace.issuperset(chars.mapped(point)) for point in whitespace)
        and all(whitespace.isdisjoint(map(ord, spelling)) for spelling in spellings.values())
    )


def _runs_of_spaces_count_once(split: PreTokenizer, chars: Characters) -> bool:
    strips = (tables.STRIP_LEFT, tables.STRIP_RIGHT)
    rewrites = [kind for kind, _ in chars.steps if kind not in strips]
    if tables.COLLAPSE_SPACES in rewrites[:-1]:
        return False
    contents = [chars.stored(at) for kind, at in chars.steps if kind == tables.COLLAPSE_SPACES]
    if split.whitespace:
        return all(content == [SPACE] for content in contents)
    marks_each_word = split.marker_splits and split.prepend == tables.ALWAYS
    return marks_each_word and contents in ([[SPACE]], [[ord(split.marker)]])


def _clusters_leave_separators_alone(chars: Characters) -> bool:
    """A grapheme cluster may hold a separator, so no key may begin where such a cluster can."""
    if not chars.has_step(tables.MAP_CLUSTERS):
        return True
    prepends = np.flatnonzero(chars.records["kind"] == unicode.GRAPHEME_KIND["prepend"]).tolist()
    if chars.records["mapping"][prepends].any():
        return False
    return {ord(key[0]) for key in chars.clusters}.isdisjoint([*prepends, LINE_FEED, RETURN, SPACE])
