"""Seeded generators of awkward texts and of tiny tokenizers."""

from reference import CASES, METASPACE, collapse, precompiled, strip

PLAIN = [*"aabeo0-.,'#", "the", "ing", "000", "---", "tea", "Дом", "น้ำ", "中", "文。", "つつ", "한"]
SPACES = [*"     \n\t\r\x0b\x85\xa0\u1680\u2000\u200b\u3000\ufeff▁", "\r\n", "  "]
MARKS = [*"\u0301\u0302\u0323\u0340\u0344\u034f\u0653\u093c\u094d\u0e33\u200c\u200d\u3099\ufe0f"]
ODD = [
    *"\x00\x01\xa8\xa9\xad\xb2\xb4ÉİΣ\u0600\u0627\u0915\u0958\u1100\u1161\u11a8™…Ａ＜＞［］\ufdfa\ufffd",
    *"\u1b44\u302e\U0001d165\U0001d16d\U0001f1e9\U0001f600\U0001f3fd\U00020000\U0002f800\U000e0100",
]
TOKENS = ["<s>", "</s>", "<mask>", "<unk>", "[UNK]", "[SEP]", "[MASK]", "<0x41>", "mask", "/s", "<"]


def awkward_text(rng, parts=12):
    """Mostly plain words and spaces, so that the fast path meets each oddity too."""
    pools = [PLAIN, [" "], SPACES, MARKS, ODD, TOKENS, CASES]
    weights = [8, 3, *(rng.choice([0, 0, 1, 3]) for _ in range(4)), 0.1]
    return "".join(map(rng.choice, rng.choices(pools, weights, k=rng.randrange(parts))))


def tiny_text(rng, parts=24):
    pools = [[*"aabbc"], [" "], SPACES, [*"dé中.A#\u0301\u1b44\u302e"], ["<unk>", "<s>", "<0x64>"]]
    weights = [10, 3, *(rng.choice([0, 1]) for _ in range(3))]
    return "".join(map(rng.choice, rng.choices(pools, weights, k=rng.randrange(parts))))


def _word(rng, letters, longest):
    return "".join(rng.choices(letters, k=rng.randint(1, longest)))


def _tiny_unigram(rng):
    pieces = [_word(rng, "aaabbc▁é中", rng.choice([2, 4, 6])) for _ in range(rng.randrange(1, 40))]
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
        "max_input_chars_per_word": rng.choice([5, 100]),
        "vocab": {word: id for id, word in enumerate(dict.fromkeys(["<unk>", "<s>", *words]))},
    }


def tiny_spec(rng):
    """A random pipeline out of every step that the kernel has."""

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
    contents = rng.sample(["<s>", "<unk>", "ab", "abc", "ca", "é", "中", "b c"], rng.randrange(4))
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": c} | {f: flag() for f in flags} for c in contents],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": _tiny_wordpiece(rng) if wordpiece else _tiny_unigram(rng),
    }
