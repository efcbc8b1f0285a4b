"""Ids equal the oracle's."""

import itertools
import random

import pytest
from fuzz import fuzz_pipelines
from generate import awkward_text, tiny_bpe_spec, tiny_spec
from reference import (
    BPE_MODELS,
    CASES,
    DATA,
    KERNEL_MODELS,
    METASPACE,
    both,
    collapse,
    corpus,
    expected_row,
    load_both,
    mismatches,
    needs_data,
    read_lines,
    write_spec,
)

CHARS = [chr(point) for point in range(0x110000) if not 0xD800 <= point <= 0xDFFF]
PIPELINES = ["mmarco", "mxbai", "bge-base", "bge-v2-m3", "ms-marco", "mbert"]
PIPELINES += ["modernbert", "qwen", "smollm2"]
STRATEGIES = ["longest_first", "only_first", "only_second"]


@pytest.mark.parametrize("name", [*KERNEL_MODELS, "roberta-library"])
def test_tricky_and_generated_texts(name):
    tokenizer, oracle = both(name)
    assert tokenizer.backend == ("tokenizers" if name == "roberta-library" else "kernel")
    rng = random.Random(name)
    texts = CASES + [awkward_text(rng) for _ in range(6000)]
    texts += [awkward_text(rng, 6000) for _ in range(20)]
    assert mismatches(tokenizer, oracle, texts) == []


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("name", KERNEL_MODELS)
def test_the_corpus(name, exhaustive):
    texts = corpus() if exhaustive or name in ("mmarco", "qwen") else corpus()[::16]
    assert mismatches(*both(name), texts) == []


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
def test_the_unicode_test_files(name):
    texts = set()
    for path in (DATA / "unicode").glob("*.txt.gz"):
        for line in read_lines(path):
            for field in line.split("#")[0].replace("÷", "").replace("×", "").split(";"):
                if field.split() and all(
                    4 <= len(p) <= 6 and p.upper() == p for p in field.split()
                ):
                    texts.add("".join(chr(int(point, 16)) for point in field.split()))
    texts = sorted(text for text in texts if "\ud800" not in text)
    assert len(texts) > 30_000
    assert mismatches(*both(name), texts + [f"²{t}²\u0301" for t in texts if len(t) > 1]) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", BPE_MODELS)
def test_every_code_point_in_the_split_patterns(name, exhaustive):
    """Beside each kind of character that a pattern knows, and where NFC could act on it."""
    if not exhaustive and name not in ("modernbert", "qwen"):
        pytest.skip("runs with --exhaustive")
    near = CHARS if exhaustive else [c for c in CHARS[:0x20000] if not "\u3500" < c < "\u9f00"]
    texts = [f"a{c}b {c}1{c}!'{c}e  {c}\n" for c in near]
    texts += [f"{c}\u0301 \u0345{c}\u0334" for c in near]
    texts += ["a".join(CHARS[i : i + 64]) for i in range(0x3500, len(CHARS), 64)]
    assert mismatches(*both(name), texts) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in KERNEL_MODELS if name not in BPE_MODELS])
def test_every_code_point(name, exhaustive):
    """Alone, in a word, as a mark on a character that has a mapping, and under a mark."""
    if not exhaustive and name not in ("mmarco", "ms-marco"):
        pytest.skip("runs with --exhaustive")
    near = CHARS if exhaustive else CHARS[:0x20000]
    texts = [f"{c} a{c}b" for c in near] + [f"²{c}²\u0301 {c}\u0301 \u1b44{c}\u302e" for c in near]
    texts += [" ".join(CHARS[i : i + 64]) for i in range(len(near), len(CHARS), 64)]
    assert mismatches(*both(name), texts) == []


@pytest.mark.parametrize("name", [*PIPELINES, "t5", "roberta", "roberta-library"])
def test_truncated_pairs_and_single_texts(name):
    tokenizer, oracle = both(name)
    rng = random.Random(name)
    for _ in range(250):
        query, max_length = awkward_text(rng, rng.choice([6, 60])), rng.randint(4, 40)
        strategy = rng.choice(STRATEGIES)
        documents = [awkward_text(rng, rng.choice([6, 60, 200])) for _ in range(3)] + [query]
        for texts, pairs in (([query] * 4, documents), (documents, None)):
            batch = tokenizer.encode_batch(
                texts, pairs, max_length=max_length, truncation=strategy, errors="null"
            )
            types = batch.to_padded().token_type_ids
            for row, text in enumerate(texts):
                ids = batch[row]
                got = None if ids is None else (ids.tolist(), types[row, : len(ids)].tolist())
                assert got == expected_row(oracle, text, pairs and pairs[row], max_length, strategy)


@pytest.mark.parametrize("name", [*PIPELINES, "t5", "roberta-prefixed", "llama3-like"])
def test_an_early_stop_gives_the_start_of_the_whole(name):
    tokenizer, oracle = both(name)
    rng = random.Random(name)
    for _ in range(150):
        text = awkward_text(rng, 1500)
        if rng.random() < 0.5:
            text = text.replace(" ", rng.choice(["", "鑫", "。"])).replace("\n", "")
        whole = oracle.encode(text, add_special_tokens=False).ids
        for limit in (0, 1, rng.randrange(20), rng.randrange(300)):
            got = tokenizer.encode(text, max_length=limit, add_special_tokens=False)
            assert got.tolist() == whole[:limit]


@pytest.mark.parametrize("name", ["mmarco", "mxbai", "ms-marco", "modernbert", "qwen"])
@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "0",
        "-",
        "น้ำตก",
        "中文的",
        " ",
        "\u0301",
        "\u302e\u1b44",
        "</s>",
        "\ufdfa",
        "a\x01",
        ". ",
        " \n",
        "😀",
    ],
)
def test_long_runs(name, unit):
    texts = [
        f"x{unit * (size // len(unit))}y z" for size in (29, 30, 33, 61, 62, 600, 5000, 17_000)
    ]
    assert mismatches(*both(name), texts) == []


@pytest.mark.parametrize(("make_spec", "least"), [(tiny_spec, 110), (tiny_bpe_spec, 90)])
def test_tiny_vocabularies_in_random_pipelines(make_spec, least, tmp_path):
    in_kernel = [fuzz_pipelines(random.Random(seed), tmp_path, make_spec) for seed in range(120)]
    assert sum(in_kernel) > least


@pytest.mark.parametrize("content", " ▁")
def test_spaces_put_around_chinese_collapse_with_the_texts_own(content, tmp_path):
    bert = {"type": "BertNormalizer", "handle_chinese_chars": True, "clean_text": True}
    steps = [bert | {"lowercase": False}, collapse(content)]
    spec = tiny_spec(random.Random(0)) | {"added_tokens": [], "pre_tokenizer": METASPACE}
    spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
    texts = ["".join(letters) for letters in itertools.product(["中", "a", " ", "▁", ""], repeat=5)]
    assert mismatches(*load_both(write_spec(tmp_path, spec)), texts) == []


@pytest.mark.parametrize("name", ["mmarco", "mxbai", "ms-marco"])
def test_short_documents_that_are_encoded_together_keep_their_rows(name):
    tokenizer, oracle = both(name)
    rng = random.Random(name)
    words = ["tea", "and", "two,", "one.", "the"]
    documents = [" ".join(rng.choices(words, k=rng.choice([1, 1, 1, 300]))) for _ in range(600)]
    for max_length in (9, 512):
        got = tokenizer.encode_batch("a query", documents, max_length=max_length)
        assert got.to_arrow().to_pylist() == [
            expected_row(oracle, "a query", document, max_length, "longest_first")[0]
            for document in documents
        ]
