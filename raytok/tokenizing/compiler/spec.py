"""Parses the steps of tokenizer.json that the kernel implements, and refuses others by name."""

import base64
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytok._kernels import tables
from raytok.tokenizing.compiler.charsmap import read_charsmap
from raytok.tokenizing.compiler.fields import Field
from raytok.tokenizing.compiler.special_tokens import AddedToken, parse_added_tokens

PREPEND = {"never": tables.NEVER, "first": tables.FIRST, "always": tables.ALWAYS}


@dataclass(frozen=True)
class Precompiled:
    mapping: dict[str, str]


@dataclass(frozen=True)
class BertNormalizer:
    clean_text: bool
    handle_chinese_chars: bool
    strip_accents: bool
    lowercase: bool


@dataclass(frozen=True)
class Strip:
    left: bool
    right: bool


@dataclass(frozen=True)
class CollapseSpaces:
    content: str


Normalizer = Precompiled | BertNormalizer | Strip | CollapseSpaces


@dataclass(frozen=True)
class PreTokenizer:
    whitespace: bool = False
    punctuation: bool = False
    marker: str = ""  # Metaspace's replacement
    prepend: int = tables.NEVER
    marker_splits: bool = False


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
class Spec:
    added: list[AddedToken]
    normalizers: list[Normalizer]
    pre_tokenizer: PreTokenizer
    model: Unigram | WordPiece


def parse_spec(root: Field) -> Spec:
    model = _model(root["model"])
    normalizers = [_normalizer(step) for step in root["normalizer"].steps("normalizers")]
    if sum(isinstance(step, Precompiled | BertNormalizer) for step in normalizers) > 1:
        root["normalizer"].unsupported("more than one Precompiled or BertNormalizer")
    pre_tokenizer = _pre_tokenizer(root["pre_tokenizer"])
    if pre_tokenizer.prepend == tables.FIRST and normalizers:
        # The reference decides "first" by character offsets, which the kernel does not track.
        root["pre_tokenizer"].unsupported("prepend_scheme 'first' after a normalizer")
    return Spec(_added_tokens(root, model), normalizers, pre_tokenizer, model)


def _added_tokens(root: Field, model: Unigram | WordPiece) -> list[AddedToken]:
    """Number the tokens as the reference does: by the vocabulary, else after it."""
    tokens = [token for token in parse_added_tokens(root) if token.content]
    contents = {token.content for token in tokens}
    if len(contents) < len(tokens):
        root["added_tokens"].unsupported("a token that is listed twice")
    ids = {piece: int(model.ids[i]) for i, piece in enumerate(model.pieces) if piece in contents}
    new = (token.content for token in tokens if token.content not in ids)
    ids |= {content: len(model.pieces) + i for i, content in enumerate(new)}
    return [replace(token, id=ids[token.content]) for token in tokens]


def _normalizer(step: Field) -> Normalizer:
    kind = step["type"].read(str)
    if kind == "Precompiled":
        field = step["precompiled_charsmap"]
        encoded = field.read(str)
        try:
            return Precompiled(read_charsmap(base64.b64decode(encoded, validate=True)))
        except ValueError as error:
            field.invalid(f"is damaged: {error}")
    if kind == "BertNormalizer":
        lowercase = step["lowercase"].read(bool)
        return BertNormalizer(
            step["clean_text"].read(bool),
            step["handle_chinese_chars"].read(bool),
            step["strip_accents"].read(bool, lowercase),
            lowercase,
        )
    if kind == "Strip":
        return Strip(step["strip_left"].read(bool), step["strip_right"].read(bool))
    if kind == "Replace":
        if step["pattern"].read(dict) != {"Regex": " {2,}"}:
            step.unsupported(f"Replace with the pattern {step['pattern'].value!a:.60}")
        return CollapseSpaces(step["content"].read(str))
    return step.unsupported(f"the normalizer {kind}")


def _pre_tokenizer(stage: Field) -> PreTokenizer:
    result = PreTokenizer()
    for step in stage.steps("pretokenizers"):
        kind = step["type"].read(str)
        if result.marker:
            step.unsupported(f"{kind} after Metaspace")
        if kind == "WhitespaceSplit":
            result = replace(result, whitespace=True)
        elif kind == "BertPreTokenizer":
            result = replace(result, whitespace=True, punctuation=True)
        elif kind == "Metaspace":
            marker = step["replacement"].read(str)
            if len(marker) != 1:
                step["replacement"].expected("one character")
            scheme = step["prepend_scheme"].read(str, "always")
            if scheme not in PREPEND:
                step["prepend_scheme"].expected(" or ".join(PREPEND))
            if not step["add_prefix_space"].read(bool, True) and scheme != "never":
                step["add_prefix_space"].invalid("is false, but prepend_scheme is not 'never'")
            splits = step["split"].read(bool, True)
            result = replace(result, marker=marker, prepend=PREPEND[scheme], marker_splits=splits)
        else:
            step.unsupported(f"the pre-tokenizer {kind}")
    return result


def _model(model: Field) -> Unigram | WordPiece:
    kind = model["type"].read(str, None)
    if kind is None:  # old files leave it to the fields
        marks = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_token": "WordLevel"}
        kind = next((name for key, name in marks.items() if key in model.value), "Unigram")
    if kind not in ("Unigram", "WordPiece"):
        model.unsupported(f"the model {kind}")
    result = _unigram(model) if kind == "Unigram" else _wordpiece(model)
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


def _wordpiece(model: Field) -> WordPiece:
    vocab = model["vocab"].read(dict)
    for piece, id in vocab.items():
        if type(id) is not int or not 0 <= id < 2**31:
            model["vocab"][piece].read(int)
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
