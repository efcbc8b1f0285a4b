"""Writes unicode.json: `python -m raytok.tokenizing.compiler.generate_unicode`.

The reference mixes Unicode versions, so its tables are read off its behaviour, one code point at
a time. Grapheme classes cannot all be observed that way; they come from the pinned `regex`.
"""

import json
import unicodedata
from collections.abc import Callable
from typing import Any

import regex
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from raytok.tokenizing.compiler.unicode import GRAPHEME_KINDS, HANGUL, PROPERTIES_FILE

CHARS = [chr(point) for point in range(0x110000) if not 0xD800 <= point <= 0xDFFF]


def ranges(test: Callable[[str], object]) -> list[int]:
    """Return start, end, start, end... of the runs of characters that pass."""
    bounds: list[int] = []
    for point in map(ord, filter(test, CHARS)):
        if bounds and bounds[-1] == point:
            bounds[-1] += 1
        else:
            bounds += [point, point + 1]
    return bounds


def changes(change: Callable[[str], str]) -> dict[str, str]:
    return {char: new for char in CHARS if (new := change(char)) != char}


def bert(**options: bool) -> Callable[[str], str]:
    off = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return normalizers.BertNormalizer(**off | options).normalize_str


def matches(pattern: str) -> Callable[[str], object]:
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str


def generate() -> dict[str, Any]:
    clean, space_out, strip = (
        bert(clean_text=True),
        bert(handle_chinese_chars=True),
        bert(strip_accents=True),
    )
    decompose = normalizers.NFD().normalize_str
    compose = normalizers.NFC().normalize_str
    decompositions = {c: d for c, d in changes(decompose).items() if ord(c) not in HANGUL}
    split_digits = pre_tokenizers.Digits().pre_tokenize_str
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    single_word = Tokenizer(models.WordLevel({"?": 0}, "?"))
    single_word.add_tokens([AddedToken("xy", single_word=True)])

    def reorders(char: str) -> bool:
        probe = f"\u0345{char}\u0334"  # between the highest and the lowest combining class
        return decompose(char) == char and decompose(probe).startswith(("\u0334", char))

    return {
        "graphemes": {
            kind: ranges(regex.compile(pattern).match)
            for kind, pattern in GRAPHEME_KINDS.items()
            if pattern
        },
        "whitespace": ranges(lambda char: len(split(f"a{char}a")) == 2),
        "punctuation": ranges(lambda char: len(split(f"a{char}a")) == 3),
        "word": ranges(lambda char: 1 not in single_word.encode(f"xy{char}").ids),
        "control": ranges(lambda char: not clean(char)),
        "chinese": ranges(lambda char: space_out(char) != char),
        "accents": ranges(lambda char: not strip(char) and decompose(char) == char),
        "combining": {char: unicodedata.combining(char) for char in CHARS if reorders(char)},
        "decompositions": decompositions,
        "compositions": {
            compose(parts[:-1]) + parts[-1]: char
            for char, parts in decompositions.items()
            if compose(char) == char
        },
        "lowercase": changes(bert(lowercase=True)),
        "letters": ranges(matches(r"\p{L}")),
        "numbers": ranges(matches(r"\p{N}")),
        "digits": ranges(lambda char: len(split_digits(f"a{char}")) == 2),
    }


if __name__ == "__main__":
    lines = (f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in generate().items())
    PROPERTIES_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
