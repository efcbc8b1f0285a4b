"""Reading tokenizer.json, the cache of compiled images, and huge pages."""

import base64
import json
import random
from pathlib import Path

import pytest
import tokenizers
from reference import CASES, METASPACE, load_both, mismatches, precompiled, source, write_spec

import raytok
from raytok._kernels.parsing import parse_float
from raytok.cli.doctor import THP_SWITCH


def small_spec(**changes):
    vocab = [["<unk>", 0.0], ["▁", -1.0], ["a", -2.0], ["▁a", -2.5], ["b", -3.0]]
    model = {"type": "Unigram", "unk_id": 0, "vocab": vocab} | changes.pop("model", {})
    return {"version": "1.0", "pre_tokenizer": METASPACE, "model": model} | changes


def charsmap(blob):
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(blob).decode()}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"normalizer": {"type": "NFKC"}}, "the normalizer NFKC"),
        (
            {"normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": "b"}},
            "Replace",
        ),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "the pre-tokenizer Whitespace"),
        (
            {"model": {"type": "WordLevel", "vocab": {"?": 0, "▁a": 1}, "unk_token": "?"}},
            "WordLevel",
        ),
        (
            {
                "normalizer": {"type": "Strip", "strip_left": True, "strip_right": False},
                "pre_tokenizer": METASPACE | {"prepend_scheme": "first"},
            },
            "'first' after a normalizer",
        ),
    ],
)
def test_a_step_that_the_kernel_lacks_goes_to_the_library(changes, reason, tmp_path):
    tokenizer, oracle = load_both(write_spec(tmp_path, small_spec(**changes)))
    assert tokenizer.backend == "tokenizers"
    assert reason in tokenizer.backend_reason
    assert mismatches(tokenizer, oracle, CASES) == []


@pytest.mark.parametrize(
    "processor",
    [
        {"type": "BertProcessing", "cls": ["a", 2], "sep": ["b", 4]},
        {
            "type": "RobertaProcessing",
            "cls": ["a", 2],
            "sep": ["b", 4],
            "trim_offsets": True,
            "add_prefix_space": True,
        },
        {
            "type": "Sequence",
            "processors": [{"type": "BertProcessing", "cls": ["a", 2], "sep": ["b", 4]}],
        },
        None,
    ],
)
@pytest.mark.parametrize("special", [True, False])
def test_other_post_processors(processor, special, tmp_path):
    tokenizer, oracle = load_both(write_spec(tmp_path, small_spec(post_processor=processor)))
    for pair in (None, "b a"):
        expected = oracle.encode("a a", pair, add_special_tokens=special)
        padded = tokenizer.encode_batch(["a a"], pair, add_special_tokens=special).to_padded()
        assert padded.input_ids[0].tolist() == expected.ids
        assert padded.token_type_ids[0].tolist() == expected.type_ids


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"vocab": None}}, r"model\.vocab is missing"),
        ({"model": {"vocab": [["<unk>", 0], ["a", "x"]]}}, r"model\.vocab\[1\] is \['a', 'x'\]"),
        ({"model": {"vocab": [["<unk>", 0], ["a", float("nan")]]}}, "not finite, at 1"),
        ({"model": {"vocab": [["<unk>", 0], ["\ud800", -1]]}}, "vocab holds a lone surrogate"),
        ({"model": {"unk_id": 9}}, r"model\.unk_id is 9"),
        ({"added_tokens": [{"id": 0}]}, r"added_tokens\[0\]\.content is missing"),
        ({"pre_tokenizer": METASPACE | {"replacement": ""}}, r"pre_tokenizer\.replacement"),
        ({"normalizer": {"type": "Sequence", "normalizers": [3]}}, r"normalizers\[0\] is 3"),
        ({"normalizer": {"type": "Fancy"}}, "the normalizer Fancy, and tokenizers refuses it"),
        ({"normalizer": charsmap(b"\xff\xff\xff\x00")}, "precompiled_charsmap is damaged"),
        ({"normalizer": charsmap(b"\x04\0\0\0\xff\xff\xff\xff")}, "points past its end"),
        ({"post_processor": {"type": "BertProcessing", "cls": ["a"]}}, r"post_processor\.cls"),
    ],
)
def test_a_malformed_file_names_the_field(changes, message, tmp_path):
    with pytest.raises(raytok.InvalidTokenizerError, match=message):
        raytok.Tokenizer.from_pretrained(write_spec(tmp_path, small_spec(**changes)))


