"""Cuts long texts into chunks that fit a model.

The kernel finds the places where a text may be cut, and the units between them are encoded, each
alone, to count their tokens. Chunks are filled by those counts, and then encoded for their real
ids. The rare one that turns out too long is cut again.
"""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raytok._kernels import codes, cuts
from raytok.checks import choice, whole_number
from raytok.errors import InputError
from raytok.tokenizing.batch import PROBLEMS
from raytok.tokenizing.columns import as_texts

if TYPE_CHECKING:
    from raytok.tokenizing.tokenizer import Tokenizer

Places = NDArray[np.int64]
SLACK = 3  # tokens: a chunk's first word may take more of them without its space
LONG_WORD = 8  # tokens; a word is cut only if it has more than these, and a third of a chunk
SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "start": pa.int64(),
        "end": pa.int64(),
        "text": pa.large_string(),
        "input_ids": pa.list_(pa.int32()),
    }
)


@dataclass(frozen=True)
class Stretches:
    """Valid UTF-8 texts, laid end to end in `data`."""

    data: NDArray[np.uint8]
    offsets: Places

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def gather(self, starts: Places, ends: Places) -> "Stretches":
        offsets = np.concatenate([[0], np.cumsum(ends - starts)])
        return Stretches(cuts.gather(self.data, starts, offsets), offsets)


