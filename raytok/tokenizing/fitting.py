"""Fits queries and documents to a model: its prompt, length limit, caps, and windows.

With windows, a pair is tokenized as one long row and travels as one; the scorer cuts it.
"""

import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.errors import InputError
from raytok.models.files import ModelFiles, find_model
from raytok.options import TokenOptions
from raytok.tokenizing.batch import TokenBatch
from raytok.tokenizing.glue import Glue, glued
from raytok.tokenizing.token_rows import TokenRows, overwrite_before, spans
from raytok.tokenizing.tokenizer import Tokenizer
from raytok.tokenizing.truncation import encode_cutting_left

Model = str | os.PathLike[str] | ModelFiles | Tokenizer


def files_of(model: Model, revision: str | None) -> ModelFiles:
    if isinstance(model, Tokenizer):
        return model.files
    return model if isinstance(model, ModelFiles) else find_model(model, revision)


def for_embedding(model: Model, revision: str | None) -> Model:
    """The model, with its settings read as SentenceTransformer reads them."""
    files = files_of(model, revision)
    return model if files.embeds else dataclasses.replace(files, embeds=True)


class Fitter:
    """A reranker's `pairs` and an embedder's texts get the ids that the reference feeds the model.
    Any other texts get those of Tokenizer."""

    def __init__(
        self, model: Model, revision: str | None, options: TokenOptions, pairs: bool = True
    ) -> None:
        files = files_of(model, revision)
        self.options, self._saved, pairs = options, files.saved, pairs and not files.embeds
        self._as_reference = files.embeds or (pairs and self._saved.task is not None)
        if options.windows > 1 and not pairs:
            raise InputError("windows are for pairs; to cover a long text, cut it into chunks")
        chat = self._saved.chat if self._as_reference and pairs else None
        self.tokenizer = self._load(model, files, guarded=bool(chat) and not options.chat_markup)
        self.prompt = self._choose_prompt(files)
        self.max_length = self._choose_length(self._saved.positions)
        self._chat, self.prompt_length = None, 0
        if chat:
            from raytok.tokenizing.chat_pairs import ChatPairs  # it loads jinja2

            self._chat = ChatPairs(self.tokenizer, chat, self.prompt)
            self.template, self.overhead = self._chat.template, self._chat.overhead
            if self.max_length and self.max_length <= self.template.size:
                raise InputError(
                    f"max_length is {self.max_length}, but the chat template's end alone has "
                    f"{self.template.size} tokens"
                )
        else:
            template = self.tokenizer.pair_template if pairs else self.tokenizer.single_template
            self.template = template if self._adds_special_tokens else template.bare()
            self._prompt_size = len(self.tokenizer.encode(self.prompt, add_special_tokens=False))
            self.overhead = self.template.size + self._prompt_size  # a row's ids beside its texts'
            if self.prompt:
                self.prompt_length = len(self.template.before) + self._prompt_size
        self._room = (self.max_length or 0) - self.overhead
        if options.windows > 1 and self._room < 2:
            raise InputError("windows need a max_length with room for a query and a document")
        self.encode([], [] if pairs else None)  # checks the limits now

    def encode(
        self,
        texts: Any,
        documents: Any,
        *,
        truncation: str | None = None,
        add_special_tokens: bool | None = None,
        uncut: bool = False,
        **arguments: Any,
    ) -> TokenBatch:
        """Encode pairs; or, if `documents` is None, `texts` alone. None is the model's way.

        `uncut` lifts the length limit and the caps.
        """
        options, max_length = self.options, self.max_length
        query_cap, document_cap = options.max_query_tokens, options.max_document_tokens
        if uncut:
            max_length = query_cap = document_cap = None
        elif documents is None:
            query_cap = query_cap or document_cap
        elif options.windows > 1:
            max_length = None
            query_cap = min(query_cap or self._room // 2, self._room - 1)
            most = options.windows * self._room
            document_cap = min(document_cap or most, most)
        if self._chat:
            caps = query_cap, document_cap
            return self._chat.encode(texts, documents, max_length, caps, **arguments)
        if add_special_tokens is None:
            add_special_tokens = self._adds_special_tokens
        texts = glued(texts, Glue(self.prompt), arguments.get("names", ["texts"])[0])
        arguments |= {
            "truncation": truncation
            or (self._as_reference and self._saved.truncation)
            or "longest_first",
            "add_special_tokens": add_special_tokens,
            "max_text_tokens": query_cap and query_cap + self._prompt_size,
            "max_pair_tokens": document_cap,
        }
        if self._as_reference and self._saved.cuts_left:
            return encode_cutting_left(self.tokenizer, texts, documents, max_length, **arguments)
        return self.tokenizer.encode_batch(texts, documents, max_length=max_length, **arguments)

    def truncated(self, batch: TokenBatch) -> NDArray[np.bool_]:
        """Which rows have text that the model will not see."""
        if self.options.windows == 1 or batch.pair_starts is None:
            return batch.truncated
        _, _, needed = self._window_shapes(batch.lengths, batch.pair_starts)
        return batch.truncated | (needed > self.options.windows)

    def cut(self, rows: TokenRows) -> tuple[TokenRows, NDArray[np.int64]]:
        """Return the rows' windows, and where each row's windows begin among them."""
        if self.options.windows == 1:
            return rows, np.arange(len(rows))
        widths, steps, needed = self._window_shapes(rows.lengths, rows.pair_starts)
        counts = np.minimum(needed, self.options.windows)
        owners = np.repeat(np.arange(len(rows)), counts)
        whole, after = rows[owners], len(self.template.after)
        skipped = spans(np.zeros_like(counts), counts) * steps[owners]
        left = whole.lengths - whole.pair_starts - after - skipped
        kept = np.minimum(widths[owners], left)
        # A window is the row's head, a stretch of its document, and its tail.
        starts = [np.zeros_like(kept), whole.pair_starts + skipped, whole.lengths - after]
        sizes = np.stack([whole.pair_starts, kept, np.full_like(kept, after)], axis=1)
        ids = rows.ids[spans((np.stack(starts, 1) + whole.starts[:, None]).ravel(), sizes.ravel())]
        lengths = sizes.sum(axis=1)
        ends = np.cumsum(lengths)
        # Under a chat template, a row's tail may have merged with its document's last token.
        overwrite_before(ids, ends[kept < left], self.template.after)
        return TokenRows(ids, ends - lengths, lengths, whole.pair_starts), np.cumsum(
            counts
        ) - counts

    @property
    def _adds_special_tokens(self) -> bool:
        return self._saved.add_special_tokens or not self._as_reference

    def _load(self, model: Model, files: ModelFiles, guarded: bool) -> Tokenizer:
        """`guarded` says that no text may give a control id."""
        control_tokens = self.options.control_tokens and not guarded
        if isinstance(model, Tokenizer):
            if model.control_tokens and not self.options.control_tokens:
                raise InputError("control_tokens=False needs a Tokenizer that was loaded with it")
            control_tokens = control_tokens and model.control_tokens
            # On another machine than a local model's, the Tokenizer is all that there is.
            can_rebuild = self._as_reference and (files.revision or files.tokenizer_path.exists())
            if model.control_tokens == control_tokens and (model.rebuilt or not can_rebuild):
                return model
        return Tokenizer.from_files(files, control_tokens, rebuilt=self._as_reference)

    def _choose_prompt(self, files: ModelFiles) -> str:
        if self.options.prompt is not None:
            return self.options.prompt
        name = self.options.prompt_name or (
            self._saved.default_prompt if self._as_reference else None
        )
        if name is not None and name not in self._saved.prompts:
            names = ", ".join(self._saved.prompts) or "none"
            raise InputError(f"{files.name} has no prompt named {name!r}; it has {names}")
        return "" if name is None else self._saved.prompts[name]

    def _choose_length(self, positions: int | None) -> int | None:
        asked = self.options.max_length
        if positions and asked and asked > positions:
            raise InputError(f"max_length is {asked}, but the model takes {positions}")
        cuts = self._saved.truncation or not self._as_reference or self.options.windows > 1
        return asked or (self._saved.max_length if cuts else None)

    def _window_shapes(
        self, lengths: NDArray[np.integer], pair_starts: NDArray[np.integer]
    ) -> tuple[NDArray[np.integer], NDArray[np.integer], NDArray[np.integer]]:
        """For each row: document tokens in a window, the step, and the windows it needs."""
        document = lengths - pair_starts - len(self.template.after)
        widths = np.maximum((self.max_length or 0) - (lengths - document), 1)
        overlap = self.options.window_overlap
        steps = widths - (widths // 4 if overlap is None else np.minimum(overlap, widths - 1))
        return widths, steps, 1 + -(-np.maximum(document - widths, 0) // steps)
