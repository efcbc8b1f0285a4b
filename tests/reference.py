"""The models under test, each with its quirk, and the `tokenizers` library as their oracle."""

import functools
import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers

import raytok
from raytok.models.files import find_model

MMARCO = raytok.DEFAULT_MODEL
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
MXBAI = "mixedbread-ai/mxbai-rerank-xsmall-v1"
ROBERTA = "FacebookAI/roberta-base"
HUB = {
    "mmarco": MMARCO,  # <mask> strips to its left
    "xlm-roberta": "FacebookAI/xlm-roberta-base",  # scores that the oracle rounds wrongly
    "paraphrase": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",  # baked-in limits
    "mxbai": MXBAI,  # Strip before Precompiled, no WhitespaceSplit, a normalized added token
    "t5": "google-t5/t5-small",  # much unknown text, 103 added tokens
    "ms-marco": MS_MARCO,  # WordPiece, lowercased and without accents
    "mbert": "google-bert/bert-base-multilingual-cased",  # WordPiece, cased
    "roberta": ROBERTA,  # BPE, with normalized added tokens, of which <mask> strips to its left
    "gpt2": "openai-community/gpt2",  # BPE, with no template
    "modernbert": "answerdotai/ModernBERT-base",  # NFC, and added tokens that are runs of spaces
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",  # Digits, and bytes that have no piece
}
EDITED = ("bge-base", "bge-v2-m3", "gte")  # xlm-roberta-base's vocabulary in other pipelines
BPE_EDITS = {
    "roberta-prefixed": "roberta",  # ByteLevel with its prefix space
    "roberta-library": "roberta",  # with a step that changes no id, but which the kernel lacks
    "llama3-like": "modernbert",  # Llama 3's pattern, and ignore_merges
}
BPE_MODELS = ["roberta", "gpt2", "modernbert", "smollm2", "qwen", "roberta-prefixed", "llama3-like"]
KERNEL_MODELS = list(dict.fromkeys([*HUB, *EDITED, *BPE_MODELS]))

DATA = Path(os.environ.get("RAYTOK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public corpora are absent; RAYTOK_TEST_DATA names their folder"
)
CASES = [
    json.loads(line)["text"]
    for line in Path(__file__).with_name("texts.jsonl").read_bytes().splitlines()
]

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    **{
        name: r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + numbers
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        for name, numbers in (("qwen", r"\p{N}"), ("llama3", r"\p{N}{1,3}"))
    },
}


def split_bytes(pattern):
    """The pre-tokenizers of a byte-level pipeline that has a pattern of its own."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return [split | {"invert": False}, BYTE_LEVEL | {"use_regex": False}]


def in_sequence(steps):
    return {"type": "Sequence", "pretokenizers": steps}


def collapse(content):
    return {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content}


def strip(left, right):
    return {"type": "Strip", "strip_left": left, "strip_right": right}


@functools.cache
def precompiled():
    return json.loads(source("t5").read_bytes())["normalizer"]


@functools.cache
def source(name):
    """The path of a model's tokenizer.json."""
    if name in HUB:
        return find_model(HUB[name]).tokenizer_path
    edit = _qwen if name == "qwen" else _edited_bpe if name in BPE_EDITS else _edited_unigram
    return write_spec(Path(os.environ["RAYTOK_CACHE"], name), edit(name))


def _qwen(name):
    """NFC, a Split pattern, merges as pairs, and a vocabulary that joins much of Chinese."""
    if not DATA.exists():
        pytest.skip(needs_data.kwargs["reason"])
    return json.loads(gzip.decompress((DATA / "tokenizers" / f"{name}.json.gz").read_bytes()))


def _edited_bpe(name):
    spec = json.loads(source(BPE_EDITS[name]).read_bytes())
    if name == "roberta-prefixed":
        spec["pre_tokenizer"]["add_prefix_space"] = True
    elif name == "roberta-library":
        spec["normalizer"] = {"type": "Replace", "pattern": {"String": "a"}, "content": "a"}
    else:
        spec["pre_tokenizer"] = in_sequence(split_bytes(PATTERNS["llama3"]))
        spec["model"]["ignore_merges"] = True
        del spec["model"]["merges"][::50]  # so that some pieces are only ever found whole
    return spec


def _edited_unigram(name):
    spec = json.loads(source("xlm-roberta").read_bytes())
    spec["added_tokens"][-1] |= {"lstrip": True, "normalized": name == "bge-base"}
    if name == "gte":
        spec["truncation"] = {"max_length": 512, "strategy": "LongestFirst", "stride": 0}
        spec["padding"] = {
            "strategy": {"Fixed": 512},
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": 1,
            "pad_type_id": 0,
            "pad_token": "<pad>",
        }
    else:
        after = [collapse(" ")] if name == "bge-base" else [strip(False, True), collapse("▁")]
        spec["normalizer"] = {"type": "Sequence", "normalizers": [precompiled(), *after]}
        spec["pre_tokenizer"] = METASPACE
    return spec


def write_spec(folder, spec):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return folder / "tokenizer.json"


def load_both(path):
    oracle = tokenizers.Tokenizer.from_file(str(path))
    oracle.no_padding()
    oracle.no_truncation()
    return raytok.Tokenizer.from_pretrained(path), oracle


@functools.cache
def both(name):
    return load_both(source(name))


def mismatches(tokenizer, oracle, texts):
    """The texts whose ids differ, on a cold or a warm word cache, from Arrow or from a list."""
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
    forms = pa.array(texts, pa.string()), texts
    runs = [tokenizer.encode_batch(form).to_arrow().to_pylist() for form in forms]
    return [
        text for text, want, *got in zip(texts, expected, *runs, strict=True) if got != [want] * 2
    ]


def expected_row(oracle, text, pair, max_length, strategy):
    """The oracle's ids and type ids under truncation, or None where it refuses."""
    oracle.enable_truncation(max_length, strategy=strategy)
    try:
        encoding = oracle.encode(text, pair)
        return encoding.ids, encoding.type_ids
    except Exception as error:
        assert "Truncation error" in str(error)
        return None
    finally:
        oracle.no_truncation()


def read_lines(path):
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        return list(lines)


@functools.cache
def corpus():
    paths = sorted((DATA / "corpus").glob("*.jsonl.gz"))
    return [json.loads(line)["text"] for path in paths for line in read_lines(path)]
