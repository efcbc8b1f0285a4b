"""Parses the `model` of tokenizer.json, if it is of a kind that the kernel implements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok.tokenizing.compiler.fields import Field


@dataclass(frozen=True)
class Unigram:
    pieces: list[str]
    ids: NDArray[np.int32]
    unk_id: int
    scores: NDArray[np.float64]
    byte_fallback: bool


@dataclass(frozen=True)
class WordPiece:
    pieces: list[str]
    ids: NDArray[np.int32]
    unk_id: int
    prefix: str
    longest_word: int


@dataclass(frozen=True)
class Bpe:
    pieces: list[str]
    ids: NDArray[np.int32]
    merges: NDArray[np.int64]  # by rank: the left, right and merged piece, as places in `pieces`
    ignore_merges: bool
    spells_unknown: bool  # whether a character without a piece gives an id; if not, it is dropped


Model = Unigram | WordPiece | Bpe


def parse_model(model: Field) -> Model:
    kind = model["type"].read(str, None)
    if kind is None:  # old files leave it to the fields
        marks = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_token": "WordLevel"}
        kind = next((name for key, name in marks.items() if key in model.value), "Unigram")
    if kind not in PARSERS:
        model.unsupported(f"the model {kind}")
    result = PARSERS[kind](model)
    model["vocab"].check_text("".join(result.pieces))
    return result


def _scored_pieces(vocab: list[Any]) -> tuple[list[str], NDArray[np.float64]] | None:
    if set(map(type, vocab)) - {list} or set(map(len, vocab)) - {2}:
        return None
    pieces, scores = [entry[0] for entry in vocab], [entry[1] for entry in vocab]
    if set(map(type, pieces)) - {str} or set(map(type, scores)) - {float, int}:
        return None
    try:
        return pieces, np.array(scores, np.float64)
    except OverflowError:
        return None


def _unigram(model: Field) -> Unigram:
    vocab = model["vocab"].read(list)
    if (columns := _scored_pieces(vocab)) is None:
        row = next(i for i, entry in enumerate(vocab) if _scored_pieces([entry]) is None)
        Field(vocab[row], f"model.vocab[{row}]").expected("a piece and its score")
    pieces, scores = columns
    if not np.isfinite(scores).all():
        model["vocab"].invalid(f"has a score that is not finite, at {np.isfinite(scores).argmin()}")
    unk_id = model["unk_id"].read(int, None)
    if unk_id is None:
        model["unk_id"].unsupported("Unigram without an unknown token")
    if unk_id >= len(pieces):
        model["unk_id"].invalid(f"is {unk_id}, but the vocabulary has {len(pieces)} pieces")
    # The reference looks a fused run of unknown text up once more; these could then match.
    unk = pieces[unk_id]
    if len(unk) < 2 or "\0".join(pieces).count(unk) > 1:
        model["unk_id"].unsupported("an unknown token that is one character or in another piece")
    if scores.min() > 0 or np.abs(scores).max() > 1e9:
        model["vocab"].unsupported("scores that are not log probabilities")
    ids = np.arange(len(pieces), dtype=np.int32)
    return Unigram(pieces, ids, unk_id, scores, model["byte_fallback"].read(bool, False))


def _numbered_pieces(model: Field) -> dict[str, int]:
    vocab = model["vocab"].read(dict)
    for piece, id in vocab.items():
        if type(id) is not int or not 0 <= id < 2**31:
            model["vocab"][piece].read(int)
    return vocab


def _wordpiece(model: Field) -> WordPiece:
    vocab = _numbered_pieces(model)
    unk = model["unk_token"].read(str)
    if unk not in vocab:
        model["unk_token"].invalid(f"is {unk!a:.60}, which is not in the vocabulary")
    return WordPiece(
        list(vocab),
        np.array(list(vocab.values()), np.int32),
        vocab[unk],
        model["continuing_subword_prefix"].read(str),
        model["max_input_chars_per_word"].read(int),
    )


def _bpe(model: Field) -> Bpe:
    vocab = _numbered_pieces(model)
    for name in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model[name].read(str, ""):
            model[name].unsupported(f"BPE with the affix {model[name].value!a:.60}")
    if model["dropout"].value not in (None, 0):
        model["dropout"].unsupported("BPE with dropout")
    if len(set(vocab.values())) < len(vocab):
        model["vocab"].unsupported("BPE with two pieces that share an id")
    has_unk = model["unk_token"].read(str, None) is not None
    return Bpe(
        list(vocab),
        np.array(list(vocab.values()), np.int32),
        _merges(model["merges"], {piece: place for place, piece in enumerate(vocab)}),
        model["ignore_merges"].read(bool, False),
        model["byte_fallback"].read(bool, False) or has_unk,
    )


def _merges(field: Field, places: dict[str, int]) -> NDArray[np.int64]:
    """A file has either pairs, or strings with a space between the two pieces."""
    entries = field.read(list)
    as_strings = all(type(entry) is str for entry in entries)
    found: list[int] = []
    for row, entry in enumerate(entries):
        if as_strings and entry.startswith("#version"):
            continue
        match entry.split(" ") if as_strings else entry:
            case [str(left), str(right)]:
                try:
                    found += places[left], places[right], places[left + right]
                except KeyError as error:
                    problem = f"needs {error.args[0]!a:.60}, which is not in the vocabulary"
                    Field(entry, f"{field.path}[{row}]").invalid(problem)
            case _:
                Field(entry, f"{field.path}[{row}]").expected("two pieces")
    return np.array(found, np.int64).reshape(-1, 3)


PARSERS: dict[str, Callable[[Field], Model]] = {
    "Unigram": _unigram,
    "WordPiece": _wordpiece,
    "BPE": _bpe,
}
