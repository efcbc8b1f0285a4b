"""What a Unigram or WordPiece pipeline makes of each raw character: the fast path's tables."""

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.spec import PreTokenizer
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import Mask, among

POINTS = np.arange(tables.GLYPHS + 1)
UTF8_LENGTHS = 1 + (POINTS >= 0x80) + (POINTS >= 0x800) + (POINTS >= 0x10000)
SPELLING_LABELS = 3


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
        self.in_token = self._in_token[POINTS] | self._in_token[self.firsts]

        self._apart = ~self._whitespace[POINTS] & ~self.hard  # it never acts along with a separator
        if chars.has_step(tables.MAP_CLUSTERS):
            prepends = self._records["kind"] == unicode.GRAPHEME_KIND["prepend"]
            self._apart &= ~self._attaches() & ~prepends
        self.ends = self._apart & self.solid
        if not split.whitespace:  # here a space stays in the text, to be seen by what follows
            self.ends &= ~self.spaced

    def edges(self, ends_a_piece: Mask) -> NDArray[np.uint8]:
        """`ends_a_piece` marks the characters after which no piece of the model goes on."""
        starts = self._apart
        if not self._split.whitespace:
            starts = self.ends & ~self.watched & ~self._starts_troubled_cluster()
        edges = np.zeros(len(POINTS), np.uint8)
        edges[starts] |= tables.STARTS
        edges[self.ends] |= tables.ENDS
        edges[self.ends & ends_a_piece & ~self.in_token] |= tables.CLOSES
        return edges

    def unigram_glyphs(self) -> dict[str, NDArray]:
        direct = self.solid & ~self.alone & (self.labels <= tables.LABEL_MASK)
        return {"glyphs": self._glyphs(direct)}

    def wordpiece_glyphs(self) -> dict[str, NDArray]:
        """A spelling also covers what vanishes, expands to a few letters, or is a word alone."""
        spellings = np.zeros((len(POINTS), SPELLING_LABELS + 1), np.uint16)
        sizes = spellings[:, SPELLING_LABELS]
        splitting = self._whitespace | (self._chars.records["flags"] & tables.ALONE != 0)
        direct = ~self._gives(splitting) & ~self.spaced & (self.counts <= SPELLING_LABELS)
        for place in range(SPELLING_LABELS):
            rows = np.flatnonzero(direct & (self.counts > place))
            points = self._mappings[self._starts[rows] + place] if place else self.firsts[rows]
            rows, points = rows[points != tables.STARTER], points[points != tables.STARTER]
            spellings[rows, sizes[rows]] = self._chars.records["label"][points]
            sizes[rows] += 1
        if self._split.marker:  # where a word starts then matters
            direct &= self.solid
        else:
            alone = self.solid & self.alone
            spellings[alone] = trie.BREAK, 0, trie.BREAK, 3
            spellings[alone, 1] = self.labels[alone]
            direct |= alone
        for point, label in self._separator_labels().items():
            spellings[point] = label, 0, 0, 1
        return {"glyphs": self._glyphs(direct), "spellings": spellings[:0x10000]}

    def _separator_labels(self) -> dict[int, int]:
        """See kernels/splitters/labels.pxd."""
        marker = self._chars.records["label"][ord(self._split.marker or " ")]
        return {ord("\n"): trie.BREAK, ord(" "): int(marker)}

    def _glyphs(self, direct: Mask) -> NDArray[np.uint32]:
        direct = direct & ~self.watched & ~self.hard
        glyphs = np.where(direct, self.labels & tables.LABEL_MASK, tables.INDIRECT)
        glyphs[self.watched] |= tables.WATCHED
        glyphs[self.hard] |= tables.HARD
        if self._chars.has_step(tables.MAP_CLUSTERS):
            glyphs |= self._context_bits()
        for point, label in self._separator_labels().items():
            glyphs[point] = label
        return glyphs.astype(np.uint32)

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
