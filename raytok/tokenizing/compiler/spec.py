"""Parses the steps of tokenizer.json that the kernel implements, and refuses others by name."""

import base64
from dataclasses import dataclass, replace

from raytok._kernels import tables
from raytok.tokenizing.compiler.charsmap import read_charsmap
from raytok.tokenizing.compiler.fields import Field
from raytok.tokenizing.compiler.model_spec import Bpe, Model, parse_model
from raytok.tokenizing.compiler.special_tokens import AddedToken, parse_added_tokens

PREPEND = {"never": tables.NEVER, "first": tables.FIRST, "always": tables.ALWAYS}
_QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {  # those that kernels/splitters/patterns.pxd scans
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+": tables.GPT2,
    _QWEN: tables.QWEN,
    _QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|"): tables.LLAMA3,
}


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


@dataclass(frozen=True)
class Nfc:
    pass


Normalizer = Precompiled | BertNormalizer | Strip | CollapseSpaces | Nfc


@dataclass(frozen=True)
class PreTokenizer:
    whitespace: bool = False
    punctuation: bool = False
    marker: str = ""  # Metaspace's replacement
    prepend: int = tables.NEVER
    marker_splits: bool = False


@dataclass(frozen=True)
class ByteLevel:
    """All of BPE's pre-tokenizers."""

    pattern: int
    digits: int
    prefix_space: bool


@dataclass(frozen=True)
class Spec:
    added: list[AddedToken]
    normalizers: list[Normalizer]
    pre_tokenizer: PreTokenizer | ByteLevel
    model: Model


def parse_spec(root: Field) -> Spec:
    model = parse_model(root["model"])
    if isinstance(model, Bpe):
        byte_level = _byte_level(root["pre_tokenizer"])
        return Spec(_added_tokens(root, model), _nfc(root["normalizer"]), byte_level, model)
    normalizers = [_normalizer(step) for step in root["normalizer"].steps("normalizers")]
    if sum(isinstance(step, Precompiled | BertNormalizer) for step in normalizers) > 1:
        root["normalizer"].unsupported("more than one Precompiled or BertNormalizer")
    pre_tokenizer = _pre_tokenizer(root["pre_tokenizer"])
    if pre_tokenizer.prepend == tables.FIRST and normalizers:
        # The reference decides "first" by character offsets, which the kernel does not track.
        root["pre_tokenizer"].unsupported("prepend_scheme 'first' after a normalizer")
    return Spec(_added_tokens(root, model), normalizers, pre_tokenizer, model)


def _added_tokens(root: Field, model: Model) -> list[AddedToken]:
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


def _nfc(stage: Field) -> list[Normalizer]:
    steps = stage.steps("normalizers")
    for step in steps:
        if step["type"].read(str) != "NFC":
            step.unsupported(f"the normalizer {step['type'].value} before BPE")
    return [Nfc()] if steps else []


def _byte_level(stage: Field) -> ByteLevel:
    """Accept Digits, then Split, then ByteLevel, with one pattern between the last two."""
    steps = stage.steps("pretokenizers")
    if not steps or steps[-1]["type"].read(str) != "ByteLevel":
        stage.unsupported("BPE whose last pre-tokenizer is not ByteLevel")
    *before, last = steps
    prefix_space = last["add_prefix_space"].read(bool)
    if prefix_space and before:
        last.unsupported("add_prefix_space after another pre-tokenizer")
    digits = tables.NO_DIGITS
    if before and before[0]["type"].read(str) == "Digits":
        single = before.pop(0)["individual_digits"].read(bool)
        digits = tables.SINGLE_DIGITS if single else tables.DIGIT_RUNS
    patterns = [_pattern(step) for step in before]
    if last["use_regex"].read(bool, True):
        patterns.append(tables.GPT2)
    if len(patterns) != 1:
        stage.unsupported(f"ByteLevel with {len(patterns)} split patterns")
    return ByteLevel(patterns[0], digits, prefix_space)


def _pattern(step: Field) -> int:
    if step["type"].read(str) != "Split":
        step.unsupported(f"the pre-tokenizer {step['type'].value} at this place before ByteLevel")
    regex = step["pattern"]["Regex"].read(str, None)
    if regex not in PATTERNS:
        step.unsupported(f"Split with the pattern {step['pattern'].value!a:.60}")
    # These patterns match every character, so nothing lies between the matches.
    behavior = step["behavior"].read(str), step["invert"].read(bool)
    if behavior not in (("Isolated", False), ("Removed", True)):
        step.unsupported(f"Split with the behavior {behavior[0]} and invert={behavior[1]}")
    return PATTERNS[regex]
