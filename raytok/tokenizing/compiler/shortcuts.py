"""Decides which of the kernel's shortcuts are exact for a pipeline, and builds their tables.

Windows (kernels/text.pxd) and the fast path (kernels/words.pxd) both need a text to equal the sum
of its words. Where a guard here fails, the kernel runs its general path, with the same ids.
"""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.spec import Spec, Unigram
from raytok.tokenizing.compiler.special_tokens import AddedToken

POINTS = np.arange(tables.GLYPHS + 1)
UTF8_LENGTHS = 1 + (POINTS >= 0x80) + (POINTS >= 0x800) + (POINTS >= 0x10000)


def words_stand_alone(spec: Spec, chars: Characters, spellings: dict[AddedToken, str]) -> bool:
    """Whether any run of spaces and line feeds ends a word, and does nothing else."""
    split, table = spec.pre_tokenizer, chars.table
    whitespace = set(unicode.members("whitespace").tolist())
    collapses = [mapping for kind, mapping in chars.steps if kind == tables.COLLAPSE_SPACES]
    contents = [chars.mappings[at + 1 : at + 1 + chars.mappings[at]] for at in collapses]
    rewrites = [k for k, _ in chars.steps if k not in (tables.STRIP_LEFT, tables.STRIP_RIGHT)]
    if split.whitespace:
        separators, collapsing = whitespace, all(content == [32] for content in contents)
    else:
        separators = {32}
        collapsing = (
            split.marker_splits
            and split.prepend == tables.ALWAYS
            and contents in ([[32]], [[ord(split.marker)]])
        )
    keyed = np.flatnonzero(table["kind"] == unicode.GRAPHEME_KIND["prepend"]).tolist()
    return (
        collapsing
        and tables.COLLAPSE_SPACES not in rewrites[:-1]
        and split.prepend != tables.FIRST
        and not (split.marker and ord(split.marker) in whitespace)
        and table["mapping"][32] == 0
        and all(len(m := chars.mapped(p)) == 1 and m[0] in separators for p in (10, 13))
        and all(whitespace.issuperset(chars.mapped(point)) for point in whitespace)
        # A cluster may hold a separator, so no key may begin where such a cluster can.
        and not (chars.has_step(tables.MAP_CLUSTERS) and table["mapping"][keyed].any())
        and {ord(key[0]) for key in chars.clusters}.isdisjoint([*keyed, 10, 13, 32])
        and all(whitespace.isdisjoint(map(ord, spelling)) for spelling in spellings.values())
    )


def build_shortcuts(
    spec: Spec, chars: Characters, spellings: dict[AddedToken, str], closers: NDArray[np.uint8]
) -> tuple[dict[str, NDArray], dict[str, int]]:
    """Return the arrays `glyphs` and `edges`, and the settings that turn the shortcuts on."""
    if not words_stand_alone(spec, chars, spellings):
        return {}, {}
    split, table = spec.pre_tokenizer, chars.table
    flags, raw = table["flags"], table[: len(POINTS)]

    def among(texts: list[str]) -> NDArray[np.bool_]:
        found = np.zeros(len(table), bool)
        found[unicode.code_points("".join(texts))] = True
        return found

    # Properties of normalized characters.
    spaces = flags & tables.WHITESPACE != 0
    watched = among([text[0] for token, text in spellings.items() if token.normalized])
    in_token = among(list(spellings.values()))
    hard = among([split.marker])
    if not split.whitespace:
        hard |= spaces & ~among([" "])
    if chars.has_step(tables.ORDER_MARKS):
        hard |= table["kind"] != 0

    # Carried back to the raw characters that give them.
    mappings = np.array([*chars.mappings, 0])
    starts = raw["mapping"].astype(np.int64) + 1
    counts = np.where(raw["mapping"], mappings[starts - 1], 1)
    target = np.where(raw["mapping"] * counts, mappings[starts], POINTS)

    def gives(found: NDArray[np.bool_]) -> NDArray[np.bool_]:
        so_far = np.concatenate([[0], np.cumsum(found[mappings])])
        return np.where(raw["mapping"], so_far[starts + counts] > so_far[starts], found[POINTS])

    is_hard = gives(hard) | (POINTS >> 11 == 0x1B) | (POINTS == tables.GLYPHS)
    first_raw = among([text[0] for token, text in spellings.items() if not token.normalized])
    is_watched = gives(watched) | first_raw[POINTS]
    solid = (counts == 1) & ~is_hard & ~spaces[target] & (target != tables.STARTER)
    spaced = raw["flags"] & tables.SPACED != 0
    alone = (flags[target] & tables.ALONE != 0) | spaced
    labels = table["label"][target].astype(np.int64)
    direct = solid & ~is_watched & ~alone & (labels <= tables.LABEL_MASK)
    glyphs = np.where(direct, labels, tables.INDIRECT)
    glyphs |= tables.WATCHED * is_watched | tables.HARD * is_hard

    free = ~spaces[POINTS] & ~is_hard
    if chars.has_step(tables.MAP_CLUSTERS):
        joins = raw["kind"] >= unicode.GRAPHEME_KIND["spacing_mark"]
        glyphs |= _context_bits(chars, joins, among([key[1:] for key in chars.clusters])[POINTS])
        free &= ~joins & (raw["kind"] != unicode.GRAPHEME_KIND["prepend"])
    ends = free & solid
    opens = free
    if not split.whitespace:  # here a space stays in the text, to be seen by what follows it
        ends &= ~spaced
        troubled = spaces | watched | hard
        risky = [k[0] for k, v in chars.clusters.items() if not v or troubled[ord(v[0])]]
        opens = ends & ~is_watched & ~among(risky)[POINTS]
    closes = ends & ~in_token[POINTS] & ~in_token[target]
    fallback = isinstance(spec.model, Unigram) and spec.model.byte_fallback
    if isinstance(spec.model, Unigram) and not fallback:
        closes &= closers[labels] != 0
    else:
        closes &= alone & split.whitespace
    edges = tables.STARTS * opens | tables.ENDS * ends | tables.CLOSES * closes
    arrays = {"glyphs": glyphs.astype(np.uint32), "edges": edges.astype(np.uint8)}
    return arrays, {"windows": True, "fast": not fallback}


def _context_bits(
    chars: Characters, joins: NDArray[np.bool_], composes: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """A mark changes its base's result only in a small cluster, and only if the base is a key
    or the mark is part of one."""
    is_key = chars.table["mapping"][POINTS] != 0
    own_length = 1 << UTF8_LENGTHS - 1 & 7
    lengths_that_fit = (1 << np.minimum(tables.CLUSTER_BYTES - UTF8_LENGTHS, 3)) - 1
    base = own_length * is_key | own_length << 3
    mark = (lengths_that_fit | lengths_that_fit * composes << 3) * joins
    return base << tables.BASE_SHIFT | mark << tables.JOINS_SHIFT
