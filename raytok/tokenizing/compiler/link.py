"""From the bytes of tokenizer.json to an image, for the kernel if it has every step."""

import dataclasses
import gc
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from raytok._kernels import encoder, parsing, tables, trie
from raytok.errors import InvalidTokenizerError, UnsupportedTokenizerError
from raytok.tokenizing.compiler.bpe import build_bpe
from raytok.tokenizing.compiler.byte_level import build_byte_level
from raytok.tokenizing.compiler.characters import Characters
from raytok.tokenizing.compiler.fields import Field
from raytok.tokenizing.compiler.library import load_library
from raytok.tokenizing.compiler.model_spec import Bpe, Unigram, WordPiece
from raytok.tokenizing.compiler.part import Part
from raytok.tokenizing.compiler.shortcuts import build_shortcuts
from raytok.tokenizing.compiler.spec import ByteLevel, Spec, parse_spec
from raytok.tokenizing.compiler.special_tokens import (
    AddedToken,
    parse_added_tokens,
    parse_pad_id,
    parse_templates,
)
from raytok.tokenizing.compiler.unicode import code_points
from raytok.tokenizing.compiler.unigram import build_unigram
from raytok.tokenizing.compiler.wordpiece import build_wordpiece
from raytok.tokenizing.image import Image

Edit = Callable[[dict[str, Any]], None]


def compile_image(
    source: bytes, control_tokens: bool, exact_scores: bool = False, edit: Edit | None = None
) -> Image:
    """`exact_scores` reads Unigram scores as transformers does, not as `tokenizers` rounds them.

    `edit` changes the parsed file before it is compiled.
    """
    collecting = gc.isenabled()
    gc.disable()  # collections over the vocabulary's small lists would double the time
    try:
        return _compile(source, control_tokens, exact_scores, edit)
    except RecursionError:
        raise InvalidTokenizerError("it is nested too deeply") from None
    finally:
        if collecting:
            gc.enable()


def _compile(source: bytes, control_tokens: bool, exact_scores: bool, edit: Edit | None) -> Image:
    try:
        root = Field(json.loads(source, parse_float=float if exact_scores else parsing.parse_float))
    except ValueError as error:
        raise InvalidTokenizerError(f"it is not JSON: {error}") from None
    if edit:
        parse_added_tokens(root)  # a malformed file is named as such
        try:
            edit(root.value)
        except (AttributeError, LookupError, TypeError) as error:
            raise InvalidTokenizerError(f"it does not fit the saved settings: {error!r}") from None
    single, pair = parse_templates(root)
    template_ids = {id for t in (single, pair) for id in t.before + t.between + t.after}
    header = {
        "single": dataclasses.asdict(single),
        "pair": dataclasses.asdict(pair),
        "pad_id": parse_pad_id(root),
        "control_tokens": control_tokens,
        "marks_start": any(
            step["prepend_scheme"].value == "first"
            for step in root["pre_tokenizer"].steps("pretokenizers")
        ),
        "special": [dataclasses.asdict(t) for t in parse_added_tokens(root) if t.special],
    }
    try:
        spec, hidden = parse_spec(root), set()
        if not control_tokens:
            hidden = template_ids | {token.id for token in spec.added if token.special}
            spec = dataclasses.replace(spec, added=[t for t in spec.added if t.id not in hidden])
        whole = _kernel_tables(spec, hidden)
        return Image.pack(header | {"settings": whole.settings}, whole.arrays)
    except UnsupportedTokenizerError as error:
        reason = f"the kernel lacks {error}"
        special = [token.content for token in parse_added_tokens(root) if token.special]
        source = json.dumps(root.value).encode() if edit else source
        load_library(source, reason)  # fails now, and not from the cache, on a file that it refuses
        header |= {"reason": reason, "control": [special, sorted(template_ids)]}
        return Image.pack(header, {"source": np.frombuffer(source, np.uint8)})


def _kernel_tables(spec: Spec, hidden: set[int]) -> Part:
    chars, split, model = Characters(spec), spec.pre_tokenizer, spec.model
    spellings = _spell(spec.added, chars)
    match model:
        case Unigram():
            vocabulary, of_model = build_unigram(model, spellings, hidden)
        case WordPiece():
            vocabulary, of_model = build_wordpiece(model, spellings, hidden)
        case Bpe():
            vocabulary, of_model = build_bpe(model, spellings, hidden)
    labels = trie.FIRST_LABEL + np.arange(len(vocabulary.alphabet))
    chars.records["label"][vocabulary.alphabet] = labels
    if isinstance(split, ByteLevel):
        assert isinstance(model, Bpe)
        of_split = build_byte_level(split, model, chars, spellings, of_model.arrays["byte_ids"])
    else:
        settings = {
            "marker": ord(split.marker) if split.marker else -1,
            "prepend": split.prepend,
            "marker_splits": split.marker_splits,
            "splits_whitespace": split.whitespace,
        }
        assert not isinstance(model, Bpe)
        shortcuts = build_shortcuts(split, model, chars, spellings, vocabulary)
        of_split = Part({}, settings) | shortcuts
    return vocabulary.part | of_model | chars.part() | of_split


def _spell(tokens: list[AddedToken], chars: Characters) -> dict[AddedToken, str]:
    """Return the text that matches each added token: for some, its normalized content."""
    spellings = {token: token.content for token in tokens}
    normalized = [token for token in tokens if token.normalized]
    if normalized:
        contents = [code_points(token.content) for token in normalized]
        part = chars.part()
        results = encoder.normalize_texts(part.arrays, part.settings, contents)
        for token, points in zip(normalized, results, strict=True):
            spellings[token] = "".join(map(chr, points))
    if not all(spellings.values()) or len({spellings[t] for t in normalized}) < len(normalized):
        raise UnsupportedTokenizerError("added_tokens: tokens that normalize to nothing or alike")
    firsts = chars.records["flags"][[ord(spelling[0]) for spelling in spellings.values()]]
    if any(token.rstrip for token in tokens) and (firsts & tables.WHITESPACE).any():
        raise UnsupportedTokenizerError("added_tokens: rstrip beside a token of leading whitespace")
    return spellings
