"""Chunks hold all of a text, fit the model, and end where a reader would stop."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
import regex
from generate import awkward_text
from reference import both, corpus, needs_data

import raytok

MODELS = pytest.mark.parametrize("name", ["mmarco", "ms-marco", "roberta"])
WHITE_SPACE = regex.compile(r"\p{White_Space}*")
ENGLISH = "The river runs past the old mill, e.g. in spring. Nobody grinds flour there now! "
CHINESE, THAI = "河水从旧磨坊旁流过，现在没有人磨面了。", "แม่น้ำไหลผ่านโรงสีเก่า"


def check(name, texts, max_length, overlap=0):
    """Assert what holds for any chunks, and return them."""
    tokenizer, oracle = both(name)
    chunks = tokenizer.chunk(texts, max_length, overlap).to_pylist()
    expected = oracle.encode_batch_fast([chunk["text"] for chunk in chunks])
    covered = [0] * len(texts)
    for chunk, encoding in zip(chunks, expected, strict=True):
        row, start, end = chunk["row"], chunk["start"], chunk["end"]
        assert chunk["text"] == texts[row][start:end] != ""
        assert chunk["input_ids"] == encoding.ids
        assert len(encoding.ids) <= max_length
        assert WHITE_SPACE.fullmatch(texts[row][covered[row] : start])
        assert overlap or start >= covered[row]
        covered[row] = max(covered[row], end)
    assert all(WHITE_SPACE.fullmatch(t[end:]) for t, end in zip(texts, covered, strict=True))
    places = [(chunk["row"], chunk["start"]) for chunk in chunks]
    assert places == sorted(places)
    return chunks


def fill(chunks, max_length):
    return np.mean([len(chunk["input_ids"]) for chunk in chunks[:-1]]) / max_length


@MODELS
def test_any_text_at_any_size(name):
    rng = random.Random(name)
    for _ in range(60):
        texts = [awkward_text(rng, rng.choice([3, 80, 600])) for _ in range(6)]
        max_length = rng.choice([40, 41, 64, 200])  # one character can be 33 bytes
        check(name, texts, max_length, rng.choice([0, 0, 1, 10, max_length - 3]))


@MODELS
@pytest.mark.parametrize(
    ("text", "ends"),
    [
        ((ENGLISH + "\n\n") * 60, r"now!$"),
        (ENGLISH * 60, r"(now!|spring\.)$"),
        ("old mill river " * 400, r"(old|mill|river)$"),
        (CHINESE * 80, r"[。，]$"),
        ((THAI + " ") * 200, r"."),
    ],
)
def test_chunks_end_at_the_best_place_and_are_mostly_full(name, text, ends):
    chunks = check(name, [text], 128)
    assert all(regex.search(ends, chunk["text"]) for chunk in chunks)
    assert fill(chunks, 128) > 0.7


@MODELS
@pytest.mark.parametrize("unit", ["x7qz", THAI, "河水从旧磨坊", "👩‍👩‍👧", "🇹🇭", "e\u0301\u0323"])
def test_an_endless_word_is_cut_between_graphemes(name, unit):
    text = unit * 700
    chunks, bounds = check(name, [text], 64), {m.end() for m in regex.finditer(r"\X", text)}
    assert {chunk["end"] for chunk in chunks} <= bounds
    assert len(chunks) == 1 or fill(chunks, 64) > 0.6  # to some models it is one unknown token


@MODELS
def test_one_endless_grapheme_and_the_smallest_sizes(name):
    check(name, ["a" + "\u0301" * 3000], 32)
    check(name, [ENGLISH], 4)


@MODELS
@pytest.mark.parametrize("text", [ENGLISH * 60, CHINESE * 80])
def test_neighbours_overlap_by_about_what_is_asked(name, text):
    chunks = check(name, [text], 128, overlap=32)
    shared = [text[b["start"] : a["end"]] for a, b in itertools.pairwise(chunks)]
    sizes = both(name)[0].encode_batch(shared, add_special_tokens=False).lengths
    assert sizes.mean() > 12
    assert sizes.max() <= 32 + 2  # the first word may take more without its space


@needs_data
@pytest.mark.slow
@MODELS
def test_the_chunks_of_real_text(name):
    passages = corpus()[::8]
    texts = ["\n\n".join(passages[at : at + 40]) for at in range(0, len(passages), 40)]
    assert fill(check(name, texts, 256), 256) > 0.75
    check(name, texts[::4], 32, overlap=8)


def test_a_text_that_fits_stays_whole_and_blank_ones_give_nothing(tokenizer):
    length = len(tokenizer.encode(ENGLISH.strip()))
    table = tokenizer.chunk(pa.array(["skipped", None, " \n", f"\u3000{ENGLISH}", ""])[1:], length)
    assert table.select(["row", "start", "text"]).to_pylist() == [
        {"row": 2, "start": 1, "text": ENGLISH.strip()}
    ]
    assert tokenizer.chunk([]).schema == table.schema
    assert tokenizer.chunk("tea " * 600)["row"].to_pylist() == [0, 0]  # the model's 512


def test_mistakes_are_named(tokenizer):
    invalid = pa.array([b"tea", b"caf\xe9", b"lamp"]).view(pa.string())
    for texts, arguments, message in (
        (invalid, {}, "row 1: the text is not valid UTF-8"),
        (["a", "\ud800"], {}, "row 1: .* surrogate"),
        (["a"], {"max_length": 2}, "special tokens alone"),
        (["a"], {"max_length": 10, "overlap": 8}, "room for only 8"),
        (["\ufdfa"], {"max_length": 3}, "too little for"),
    ):
        with pytest.raises(raytok.InputError, match=message):
            tokenizer.chunk(texts, **arguments)
    assert tokenizer.chunk(invalid, errors="null")["text"].to_pylist() == ["tea", "lamp"]
