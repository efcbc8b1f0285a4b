"""The table of what the normalizer and the pre-tokenizer do to each character."""

from collections.abc import Sequence

import numpy as np

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.spec import (
    BertNormalizer,
    CollapseSpaces,
    Nfc,
    Precompiled,
    PreTokenizer,
    Spec,
    Strip,
)

CHAR = np.dtype([("mapping", "u4"), ("label", "u2"), ("kind", "u1"), ("flags", "u1")])
BLOCK = 1 << tables.BLOCK_BITS


class Characters:
    """One record for every code point, and the normalizer's steps. See kernels/tables.pxd."""

    def __init__(self, spec: Spec) -> None:
        self.records = np.zeros(unicode.MASK_SIZE, CHAR)
        self.records["label"] = trie.UNKNOWN
        self.mappings = [0, 0]  # mapping 0 leaves a character as it is, and 1 deletes it
        self.clusters: dict[str, str] = {}  # the keys of several characters
        self._cluster_mappings: dict[int, int] = {}
        self.steps: list[tuple[int, int]] = []

        split = spec.pre_tokenizer
        self._flag("whitespace", tables.WHITESPACE)
        if isinstance(split, PreTokenizer):
            self._flag("whitespace", tables.SPLITS * split.whitespace)
            self._flag("punctuation", tables.ALONE * split.punctuation)
        self._flag("word", tables.WORD * any(token.single_word for token in spec.added))
        for step in spec.normalizers:
            match step:
                case Precompiled():
                    self._add_precompiled(step)
                case BertNormalizer():
                    self._add_bert(step)
                case Nfc():
                    self._add_nfc()
                case Strip():
                    self.steps += [(tables.STRIP_LEFT, 0)] * step.left
                    self.steps += [(tables.STRIP_RIGHT, 0)] * step.right
                case CollapseSpaces():
                    mapping = self._store([ord(char) for char in step.content])
                    self.steps.append((tables.COLLAPSE_SPACES, mapping))

    def has_step(self, kind: int) -> bool:
        return any(step[0] == kind for step in self.steps)

    def mapped(self, point: int) -> list[int]:
        """What a character becomes by itself, less the spaces that SPACED adds."""
        start = int(self.records["mapping"][point])
        return self.stored(start) if start else [point]

    def stored(self, mapping: int) -> list[int]:
        return self.mappings[mapping + 1 : mapping + 1 + self.mappings[mapping]]

    def part(self) -> Part:
        """The kernel's arrays, with equal blocks of records stored once."""
        numbers: dict[bytes, int] = {}
        rows = self.records.view(np.uint8).reshape(-1, BLOCK * CHAR.itemsize)
        blocks = [numbers.setdefault(row.tobytes(), len(numbers)) for row in rows]
        keys = sorted(self._cluster_mappings)
        arrays: dict[str, np.ndarray] = {
            "blocks": np.array(blocks, np.uint16),
            "chars": np.frombuffer(b"".join(numbers), CHAR),
            "mappings": np.array(self.mappings, np.int32),
            "cluster_keys": np.array(keys, np.uint64),
            "cluster_mappings": np.array([self._cluster_mappings[k] for k in keys], np.uint32),
            "steps": np.array(self.steps, np.int32),
        }
        return Part(arrays, {"step_count": len(self.steps), "cluster_count": len(keys)})

    def _flag(self, name: str, flags: int) -> None:
        if flags:
            self.records["flags"][unicode.members(name)] |= flags

    def _store(self, points: Sequence[int]) -> int:
        self.mappings += [len(points), *points]
        return len(self.mappings) - len(points) - 1

    def _add_precompiled(self, step: Precompiled) -> None:
        self.steps.append((tables.MAP_CLUSTERS, 0))
        for kind, bounds in unicode.properties()["graphemes"].items():
            self.records["kind"][unicode.expand(bounds)] = unicode.GRAPHEME_KIND[kind]
        self._map(step.mapping)

    def _map(self, mapping: dict[str, str]) -> None:
        mappings = self.records["mapping"]
        for key, value in mapping.items():
            stored = self._store([ord(char) for char in value])
            if len(key) == 1:
                mappings[ord(key)] = stored
            elif len(key) <= 3:  # no cluster of five bytes has more characters
                self.clusters[key] = value
                packed = sum(ord(char) << 42 - 21 * i for i, char in enumerate(key))
                self._cluster_mappings[packed] = stored

    def _add_combining_classes(self) -> dict[str, int]:
        classes = unicode.properties()["combining"]
        self.records["kind"][[ord(char) for char in classes]] = list(classes.values())
        return classes

    def _add_nfc(self) -> None:
        """A character maps to its NFD, and a pair to its composite. Hangul needs neither."""
        self.steps.append((tables.COMPOSE, 0))
        marks = self._add_combining_classes()
        decompositions = unicode.properties()["decompositions"]
        compositions = unicode.properties()["compositions"]
        self._map(decompositions | compositions)
        firsts, seconds = zip(*compositions, strict=True)
        flags = self.records["flags"]
        flags[unicode.among(set(decompositions) - set(compositions.values()))] |= tables.REPLACED
        flags[unicode.among([*firsts, *decompositions, *marks])] |= tables.COMPOSES_ON
        flags[unicode.among(seconds)] |= tables.COMPOSES_BACK
        flags[[*unicode.LEADING_JAMO, *unicode.HANGUL]] |= tables.COMPOSES_ON
        flags[unicode.FOLLOWING_JAMO] |= tables.COMPOSES_BACK

    def _add_bert(self, step: BertNormalizer) -> None:
        self.steps.append((tables.MAP_POINTS, 0))
        self._flag("chinese", tables.SPACED * step.handle_chinese_chars)
        lowercase = unicode.properties()["lowercase"] if step.lowercase else {}
        final = {char: [ord(c) for c in value] for char, value in lowercase.items()}
        changed = dict(final)
        if step.strip_accents:
            self.steps.append((tables.ORDER_MARKS, 0))
            classes = self._add_combining_classes()
            for char in map(chr, unicode.members("accents").tolist()):
                final[char] = [] if char in classes else [tables.STARTER]
            changed = final | {
                char: [point for part in parts for point in final.get(part, (ord(part),))]
                for char, parts in unicode.decompositions().items()
            }
        mappings = self.records["mapping"]
        mappings[[ord(char) for char in changed]] = [self._store(v) for v in changed.values()]
        if step.clean_text:
            mappings[unicode.members("whitespace")] = self._store([32])
            mappings[32] = 0
            mappings[unicode.members("control")] = 1