def chunk_texts(
    tokenizer: "Tokenizer", texts: Any, max_length: int | None, overlap: int, errors: str
) -> tuple[pa.Table, NDArray[np.uint8]]:
    """Return the chunks, and each text's status. A text that has a problem has no chunks."""
    limit = (
        tokenizer.max_length if max_length is None else whole_number("max_length", max_length, 1)
    )
    if limit is None:
        raise InputError(f"{tokenizer.files.name} states no length limit: pass max_length")
    room = limit - tokenizer.single_template.size
    if room < 1:
        raise InputError(f"max_length is {limit}, which the special tokens alone fill")
    if whole_number("overlap", overlap, 0) >= room:
        raise InputError(f"overlap is {overlap}, but a chunk has room for only {room} tokens")
    source, statuses = _read(tokenizer, texts, errors)
    bounds = source.offsets[:-1].copy(), source.offsets[1:].copy()
    chunks = Chunker(tokenizer, limit).cut(source, *bounds, room - min(SLACK, room // 16), overlap)
    starts, ends = chunks["start"].to_numpy(), chunks["end"].to_numpy()
    rows = np.searchsorted(source.offsets, starts, "right") - 1
    # Counting anew from each text's start would be quadratic.
    is_first = np.diff(rows, prepend=-1) != 0
    places = np.stack([np.where(is_first, source.offsets[rows], starts), starts, ends], 1)
    origins, starts, ends = cuts.count_characters(source.data, places.ravel()).reshape(-1, 3).T
    origins = origins[is_first][np.cumsum(is_first) - 1]
    columns = [rows, starts - origins, ends - origins, chunks["text"], chunks["input_ids"]]
    return pa.table(columns, schema=SCHEMA), statuses


def _read(tokenizer: "Tokenizer", texts: Any, errors: str) -> tuple[Stretches, NDArray[np.uint8]]:
    choice("errors", errors, ("raise", "null"))
    values = as_texts(texts, "texts").values
    try:
        array = pa.array(values, pa.large_string()) if isinstance(values, tuple) else values
        array.validate(full=True)
        statuses = array.is_null().to_numpy(zero_copy_only=False) * np.uint8(codes.MISSING)
        if array.nbytes > codes.MAX_TEXT:
            statuses[np.diff(_buffers(array).offsets) > codes.MAX_TEXT] = codes.OVERSIZED
    except (UnicodeError, pa.ArrowInvalid):
        statuses = tokenizer.encode_batch(values, errors="null").statuses
        if isinstance(values, tuple):
            kept = zip(values, statuses, strict=True)
            array = pa.array([None if status else text for text, status in kept], pa.large_string())
    if errors == "raise" and statuses.max(initial=0) > codes.MISSING:
        row = int((statuses > codes.MISSING).argmax())
        raise InputError(f"texts, row {row}: {PROBLEMS[statuses[row]]}")
    source = _buffers(array)
    if statuses.any():  # Arrow may keep bytes under a null
        starts = source.offsets[:-1]
        source = source.gather(starts, np.where(statuses, starts, source.offsets[1:]))
    return source, statuses


def _buffers(array: pa.Array) -> Stretches:
    if not len(array):
        return Stretches(np.empty(0, np.uint8), np.zeros(1, np.int64))
    array = array.cast(pa.large_string())
    _, offsets, data = array.buffers()
    places = np.frombuffer(offsets, np.int64, array.offset + len(array) + 1)[array.offset :]
    return Stretches(np.frombuffer(data or b"", np.uint8), places)


class Chunker:
    """Its tables have `start` and `end` in bytes of the data, `text` and `input_ids`."""

    def __init__(self, tokenizer: "Tokenizer", limit: int) -> None:
        self._tokenizer, self._limit = tokenizer, limit

    def cut(
        self, texts: Stretches, starts: Places, ends: Places, room: int, overlap: int
    ) -> pa.Table:
        """A stretch that fits stays whole. Others are cut to about `room` tokens."""
        cuts.trim(texts.data, starts, ends)
        starts, ends = starts[starts < ends], ends[starts < ends]
        stretches = texts.gather(starts, ends)
        array = stretches.to_arrow()
        batch = self._tokenizer.encode_batch(array, max_length=self._limit)  # it stops early
        table = pa.table(
            {"start": starts, "end": ends, "text": array, "input_ids": batch.to_arrow()}
        )
        long = batch.truncated
        if not long.any():
            return table
        parts = stretches if long.all() else texts.gather(starts[long], ends[long])
        firsts, lasts = self._choose(parts, room, overlap)
        shifts = (starts[long] - parts.offsets[:-1])[
            np.searchsorted(parts.offsets, firsts, "right") - 1
        ]
        inner = self.cut(texts, firsts + shifts, lasts + shifts, room * 2 // 3, overlap * 2 // 3)
        if long.all():
            return inner
        return pa.concat_tables([table.filter(~long), inner]).sort_by("start")

    def _choose(self, texts: Stretches, room: int, overlap: int) -> tuple[Places, Places]:
        """Where chunks start and end, by the counts of their units."""
        if room < 1:
            text = texts.to_arrow()[0].as_py()
            raise InputError(f"max_length is {self._limit}, too little for {text!r:.20} alone")
        step = max(1, min(room // 2, overlap or room))  # bytes, so a unit has at most these tokens
        places, levels = cuts.find_cuts(texts.data, texts.offsets, step)
        counts = self._count(Stretches(texts.data, places))
        longest = min(room, max(LONG_WORD, min(room // 3, overlap or room)))
        places, levels, counts = self._split_words(texts, places, levels, counts, longest, room)
        totals = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        firsts, lasts = cuts.choose_chunks(totals, levels, room, overlap)
        return places[firsts], places[lasts]

    def _count(self, units: Stretches) -> NDArray[np.int32]:
        return self._tokenizer.encode_batch(units.to_arrow(), add_special_tokens=False).lengths

    def _split_words(
        self,
        texts: Stretches,
        places: Places,
        levels: NDArray[np.uint8],
        counts: NDArray[np.int32],
        longest: int,
        room: int,
    ) -> tuple[Places, NDArray[np.uint8], NDArray[np.int32]]:
        """Add cuts between graphemes, until no unit has over `longest` tokens or can be split."""
        whole = np.zeros(len(counts), bool)  # units that cannot be split
        while len(long := np.flatnonzero((counts > longest) & ~whole)):
            inner = [
                start + _split(texts.data[start:end].tobytes(), count / longest, count > room)
                for start, end, count in zip(
                    places[long], places[long + 1], counts[long], strict=True
                )
            ]
            sizes = np.array([len(added) for added in inner])
            whole[long[sizes == 0]] = True
            before = np.repeat(long + 1, sizes)
            places = np.insert(places, before, np.concatenate(inner))
            levels = np.insert(levels, before, cuts.Level.GRAPHEME)
            counts[long[sizes > 0]] = -1
            counts, whole = np.insert(counts, before, -1), np.insert(whole, before, False)
            new = np.flatnonzero(counts < 0)
            counts[new] = self._count(texts.gather(places[new], places[new + 1]))
        return places, levels, counts


def _split(word: bytes, excess: float, must: bool) -> Places:
    """The inner cuts of a word that has `excess` times the tokens that a unit should. If it `must`
    be cut, one endless grapheme is cut between its characters."""
    import regex

    text = word.decode()
    size = min(max(1, int(len(text) / excess / 2)), 10_000)
    pieces = regex.findall(rf"\X{{1,{size}}}", text)
    if len(pieces) == 1:
        pieces = regex.findall(r"\X", text)
    if len(pieces) == 1 and must:
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
    return np.array(list(itertools.accumulate(len(p.encode()) for p in pieces[:-1])), np.int64)
