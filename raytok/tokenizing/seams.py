"""Finds where a chat template's literal text can be encoded apart from the texts in it.

A literal may change the ids of a text beside it: its last space joins the text's first word. So
its ends stay glued to the texts, and only what lies between two seams becomes fixed ids.

    <|user|>Query:| how to descale?\\n<Document|>:| Boil vinegar.|<|end|>
      fixed ids   |     glued: the first text |  |  the second  | fixed
"""

import itertools
import string
from dataclasses import dataclass

from raytok.tokenizing.glue import Glue
from raytok.tokenizing.markup import Markup
from raytok.tokenizing.template import Template

# Beginnings and ends of texts that pre-tokenizers treat in ways of their own.
AWKWARD = (
    *("", "how", "The", "ing", "'s", "'LL", "123456", "...", "?!", "://", "  ", "   x", "x   "),
    *("\n", "\n\n", "\r\n", " \n ", "\t", "x\n", "\u0301", "\u0338", "é", "中文", "。", "😀"),
    *string.punctuation,
    *" 0a\xa0",
)
MOST_TRIES = 8


@dataclass(frozen=True)
class Seams:
    template: Template
    query: Glue
    document: Glue


def find_seams(markup: Markup, literals: list[str]) -> Seams | None:
    """None if some text beside a literal could always change its ids."""
    before, between, after = literals
    seams = (
        _seam_before_text(markup, before, [0]),
        _seam_after_text(markup, between, []),
        _seam_before_text(markup, between, []),
        _seam_after_text(markup, after, [len(after)]),
    )
    a, b, c, d = seams
    if a is None or b is None or c is None or d is None or b > c:
        return None
    ids = [markup.ids(text) for text in (before[:a], between[b:c], after[d:])]
    template = Template(ids[0], ids[1], ids[2], [0] * (2 + sum(map(len, ids))))
    return Seams(template, Glue(before[a:], between[:b]), Glue(between[c:], after[:d]))


def _candidates(markup: Markup, literal: str, row_ends: list[int]) -> list[int]:
    """Beside a control token, before a space, or after a word. Probes then decide."""
    places = [
        place
        for place, (left, right) in enumerate(itertools.pairwise(literal), 1)
        if (right == " " and not left.isspace())
        or (left.isalpha() and right in string.punctuation + "\n" and right != "'")
    ]
    bounds = markup.token_bounds(literal)
    inside = {p for a, b in zip(bounds[::2], bounds[1::2], strict=True) for p in range(a + 1, b)}
    return sorted({*places, *bounds, *row_ends} - inside)


def _seam_before_text(markup: Markup, literal: str, row_ends: list[int]) -> int | None:
    for place in _candidates(markup, literal, row_ends)[::-1][:MOST_TRIES]:
        halves = [(literal[:place], literal[place:] + text) for text in AWKWARD]
        if not markup.has_token(literal[place:]) and _encode_apart(markup, halves):
            return place
    return None


def _seam_after_text(markup: Markup, literal: str, row_ends: list[int]) -> int | None:
    for place in _candidates(markup, literal, row_ends)[:MOST_TRIES]:
        halves = [(text + literal[:place], literal[place:]) for text in AWKWARD]
        if not markup.has_token(literal[:place]) and _encode_apart(markup, halves):
            return place
    return None


def _encode_apart(markup: Markup, halves: list[tuple[str, str]]) -> bool:
    """Whether each two halves give the ids of their whole."""
    rows = markup.encode([text for left, right in halves for text in (left, right, left + right)])
    triples = zip(rows[::3], rows[1::3], rows[2::3], strict=True)
    return all([*left, *right] == [*whole] for left, right, whole in triples)
