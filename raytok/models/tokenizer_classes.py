"""The tokenizer classes of transformers that rerankers use.

A class takes the vocabulary from tokenizer.json, and builds the steps around it anew from
tokenizer_config.json. Each function here does the same to the parsed file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LOWERCASE = {"type": "Lowercase"}


@dataclass(frozen=True)
class TokenizerClass:
    model: str  # the kind of vocabulary that it takes
    build: Callable[[Json, Json], None]
    tokens: dict[str, str]  # its default special tokens
    # A pair's pieces: A and B are the texts, other words are tokens, and ":1" is a type id.
    pair: str | None = None
    type_ids: bool = False


def steps(spec: Json, stage: str) -> list[Json]:
    """The steps of the "normalizer" or the "pre_tokenizer", as a flat list."""
    found = spec.get(stage)
    if not found or found["type"] != "Sequence":
        return [found] if found else []
    inner = found[stage.replace("_", "") + "s"]
    return [step for entry in inner for step in steps({stage: entry}, stage)]


def set_steps(spec: Json, stage: str, new: list[Json]) -> None:
    spec[stage] = {"type": "Sequence", stage.replace("_", "") + "s": new} if new else None


def switches(spec: Json) -> Json:
    """The settings that a pipeline stands for."""
    found = {
        step["type"]: step for step in steps(spec, "normalizer") + steps(spec, "pre_tokenizer")
    }
    bert = found.get("BertNormalizer", {})
    prefix = found.get("ByteLevel", {}).get("add_prefix_space", False)
    if "Metaspace" in found:
        prefix = found["Metaspace"].get("prepend_scheme", "always") == "always"
    return {
        "do_lower_case": "Lowercase" in found or bert.get("lowercase", False),
        "strip_accents": bert.get("strip_accents"),
        "tokenize_chinese_chars": bert.get("handle_chinese_chars"),
        "split_by_punct": "Punctuation" in found,
        "add_prefix_space": prefix,
    }


def _bert(spec: Json, config: Json) -> None:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
        "strip_accents": config.get("strip_accents"),
        "lowercase": config.get("do_lower_case", True),
    }
    set_steps(spec, "normalizer", [normalizer])
    set_steps(spec, "pre_tokenizer", [{"type": "BertPreTokenizer"}])
    spec["model"] |= {
        "unk_token": config["unk_token"],
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }


def _charsmap(spec: Json) -> list[Json]:
    return [step for step in steps(spec, "normalizer") if step["type"] == "Precompiled"][:1]


def _metaspace(scheme: str) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}


def _replace(pattern: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": " "}


def _xlm_roberta(spec: Json, config: Json) -> None:
    marker = _metaspace("always" if config.get("add_prefix_space", True) else "never")
    set_steps(spec, "normalizer", _charsmap(spec))
    set_steps(spec, "pre_tokenizer", [{"type": "WhitespaceSplit"}, marker])
    spec["model"] |= {"unk_id": 3, "byte_fallback": False}


def _deberta(spec: Json, config: Json) -> None:
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    normalizers = [_replace(r"\s{2,}|[\n\r\t]"), {"type": "NFC"}, strip]
    if charsmap := _charsmap(spec):
        normalizers = [*charsmap, strip, _replace(" {2,}")]
    splitters = [_metaspace("always" if config.get("add_prefix_space", True) else "first")]
    if config.get("do_lower_case"):
        normalizers.insert(0, LOWERCASE)
    if config.get("split_by_punct"):
        splitters.insert(0, {"type": "Punctuation", "behavior": "Isolated"})
    set_steps(spec, "normalizer", normalizers)
    set_steps(spec, "pre_tokenizer", splitters)
    vocab, unknown = spec["model"]["vocab"], [config["unk_token"], 0.0]
    unk_id = vocab.index(unknown) if unknown in vocab else config.get("unk_id", 1)
    spec["model"] |= {"unk_id": unk_id, "byte_fallback": False}


def _gpt2(spec: Json, config: Json) -> None:
    prefix = bool(config.get("add_prefix_space"))
    spec["normalizer"] = None
    spec["pre_tokenizer"] = {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": True,
    }
    spec["model"] = {"type": "BPE"} | {key: spec["model"][key] for key in ("vocab", "merges")}


def _qwen(spec: Json, config: Json) -> None:
    _gpt2(spec, config)
    split = {
        "type": "Split",
        "pattern": {"Regex": QWEN_PATTERN},
        "behavior": "Isolated",
        "invert": False,
    }
    spec["normalizer"] = {"type": "NFC"}
    set_steps(spec, "pre_tokenizer", [split, spec["pre_tokenizer"] | {"use_regex": False}])


def _tokens(**texts: str) -> dict[str, str]:
    return {f"{role}_token": text for role, text in texts.items()}


BERT = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
ROBERTA = _tokens(
    bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"
)
END = "<|endoftext|>"
BERT_PAIR = "cls A sep B:1 sep:1"
CLASSES = {
    "BertTokenizer": TokenizerClass("WordPiece", _bert, BERT, BERT_PAIR, type_ids=True),
    "DistilBertTokenizer": TokenizerClass("WordPiece", _bert, BERT, BERT_PAIR),
    "XLMRobertaTokenizer": TokenizerClass("Unigram", _xlm_roberta, ROBERTA, "bos A eos eos B eos"),
    "DebertaV2Tokenizer": TokenizerClass(
        "Unigram", _deberta, _tokens(bos="[CLS]", eos="[SEP]") | BERT, BERT_PAIR, type_ids=True
    ),
    "RobertaTokenizer": TokenizerClass("BPE", _gpt2, ROBERTA),
    "GPT2Tokenizer": TokenizerClass("BPE", _gpt2, _tokens(bos=END, eos=END, unk=END)),
    "Qwen2Tokenizer": TokenizerClass("BPE", _qwen, _tokens(eos=END, unk=END, pad=END)),
}
# The settings that each way of building reads.
SWITCHES: dict[Callable[[Json, Json], None], tuple[str, ...]] = {
    _bert: ("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
    _deberta: ("do_lower_case", "split_by_punct", "add_prefix_space"),
    _xlm_roberta: ("add_prefix_space",),
    _gpt2: ("add_prefix_space",),
    _qwen: ("add_prefix_space",),
}
GENERIC = "TokenizersBackend"  # it takes tokenizer.json as it is
# The class of a model whose files name none.
DEFAULT_CLASSES = {
    None: GENERIC,
    "bert": "BertTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
    "distilbert": "BertTokenizer",
    "electra": "BertTokenizer",
    "gpt2": "GPT2Tokenizer",
    "llama": GENERIC,
    "modernbert": GENERIC,
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
IGNORE_NAMED_CLASS = ("modernbert", "qwen2")


def class_name(config: Json, tokenizer_config: Json) -> str | None:
    """The class that AutoTokenizer picks; None if only transformers can tell."""
    model_type = config.get("model_type")
    named = tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class")
    if not named or model_type in IGNORE_NAMED_CLASS:
        return DEFAULT_CLASSES.get(model_type)
    name = named.removesuffix("Fast")
    return {"PreTrainedTokenizer": GENERIC, "ElectraTokenizer": "BertTokenizer"}.get(name, name)
