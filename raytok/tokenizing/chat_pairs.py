"""Encodes pairs under a chat template. The ids are those of the whole rendered text."""

import dataclasses
from typing import Any

import numpy as np

from raytok._kernels import codes
from raytok.errors import InputError
from raytok.models.settings import Chat
from raytok.tokenizing.batch import TokenBatch
from raytok.tokenizing.chat_template import ChatTemplate
from raytok.tokenizing.columns import as_texts
from raytok.tokenizing.glue import Glue, glued
from raytok.tokenizing.markup import Markup
from raytok.tokenizing.seams import AWKWARD, Seams, find_seams
from raytok.tokenizing.template import Template
from raytok.tokenizing.token_rows import overwrite_before, spans
from raytok.tokenizing.tokenizer import Tokenizer


class ChatPairs:
    """The template is rendered once, and the kernel assembles the rows. A template that looks
    into the texts, or changes them, is rendered for each row instead."""

    def __init__(self, tokenizer: Tokenizer, chat: Chat, prompt: str) -> None:
        self._tokenizer, self._markup = tokenizer, Markup(tokenizer)
        self._chat_template, self._keeps_end = ChatTemplate(chat, prompt), chat.keeps_end
        self._cuts_left = tokenizer.files.saved.cuts_left
        # As in the reference, the template's end is the ids that two unlike rows both end with.
        short, long = (self._rendered(text, text)[::-1] for text in ("0", "1 2 3 4"))
        differing = (n for n, (a, b) in enumerate(zip(short, long, strict=False)) if a != b)
        end = short[: next(differing, 0)][::-1]
        # To what follows, a row is a first part, a document, and that end.
        self.template = Template(after=end, types=[0] * (2 + len(end)))
        self.overhead = len(self._rendered("", ""))
        literals = self._chat_template.literals()
        self._seams = literals and find_seams(self._markup, literals)
        if self._seams:
            self._assembler = tokenizer.with_pair_template(self._seams.template)
            self._seams = self._seams if self._assembles_exactly() else None

    @property
    def is_rendered_once(self) -> bool:
        return bool(self._seams)

    def encode(
        self,
        queries: Any,
        documents: Any,
        max_length: int | None,
        caps: tuple[int | None, int | None] = (None, None),
        **arguments: Any,
    ) -> TokenBatch:
        """`arguments` are those of Tokenizer.encode_batch."""
        if self._seams:
            batch = self._assemble(self._seams, queries, documents, max_length, caps, arguments)
        elif any(caps):
            raise InputError(
                "windows and the caps on a query's or document's tokens do not work with this "
                "model: its chat template changes the texts, or leaves no seam between them"
            )
        else:
            batch = self._render_each(queries, documents, arguments)
        return self._cut(batch, max_length)

    def _rendered(self, query: str, document: str) -> list[int]:
        return self._markup.ids(self._chat_template.render(query, document))

    def _assembles_exactly(self) -> bool:
        queries = [*AWKWARD, *AWKWARD, "A long text. " * 400]
        documents = [*AWKWARD, *AWKWARD[::-1], " Another. " * 2000]
        ours, whole = (
            self.encode(queries, documents, None),
            self._render_each(queries, documents, {}),
        )
        return np.array_equal(ours.ids, whole.ids) and np.array_equal(ours.offsets, whole.offsets)

    def _assemble(
        self,
        seams: Seams,
        queries: Any,
        documents: Any,
        max_length: int | None,
        caps: tuple[int | None, int | None],
        arguments: dict[str, Any],
    ) -> TokenBatch:
        glues, names = (seams.query, seams.document), arguments.get("names", ("texts", "pairs"))
        sides = map(glued, (queries, documents), glues, names)
        enough = None if self._cuts_left else max_length
        limits = [
            cap and cap + self._glue_size(glue) for cap, glue in zip(caps, glues, strict=True)
        ]
        batch = self._assembler.encode_batch(
            *sides,
            max_text_tokens=limits[0] or enough,
            max_pair_tokens=limits[1] or enough,
            **arguments,
        )
        assert batch.pair_starts is not None
        # A cap has cut the glue off a text's end too.
        ends = (
            batch.offsets[:-1] + batch.pair_starts - len(seams.template.between),
            batch.offsets[1:] - len(seams.template.after),
        )
        lengths = seams.template.text_lengths(batch.lengths, batch.pair_starts)
        for limit, glue, end, length in zip(limits, glues, ends, lengths, strict=True):
            if limit:
                capped = (length == limit) & ~batch.nulls
                overwrite_before(batch.ids, end[capped], self._markup.ids(glue.trail))
        lead = self._glue_size(Glue(seams.document.lead))
        return dataclasses.replace(batch, pair_starts=batch.pair_starts + lead)

    def _glue_size(self, glue: Glue) -> int:
        """A last space in the lead becomes part of the text's first token."""
        return len(self._markup.ids(glue.lead.removesuffix(" "))) + len(
            self._markup.ids(glue.trail)
        )

    def _render_each(self, queries: Any, documents: Any, arguments: dict[str, Any]) -> TokenBatch:
        # This finds the null and the invalid rows.
        checked = self._tokenizer.encode_batch(queries, documents, **arguments)
        kept = np.flatnonzero(~checked.nulls).tolist()
        sides = (self._guarded(values, kept) for values in (queries, documents))
        rows = self._markup.encode(list(map(self._chat_template.render, *sides)))
        lengths = np.zeros(len(checked) + 1, np.int32)
        lengths[1:][kept] = list(map(len, rows))
        return dataclasses.replace(
            checked,
            ids=np.concatenate([np.empty(0, np.int32), *rows]),
            offsets=lengths.cumsum(dtype=np.int32),
            pair_starts=np.zeros(len(checked), np.int32),
        )

    def _guarded(self, values: Any, rows: list[int]) -> list[str]:
        side = as_texts(values, "texts")
        texts = side.to_list()
        chosen: list[Any] = [texts[0 if side.repeats else row] for row in rows]
        return [self._markup.guard(t if isinstance(t, str) else t.decode()) for t in chosen]

    def _cut(self, batch: TokenBatch, max_length: int | None) -> TokenBatch:
        """A row that fills `max_length` is cut, and the template's end overwrites its last ids."""
        assert batch.pair_starts is not None
        ids, offsets, lengths, statuses = batch.ids, batch.offsets, batch.lengths, batch.statuses
        if max_length and lengths.max(initial=0) >= max_length:
            kept = np.minimum(lengths, max_length)
            ids = ids[spans(offsets[1:] - kept if self._cuts_left else offsets[:-1], kept)]
            offsets = np.concatenate([[0], kept.cumsum()], dtype=np.int32)
            statuses = np.where(lengths > kept, np.uint8(codes.TRUNCATED), statuses)
            if self._keeps_end:
                overwrite_before(ids, offsets[1:][kept == max_length], self.template.after)
            lengths = kept
        pair_starts = np.minimum(batch.pair_starts, lengths - self.template.size).clip(0)
        return TokenBatch(ids, offsets, pair_starts, statuses, self.template, batch.pad_id)
