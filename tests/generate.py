"""Seeded generators of awkward texts and of tiny tokenizers."""

import functools

from reference import (
    BYTE_LEVEL,
    CASES,
    METASPACE,
    PATTERNS,
    collapse,
    in_sequence,
    precompiled,
    split_bytes,
    strip,
)
from tokenizers import pre_tokenizers

PLAIN = [
    *"aabeo0-.,'#",
    "the",
    ". ",
    "), ",
    "ing",
    "000",
    "---",
    "tea",
    "Дом",
    "น้ำ",
    "中",
    "文。",
    "つつ",
    "한",
]
SPACES = [*"     \n\t\r\x0b\x85\xa0\u1680\u2000\u200b\u3000\ufeff▁", "\r\n", "  "]
MARKS = [*"\u0301\u0302\u0323\u0340\u0344\u034f\u0653\u093c\u094d\u0e33\u200c\u200d\u3099\ufe0f"]
ODD = [
    *"\x00\x01\xa8\xa9\xad\xb2\xb4ÉİΣ\u0600\u0627\u0915\u0958\u1100\u1161\u11a8™…Ａ＜＞［］\ufdfa\ufffd",
    *"\u1b44\u302e\U0001d165\U0001d16d\U0001f1e9\U0001f600\U0001f3fd\U00020000\U0002f800\U000e0100",
]
TOKENS = ["<s>", "</s>", "<mask>", "<unk>", "[UNK]", "[SEP]", "[MASK]", "<0x41>", "mask", "/s", "<"]
TOKENS += ["<|endoftext|>", "<|im_end|>", "[unused1]", "|||IP_ADDRESS|||", "<|", " " * 25]
# What the split patterns and NFC tell apart.
SCANNED = [
    *"'sStTdDmM19\u017f\u0663\xbd!\u2019\x04",
    "'re",
    "'LL",
    "'ve",
    "'l",
    "1234",
    "\U00011de0",
]
COMPOSING = [
    *"e=\u0338\u0307\u0316\u212a\u212b\uac00\u09c7\u09be\u0cc6\u0cc2\u0cd5\u0f73\u0e38\u0e48\u304b"
]
COMPOSING += ["\U00011099", "\U000110ba", "\U0001d15e"]


def awkward_text(rng, parts=12):
    """Mostly plain words and spaces, so that the fast path meets each oddity too."""
    pools = [PLAIN, [" "], SPACES, MARKS, ODD, TOKENS, SCANNED, COMPOSING, CASES]
    weights = [8, 3, *(rng.choice([0, 0, 1, 3]) for _ in range(6)), 0.1]
    return "".join(map(rng.choice, rng.choices(pools, weights, k=rng.randrange(parts))))


def tiny_text(rng, parts=24):
    pools = [[*"aabbc"], [" "], SPACES, [*"dé中.A#\u0301\u1b44\u302e"], ["<unk>", "<s>", "<0x64>"]]
    pools += [SCANNED, COMPOSING + MARKS, [*"中中文é。😀"], [". ", ", ", ".", ","]]
    weights = [10, 3, *(rng.choice([0, 1]) for _ in range(3))]
    weights += [rng.choice([0, 0, 0, 1, 9]) for _ in range(4)]
    return "".join(map(rng.choice, rng.choices(pools, weights, k=rng.randrange(parts))))


def _word(rng, letters, longest):
    return "".join(rng.choices(letters, k=rng.randint(1, longest)))


def _tiny_unigram(rng):
    pieces = [
        _word(rng, "aaabbc▁é中.,", rng.choice([2, 4, 6])) for _ in range(rng.randrange(1, 40))
    ]
    pieces += ["a" * rng.randint(14, 20)] * (rng.random() < 0.2)
    fallback = rng.random() < 0.25
    pieces += [f"<0x{byte:02X}>" for byte in range(256) if fallback and rng.random() < 0.9]
    score = rng.choice(
        [
            lambda: -rng.randint(1, 4),  # exact ties
            lambda: -rng.randint(1, 9) / 10,  # ties that rounding breaks
            lambda: -rng.randint(1, 3) + rng.random() * 1e-6,  # below fixed point's reach
            lambda: rng.uniform(-20, 2),
        ]
    )
    vocab = [["<unk>", 0.0], ["<s>", 0.0], *([piece, score()] for piece in pieces)]
    return {"type": "Unigram", "unk_id": 0, "vocab": vocab, "byte_fallback": fallback}


