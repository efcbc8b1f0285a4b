"""The models under test, each with its quirk, and the `tokenizers` library as their oracle."""

import functools
import gzip
import json
import os
from pathlib import Path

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
    "roberta": ROBERTA,  # BPE, which the library encodes
}
EDITED = ("bge-base", "bge-v2-m3", "gte")  # xlm-roberta-base's vocabulary in other pipelines
KERNEL_MODELS = [name for name in (*HUB, *EDITED) if name != "roberta"]

DATA = Path(os.environ.get("RAYTOK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public corpora are absent; RAYTOK_TEST_DATA names their folder"
)
CASES = [
    json.loads(line)["text"]
    for line in Path(__file__).with_name("texts.jsonl").read_bytes().splitlines()
]

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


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
    return write_spec(Path(os.environ["RAYTOK_CACHE"], name), spec)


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
    """The texts whose ids differ, on a cold or a warm word cache."""
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
    runs = [tokenizer.encode_batch(texts).to_arrow().to_pylist() for _ in range(2)]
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