def test_what_is_no_tokenizer_is_named(tmp_path):
    with pytest.raises(raytok.ModelError, match=r"has no tokenizer\.json\. Make one"):
        raytok.Tokenizer.from_pretrained(tmp_path)
    with pytest.raises(raytok.ModelError, match="no file or folder"):
        raytok.Tokenizer.from_pretrained(tmp_path / "absent")
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(raytok.InvalidTokenizerError, match="not JSON"):
        raytok.Tokenizer.from_pretrained(tmp_path)


def test_scores_are_rounded_as_the_oracle_rounds_them():
    rng = random.Random(0)
    texts = [f"{-rng.uniform(0, 30):.{rng.randint(1, 25)}{rng.choice('fe')}}" for _ in range(3000)]
    texts += [
        "-1e-320",
        "-0.0",
        "-123456789012345678901234.5",
        "-1.5E+3",
        "-0.000000000000000000000123",
    ]
    vocab = ", ".join(f'["{i}", {text}]' for i, text in enumerate(texts))
    oracle = tokenizers.Tokenizer.from_str(
        f'{{"model": {{"type": "Unigram", "vocab": [{vocab}]}}}}'
    )
    expected = [score for _, score in json.loads(oracle.to_str())["model"]["vocab"]]
    assert list(map(parse_float, texts)) == expected != list(map(float, texts))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYTOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_keyed_by_content(cache, tmp_path, monkeypatch):
    path = write_spec(tmp_path, small_spec(normalizer=precompiled()))
    assert raytok.Tokenizer.from_pretrained(path).encode("Ａ a").tolist() == [1, 0, 3]
    with monkeypatch.context() as patch:
        patch.delattr("raytok.tokenizing.compiler.link.compile_image")
        assert raytok.Tokenizer.from_pretrained(path).encode("a").tolist() == [3]
    path.write_text(path.read_text().replace("-2.5", "-9.5"))
    assert raytok.Tokenizer.from_pretrained(path).encode("a").tolist() == [1, 2]
    assert len(list(cache.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-64],
        lambda b: b[:5000] + b"\xff" + b[5001:],
        lambda b: bytes(len(b)),
    ],
)
def test_a_damaged_image_is_rebuilt(damage, cache, tmp_path):
    path = write_spec(tmp_path, small_spec())
    raytok.Tokenizer.from_pretrained(path)
    (image,) = cache.iterdir()
    intact = image.read_bytes()
    image.write_bytes(damage(intact))
    assert raytok.Tokenizer.from_pretrained(path).encode("a").tolist() == [3]
    assert image.read_bytes() == intact


def test_a_cache_that_cannot_be_written_is_done_without(cache, tmp_path):
    cache.write_text("a file where the folder should be")
    assert raytok.Tokenizer.from_pretrained(write_spec(tmp_path, small_spec())).encode(
        "a"
    ).tolist() == [3]


@pytest.mark.parametrize("kind", ["ordinary", "transparent", "hugetlb"])
def test_each_kind_of_page(kind, monkeypatch):
    monkeypatch.setenv("RAYTOK_PAGES", kind)
    free = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
    reserved = free.exists() and int(free.read_text()) >= 8
    tokenizer, oracle = load_both(source("t5"))
    assert mismatches(tokenizer, oracle, CASES) == []
    if kind == "hugetlb" and not reserved:
        assert tokenizer.page_kind != "hugetlb"
        pytest.skip("it fell back, as no huge pages are reserved: sysctl vm.nr_hugepages=16")
    if kind == "transparent" and (not THP_SWITCH.exists() or "[never]" in THP_SWITCH.read_text()):
        pytest.skip("transparent huge pages are off")
    assert tokenizer.page_kind == kind
