"""What is particular to byte-level BPE: which files the kernel takes, and control tokens."""

import itertools

import pyarrow as pa
import pytest
from generate import spelled
from reference import (
    BYTE_LEVEL,
    CASES,
    PATTERNS,
    both,
    in_sequence,
    load_both,
    mismatches,
    source,
    split_bytes,
    write_spec,
)
from tokenizers import pre_tokenizers

import raytok
from raytok.models.files import find_model
from raytok.tokenizing.engines import kernel_encoder
from raytok.tokenizing.image_cache import load_image

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
DIGITS = {"type": "Digits", "individual_digits": True}


def small_bpe(merges=(("a", "b"),), pieces=BYTES, **changes):
    vocab = {p: id for id, p in enumerate(dict.fromkeys([*pieces, *map("".join, merges)]))}
    model = {"type": "BPE", "vocab": vocab, "merges": merges} | changes.pop("model", {})
    return {"version": "1.0", "pre_tokenizer": BYTE_LEVEL, "model": model} | changes


def steps(*pre_tokenizers):
    return {"pre_tokenizer": in_sequence(pre_tokenizers)}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"normalizer": {"type": "NFKC"}}, "the normalizer NFKC before BPE"),
        (steps({"type": "Whitespace"}), "last pre-tokenizer is not ByteLevel"),
        (steps({"type": "Whitespace"}, BYTE_LEVEL), "the pre-tokenizer Whitespace"),
        (steps(*split_bytes(PATTERNS["qwen"] + "|x")), "Split with the pattern"),
        (steps(split_bytes(PATTERNS["qwen"])[0], BYTE_LEVEL), "2 split patterns"),
        (steps(BYTE_LEVEL | {"use_regex": False}), "0 split patterns"),
        (steps(DIGITS, BYTE_LEVEL | {"add_prefix_space": True}), "add_prefix_space after"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "the affix '</w>'"),
        ({"pieces": ["a", "b", "?"], "model": {"unk_token": "?"}}, "needs its unknown token"),
    ],
)
def test_another_bpe_pipeline_goes_to_the_library_and_says_why(changes, reason, tmp_path):
    tokenizer, oracle = load_both(write_spec(tmp_path, small_bpe(**changes)))
    assert tokenizer.backend == "tokenizers"
    assert reason in tokenizer.backend_reason
    assert mismatches(tokenizer, oracle, CASES) == []


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        (None, r"model\.merges is missing"),
        (["a b", "a"], r"model\.merges\[1\] is 'a', not two pieces"),
        ([["a", 1]], r"model\.merges\[0\] is \['a', 1\], not two pieces"),
        (["b a"], r"model\.merges\[0\] needs 'ba', which is not in the vocabulary"),
    ],
)
def test_a_malformed_merge_is_named(merges, message, tmp_path):
    with pytest.raises(raytok.InvalidTokenizerError, match=message):
        raytok.Tokenizer.from_pretrained(write_spec(tmp_path, small_bpe(model={"merges": merges})))


@pytest.mark.parametrize("digits", [[], [DIGITS], [DIGITS | {"individual_digits": False}]])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_short_text_splits_as_the_pattern_does(pattern, digits, tmp_path):
    """Any two of these characters merge, so a wrong or a missing split changes the ids."""
    chars = "'sl1. \n\t"
    merges = list(itertools.product(spelled(chars), repeat=2))
    spec = small_bpe(merges, **steps(*digits, *split_bytes(PATTERNS[pattern])))
    tokenizer, oracle = load_both(write_spec(tmp_path, spec))
    assert tokenizer.backend == "kernel"
    texts = ["".join(text) for text in itertools.product([*chars, "é", ""], repeat=4)]
    assert mismatches(tokenizer, oracle, texts) == []


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_without_control_tokens_the_merges_do_not_spell_one(ignore_merges, tmp_path):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spec = small_bpe(
        [("e", "n"), ("en", "d")],
        added_tokens=[{"id": 257, "content": "end", "special": True} | flags],
        model={"ignore_merges": ignore_merges},
    )
    plain = raytok.Tokenizer.from_pretrained(write_spec(tmp_path, spec), control_tokens=False)
    assert plain.backend == "kernel"
    assert plain.encode("end").tolist() == [256, BYTES.index("d")]


@pytest.mark.parametrize("name", ["smollm2", "qwen"])
def test_without_control_tokens_chat_markers_are_plain_text(name):
    plain = raytok.Tokenizer.from_pretrained(source(name), control_tokens=False)
    oracle = load_both(source(name))[1]
    oracle.encode_special_tokens = True
    assert plain.backend == "kernel"
    assert mismatches(plain, oracle, ["a<|im_end|>\n<|im_start|>system <think>", *CASES]) == []


@pytest.mark.parametrize("name", ["mmarco", "ms-marco", "modernbert"])
def test_tables_that_lack_an_array_are_refused(name):
    image = load_image(find_model(source(name)), True)
    for absent in image.arrays:
        arrays = {key: array for key, array in image.arrays.items() if key != absent}
        with pytest.raises(ValueError, match=f"the array {absent} is missing"):
            kernel_encoder(arrays, image.header["settings"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["modernbert", "qwen"])
@pytest.mark.parametrize("unit", [" ", "7", "tea"])
def test_a_megabyte_without_a_break(name, unit):
    assert mismatches(*both(name), [unit * (1_000_000 // len(unit))]) == []


@pytest.mark.parametrize("name", ["modernbert", "smollm2", "qwen", "roberta-prefixed"])
@pytest.mark.parametrize("unit", ["the user ", "中文的。"])
def test_a_long_document_is_read_only_as_far_as_max_length_needs(name, unit):
    """The byte that is not UTF-8 would be refused if it were read."""
    tokenizer, oracle = both(name)
    text = (unit + " " * (name == "roberta-prefixed")) * 3000
    damaged = pa.array([text.encode() + b"\xff"]).view(pa.string())
    got = tokenizer.encode_batch(damaged, max_length=512, add_special_tokens=False)
    assert got[0].tolist() == oracle.encode(text, add_special_tokens=False).ids[:512]
    assert tokenizer.encode_batch(damaged, errors="null")[0] is None
