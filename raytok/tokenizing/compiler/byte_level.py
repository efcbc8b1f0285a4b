"""The rules by which a byte-level pipeline is cut into words and sections.

A cut is safe if the text on each side, by itself, gives the ids that it gives in place. The
patterns look back at nothing, and ahead only from whitespace, so most cuts follow from the two
characters beside them. See kernels/splitters/pairs.pxd and kernels/text/cuts.pxd.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables, trie
from raytok.tokenizing.compiler import unicode
from raytok.tokenizing.compiler.bpe import piece_bytes
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.model_spec import Bpe
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.spec import ByteLevel
from raytok.tokenizing.compiler.special_tokens import AddedToken
from raytok.tokenizing.compiler.unicode import Mask, among

WHITESPACE = (tables.SPACE, tables.NEWLINE, tables.BLANK)
SYMBOLS = (tables.SYMBOL, tables.APOSTROPHE)

# The traits above the category and DIGIT, which only the rules here read.
GLUED = 16  # no cut inside a pre-token is known to be safe beside it
ROLE_MASK = 7 << 5  # its part in NFC; a later one overrides an earlier one
INERT, FIRST, SECOND, MARK, COMPOSING_MARK, DOUBTFUL, UNKNOWN = (role << 5 for role in range(7))

BITS_PER_JOIN = 16  # so one pair in 16 that no merge joins is taken for joined


def build_byte_level(
    split: ByteLevel,
    model: Bpe,
    chars: Characters,
    spellings: dict[AddedToken, str],
    byte_ids: NDArray[np.int32],
) -> Part:
    traits = _traits(chars, byte_ids)
    trait_rules = np.zeros((256, 256), np.uint8)
    composes = chars.has_step(tables.COMPOSE)
    for first, second in itertools.product(np.unique(traits).tolist(), repeat=2):
        rule = _cut(split, first, second)
        # With ignore_merges, a part of a pre-token could be taken for a whole piece.
        if rule == tables.LOOSE and (model.ignore_merges or (first | second) & GLUED):
            rule = 0
        if composes and _nfc_may_act(first & ROLE_MASK, second & ROLE_MASK):
            rule |= tables.CHECK
        trait_rules[first, second] = rule

    joined_characters, joined_bytes = _joins(model)
    join_bits = min(max((BITS_PER_JOIN * len(joined_characters)).bit_length(), 5), 24)
    joins = np.zeros(1 << join_bits, bool)
    joins[(joined_characters * np.uint32(tables.JOIN_HASH)) >> (32 - join_bits)] = True
    arrays: dict[str, NDArray] = {
        "traits": traits,
        "trait_rules": trait_rules,
        "byte_rules": _byte_rules(traits, trait_rules, joined_bytes, spellings).T.copy(),
        "joins": np.packbits(joins, bitorder="little"),
        "edges": _edges(split, chars, spellings),
    }
    settings = {
        "pattern": split.pattern,
        "digits": split.digits,
        "prefix_space": split.prefix_space,
        "join_bits": join_bits,
        "sections": True,
        "fast": True,
    }
    return Part(arrays, settings)


def _traits(chars: Characters, byte_ids: NDArray[np.int32]) -> NDArray[np.uint8]:
    traits = np.full(tables.TRAITS + 1, tables.SYMBOL, np.uint8)
    traits[unicode.members("letters")] = tables.LETTER
    traits[unicode.members("numbers")] = tables.NUMBER
    traits[unicode.members("whitespace")] = tables.BLANK
    traits[[ord("\r"), ord("\n")]] = tables.NEWLINE
    traits[ord(" ")] = tables.SPACE
    traits[ord("'")] = tables.APOSTROPHE
    traits[unicode.members("digits")] |= tables.DIGIT

    # A byte without a piece is dropped, which lets its neighbours merge.
    dropped = set(np.flatnonzero(byte_ids == trie.NO_ID).tolist())
    spelled = (chr(point).encode(errors="ignore") for point in range(0x10000))
    traits[[point for point, data in enumerate(spelled) if not dropped.isdisjoint(data)]] |= GLUED
    traits[0x10000:] |= GLUED  # `joins` holds 16 bits of a character

    records = chars.records[: len(traits)]
    is_first = records["flags"] & tables.COMPOSES_ON != 0
    is_second = records["flags"] & tables.COMPOSES_BACK != 0
    is_mark = records["kind"] != 0
    roles = np.full(len(traits), INERT, np.uint8)
    roles[is_first] = FIRST
    roles[is_second] = SECOND
    roles[is_first & is_second] = DOUBTFUL
    roles[is_mark] = MARK
    roles[is_mark & is_second] = COMPOSING_MARK
    roles[records["flags"] & tables.REPLACED != 0] = DOUBTFUL
    roles[tables.ASTRAL] = UNKNOWN
    return traits | roles


def _cut(split: ByteLevel, first: int, second: int) -> int:
    """Return CUT, LOOSE or 0 for two characters with these traits."""
    a, b = first & tables.CATEGORY_MASK, second & tables.CATEGORY_MASK
    if UNKNOWN in (first & ROLE_MASK, second & ROLE_MASK):  # it can be anything but whitespace
        return tables.CUT if b == tables.SPACE else 0
    digits = bool(first & tables.DIGIT) + bool(second & tables.DIGIT)
    if split.digits == tables.SINGLE_DIGITS and digits:
        return tables.CUT
    if split.digits == tables.DIGIT_RUNS and digits == 1:
        return tables.CUT
    if a in WHITESPACE:
        return 0
    if a == b == tables.LETTER:
        return tables.LOOSE
    if a == tables.APOSTROPHE and b == tables.LETTER:  # maybe a contraction
        return 0
    if a == b == tables.NUMBER:
        return tables.CUT if split.pattern == tables.QWEN else 0
    if a not in SYMBOLS:
        return tables.CUT
    if split.pattern == tables.GPT2:
        return {tables.SYMBOL: tables.LOOSE, tables.APOSTROPHE: 0}.get(b, tables.CUT)
    # Here one symbol may lead a word, and line ends go with the symbols before them.
    if b == tables.LETTER:
        return tables.LOOSE
    return 0 if b in (*SYMBOLS, tables.NEWLINE) else tables.CUT


def _nfc_may_act(first: int, second: int) -> bool:
    """A filter on roles, which lets through every pair that nfc_may_change of the kernel does."""
    if second in (DOUBTFUL, UNKNOWN):
        return True
    if second in (SECOND, COMPOSING_MARK):
        return first not in (INERT, SECOND)
    return second == MARK and first in (MARK, COMPOSING_MARK, UNKNOWN)


def _joins(model: Bpe) -> tuple[NDArray[np.uint32], Mask]:
    """What the merges join: whole characters as first << 16 | second, else just two bytes."""
    pieces = piece_bytes(model)
    characters, joined_bytes = set(), np.zeros((256, 256), bool)
    for left_place, right_place, _ in model.merges.tolist():
        left, right = pieces[left_place], pieces[right_place]
        if not (left and right) or 0x80 <= right[0] < 0xC0 or left[-1] | right[0] < 0x80:
            continue
        first = ord(left[-4:].decode(errors="replace")[-1])
        second = ord(right[:4].decode(errors="replace")[0])
        if 0xFFFD in (first, second):
            joined_bytes[left[-1], right[0]] = True
        elif first | second < 0x10000:
            characters.add(first << 16 | second)
    return np.array(list(characters), np.uint32), joined_bytes


def _byte_rules(
    traits: NDArray[np.uint8],
    trait_rules: NDArray[np.uint8],
    joined_bytes: Mask,
    spellings: dict[AddedToken, str],
) -> NDArray[np.uint8]:
    """By first byte and second byte."""
    rules = np.zeros((256, 256), np.uint8)
    rules[:, 0xC0:] = rules[0x80:, :0x80] = tables.WIDE
    rules[joined_bytes] |= tables.JOINED
    rules[:0x80, :0x80] = trait_rules[np.ix_(traits[:0x80], traits[:0x80])] & tables.CUT
    for spelling in spellings.values():
        rules[tuple(spelling.encode()[:2])] |= tables.CHECK
    return rules


def _edges(
    split: ByteLevel, chars: Characters, spellings: dict[AddedToken, str]
) -> NDArray[np.uint8]:
    """What NFC, the added tokens and the prefix space ask of a cut between sections."""
    flags = chars.records["flags"]
    stable = (chars.records["kind"] == 0) & (flags & (tables.REPLACED | tables.COMPOSES_BACK) == 0)
    whitespace = flags & tables.WHITESPACE != 0
    looks_back = among(s[0] for token, s in spellings.items() if token.single_word)
    looks_on = among(s[-1] for token, s in spellings.items() if token.single_word or token.rstrip)
    starts = stable & ~looks_back
    if split.prefix_space:  # any other start would gain a space
        starts &= among(" ")
    # No cut follows whitespace, so none can fall inside a token that holds nothing else.
    breakable = [s for s in spellings.values() if not whitespace[unicode.code_points(s)].all()]

    edges = np.zeros(len(flags), np.uint8)
    edges[stable] |= tables.STABLE
    edges[starts] |= tables.STARTS
    edges[stable & ~whitespace & ~looks_on] |= tables.ENDS
    edges[among(spelling[:-1] for spelling in breakable)] |= tables.HEADS
    edges[among(spelling[1:] for spelling in breakable)] |= tables.TAILS
    edges[tables.GLYPHS] = 0
    return edges[: tables.GLYPHS + 1]