def _tiny_wordpiece(rng):
    prefix = rng.choice(["##", "##", "", "a", "@"])
    words = [rng.choice(["", prefix]) + _word(rng, "aabbce.中\u1b44\u302e", 3) for _ in range(60)]
    return {
        "type": "WordPiece",
        "unk_token": "<unk>",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": rng.choice([0, 5, 5, 100, 100]),
        "vocab": {word: id for id, word in enumerate(dict.fromkeys(["<unk>", "<s>", *words]))},
    }


@functools.cache
def spelled(text):
    """The text as byte-level pieces spell it."""
    return pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(text)[0][0]


def _tiny_bpe(rng):
    """Merges are learnt from random text, so they apply; then their order may be spoilt."""
    pieces, merges = sorted(pre_tokenizers.ByteLevel.alphabet()), []
    for _ in range(rng.choice([0, 3, 30, 30])):
        parts = list(spelled(tiny_text(rng, 9) + "a"))
        for _ in range(rng.randrange(len(parts))):
            at = rng.randrange(len(parts) - 1)
            merges.append(parts[at : at + 2])
            parts[at : at + 2] = ["".join(merges[-1])]
    pieces = list(dict.fromkeys([*pieces, *map("".join, merges), "<s>", "abc"]))
    if rng.random() < 0.3:  # bytes without a piece
        dropped = rng.sample(spelled("b中é\n\x04"), 2)
        pieces = [piece for piece in pieces if piece not in dropped]
        merges = [merge for merge in merges if not set(dropped) & set(merge)]
    if rng.random() < 0.5:
        rng.shuffle(merges)
    rng.shuffle(pieces)
    return {
        "type": "BPE",
        "vocab": {piece: id for id, piece in enumerate(pieces)},
        "merges": merges if rng.random() < 0.5 else [" ".join(merge) for merge in merges],
        "ignore_merges": rng.random() < 0.25,
        "continuing_subword_prefix": rng.choice([None, ""]),
        "end_of_word_suffix": rng.choice([None, ""]),
    }


def _tiny_tokens(rng, contents):
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return [
        {"id": 0, "content": content} | {flag: rng.random() < 0.5 for flag in flags}
        for content in rng.sample(contents, rng.randrange(4))
    ]


def tiny_bpe_spec(rng):
    """A random byte-level pipeline."""
    own = split_bytes(rng.choice(list(PATTERNS.values())))
    if rng.random() < 0.2:
        own[0] |= {"behavior": "Removed", "invert": True}
    steps = rng.choice([[BYTE_LEVEL], own, own])
    if rng.random() < 0.3:
        steps = [{"type": "Digits", "individual_digits": rng.random() < 0.5}, *steps]
    elif rng.random() < 0.25:
        steps = [BYTE_LEVEL | {"add_prefix_space": True}]
    contents = ["<s>", "abc", "ca", "e\u0301", "中", "文。", "b c", "  ", "   ", "!", "K", "a\n"]
    return {
        "version": "1.0",
        "added_tokens": _tiny_tokens(rng, contents),
        "normalizer": rng.choice([None, {"type": "NFC"}]),
        "pre_tokenizer": in_sequence(steps),
        "model": _tiny_bpe(rng),
    }


def any_tiny_spec(rng):
    return rng.choice([tiny_spec, tiny_bpe_spec])(rng)


def tiny_spec(rng):
    """A random Unigram or WordPiece pipeline, out of every step that the kernel has for them."""

    def flag():
        return rng.random() < 0.5

    wordpiece = rng.random() < 0.3
    options = ("clean_text", "handle_chinese_chars", "lowercase")
    bert = {"type": "BertNormalizer", "strip_accents": rng.choice([None, True, False])}
    bert |= {option: flag() for option in options}
    normalizers = rng.choice([[], [precompiled()], [precompiled()], [bert]])
    for step in (collapse(rng.choice("   ▁▁b")), strip(flag(), flag())):
        if rng.random() < 0.6:
            normalizers.insert(rng.choice([0, 2, 2]), step)
    scheme = rng.choice(["always"] * 4 + ["never"] + ["first"] * 4 * (not normalizers))
    metaspace = METASPACE | {"prepend_scheme": scheme, "split": rng.random() < 0.8}
    splitters = rng.choice([[], [], [{"type": "WhitespaceSplit"}], [{"type": "BertPreTokenizer"}]])
    splitters += [metaspace] * (rng.random() < (0.2 if wordpiece else 0.9))
    return {
        "version": "1.0",
        "added_tokens": _tiny_tokens(
            rng, ["<s>", "<unk>", "ab", "abc", "ca", "é", "中", "b c", "a,"]
        ),
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": in_sequence(splitters),
        "model": _tiny_wordpiece(rng) if wordpiece else _tiny_unigram(rng),
    }
