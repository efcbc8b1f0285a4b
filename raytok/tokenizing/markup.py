"""Encodes rendered chat text, in which only the template's own control tokens count."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.tokenizer import Tokenizer

# Put into a control token that a user's text spells, while the template is rendered.
GUARD = "\U0010ffff"
UNJOINABLE = "\U0010fffe"  # both are noncharacters


class Markup:
    """If the tokenizer heeds control tokens itself, a text's count too, as in the reference."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokens: list[dict[str, Any]] = [] if tokenizer.control_tokens else tokenizer.special_tokens
        tokens = sorted(tokens, key=lambda token: -len(token["content"]))
        self._ids = {token["content"]: token["id"] for token in tokens}
        self._stripping = {token["content"]: (token["lstrip"], token["rstrip"]) for token in tokens}
        spellings = "|".join(map(re.escape, self._ids)) or "(?!)"
        self._token = re.compile(f"({spellings})")
        self._to_guard = re.compile(f"(?={spellings}|{GUARD})(.)", re.DOTALL)

    def has_token(self, text: str) -> bool:
        return bool(self._token.search(text))

    def guard(self, text: str) -> str:
        """`encode` reads what this returns as the text itself, with no control token."""
        return self._to_guard.sub(rf"\1{GUARD}", text)

    def encode(self, texts: list[str]) -> list[NDArray[np.int32]]:
        split = [self._split(text) for text in texts]
        stretches = [re.sub(f"(?s)(.){GUARD}", r"\1", s) for parts in split for s in parts[::2]]
        follows_token = [place > 0 for parts in split for place in range(0, len(parts), 2)]
        encoded = self._encode_stretches(stretches, follows_token)
        return [
            np.concatenate(
                [[self._ids[p]] if i % 2 else next(encoded) for i, p in enumerate(parts)],
                dtype=np.int32,
            )
            for parts in split
        ]

    def ids(self, text: str) -> list[int]:
        return self.encode([text])[0].tolist()

    def token_bounds(self, text: str) -> list[int]:
        return list(itertools.chain(*(match.span() for match in self._token.finditer(text))))

    def _encode_stretches(
        self, stretches: list[str], follows_token: list[bool]
    ) -> Iterator[NDArray[np.int32]]:
        """Where the tokenizer marks a text's start, a stretch that follows a token is not one: it
        gets a lead that no piece can join, whose ids are then dropped."""
        lead = UNJOINABLE if self._tokenizer.marks_start else ""
        dropped = len(self._tokenizer.encode(lead, add_special_tokens=False))
        led = [
            lead * follows + text for text, follows in zip(stretches, follows_token, strict=True)
        ]
        batch = self._tokenizer.encode_batch(led, add_special_tokens=False)
        bounds = zip(
            batch.offsets[:-1] + np.multiply(follows_token, dropped), batch.offsets[1:], strict=True
        )
        return (batch.ids[start:stop] for start, stop in bounds)

    def _split(self, text: str) -> list[str]:
        """Plain stretches, with a control token between each two."""
        parts = self._token.split(text)
        for place in range(1, len(parts), 2):
            left, right = self._stripping[parts[place]]
            if left:
                parts[place - 1] = parts[place - 1].rstrip()
            if right:
                parts[place + 1] = parts[place + 1].lstrip()
        return parts
