"""Decides which shortcuts are exact for a Unigram or WordPiece pipeline, and builds their tables.

Sections (kernels/text/text.pxd) and the fast path (kernels/splitters/words.pxd) both need a text to
equal the sum of its words. Where a guard here fails, the general path runs, with the same ids.
"""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.model_spec import Model, Unigram
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.spec import PreTokenizer
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import Mask, among

LINE_FEED, RETURN, SPACE = 10, 13, 32
POINTS = np.arange(tables.GLYPHS + 1)
UTF8_LENGTHS = 1 + (POINTS >= 0x80) + (POINTS >= 0x800) + (POINTS >= 0x10000)


def build_shortcuts(
    split: PreTokenizer,
    model: Model,
    chars: Characters,
    spellings: dict[AddedToken, str],
    closers: NDArray[np.uint8],
) -> Part:
    """Return the arrays `glyphs` and `edges`, and the settings that turn the shortcuts on."""
    if not words_stand_alone(split, chars, spellings):
        return Part({}, {"sections": False, "fast": False})
    raw = RawCharacters(split, chars, spellings)
    fallback = isinstance(model, Unigram) and model.byte_fallback
    if isinstance(model, Unigram) and not fallback:
        ends_a_piece = closers[raw.labels] != 0
    else:
        ends_a_piece = raw.alone & split.whitespace
    arrays: dict[str, NDArray] = {"glyphs": raw.glyphs(), "edges": raw.edges(ends_a_piece)}
    return Part(arrays, {"sections": True, "fast": not fallback})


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


class RawCharacters:
    """What becomes of each raw character in POINTS. A public array has one value for each."""

    def __init__(
        self, split: PreTokenizer, chars: Characters, spellings: dict[AddedToken, str]
    ) -> None:
        self._split, self._chars = split, chars
        self._records = chars.records[: len(POINTS)]
        self._mappings = np.array([*chars.mappings, 0])
        self._mapped = self._records["mapping"] != 0
        self._starts = self._records["mapping"].astype(np.int64) + 1

        # These masks are of normalized characters, and cover every code point.
        flags = chars.records["flags"]
        self._whitespace = flags & tables.WHITESPACE != 0
        self._starts_token = among(s[0] for token, s in spellings.items() if token.normalized)
        self._in_token = among(spellings.values())
        self._needs_general_path = among(split.marker)
        if not split.whitespace:
            self._needs_general_path |= self._whitespace & ~among(" ")
        if chars.has_step(tables.ORDER_MARKS):
            self._needs_general_path |= chars.records["kind"] != 0

        # How many characters it normalizes to, the first of them, and that one's label.
        self.counts = np.where(self._mapped, self._mappings[self._starts - 1], 1)
        has_first = self._mapped & (self.counts > 0)
        self.firsts = np.where(has_first, self._mappings[self._starts], POINTS)
        self.labels = chars.records["label"][self.firsts].astype(np.int64)

        surrogate = (POINTS >= 0xD800) & (POINTS <= 0xDFFF)
        self.hard = self._gives(self._needs_general_path) | surrogate | (POINTS == tables.GLYPHS)
        starts_raw_token = among(s[0] for token, s in spellings.items() if not token.normalized)
        self.watched = self._gives(self._starts_token) | starts_raw_token[POINTS]
        self.spaced = self._records["flags"] & tables.SPACED != 0
        self.alone = self.spaced | (flags[self.firsts] & tables.ALONE != 0)
        # A solid character becomes exactly one that the model sees.
        unseen = self._whitespace[self.firsts] | (self.firsts == tables.STARTER)
        self.solid = (self.counts == 1) & ~self.hard & ~unseen

    def glyphs(self) -> NDArray[np.uint32]:
        direct = self.solid & ~self.watched & ~self.alone & (self.labels <= tables.LABEL_MASK)
        glyphs = np.where(direct, self.labels, tables.INDIRECT)
        glyphs[self.watched] |= tables.WATCHED
        glyphs[self.hard] |= tables.HARD
        if self._chars.has_step(tables.MAP_CLUSTERS):
            glyphs |= self._context_bits()
        return glyphs.astype(np.uint32)

    def edges(self, ends_a_piece: Mask) -> NDArray[np.uint8]:
        """`ends_a_piece` marks the characters after which no piece of the model goes on."""
        apart = ~self._whitespace[POINTS] & ~self.hard  # it never acts along with a separator
        if self._chars.has_step(tables.MAP_CLUSTERS):
            apart &= ~self._attaches() & (self._records["kind"] != unicode.GRAPHEME_KIND["prepend"])
        starts, ends = apart, apart & self.solid
        if not self._split.whitespace:  # here a space stays in the text, to be seen by what follows
            ends = ends & ~self.spaced
            starts = ends & ~self.watched & ~self._starts_troubled_cluster()
        in_token = self._in_token[POINTS] | self._in_token[self.firsts]

        edges = np.zeros(len(POINTS), np.uint8)
        edges[starts] |= tables.STARTS
        edges[ends] |= tables.ENDS
        edges[ends & ends_a_piece & ~in_token] |= tables.CLOSES
        return edges

    def _gives(self, wanted: Mask) -> Mask:
        """The raw characters that normalize to at least one of the `wanted`."""
        so_far = np.concatenate([[0], np.cumsum(wanted[self._mappings])])
        in_mapping = so_far[self._starts + self.counts] > so_far[self._starts]
        return np.where(self._mapped, in_mapping, wanted[POINTS])

    def _attaches(self) -> Mask:
        """The marks, which join the grapheme cluster before them."""
        return self._records["kind"] >= unicode.GRAPHEME_KIND["spacing_mark"]

    def _starts_troubled_cluster(self) -> Mask:
        """The first characters of clusters that vanish, or become what a section may not start."""
        troubled = self._whitespace | self._starts_token | self._needs_general_path
        clusters = self._chars.clusters.items()
        return among(key[0] for key, to in clusters if not to or troubled[ord(to[0])])[POINTS]

    def _context_bits(self) -> NDArray[np.int64]:
        """A mark changes its base's result only in a small cluster, and only if the base is a key
        or the mark is part of one. Each set of three bits here is a set of UTF-8 lengths."""
        own_length = np.where(UTF8_LENGTHS <= 3, 1 << (UTF8_LENGTHS - 1), 0)
        as_key = np.where(self._mapped, own_length, 0)
        base = as_key | (own_length << 3)

        longest_base = np.minimum(tables.CLUSTER_BYTES - UTF8_LENGTHS, 3)
        after_key = np.where(self._attaches(), (1 << longest_base) - 1, 0)
        in_key = among(key[1:] for key in self._chars.clusters)[POINTS]
        after_anything = np.where(in_key, after_key, 0)
        joins = after_key | (after_anything << 3)
        return (base << tables.BASE_SHIFT) | (joins << tables.JOINS_SHIFT)
