"""The public interface of Tokenizer: inputs, outputs and errors."""

import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from generate import awkward_text
from reference import HUB, both, source

import raytok

TEXTS = ["tea for two", None, "", "чай 茶 😀", "café", "tea for two"]
CONTAINERS = {
    "tuple": tuple,
    "generator": iter,
    "numpy": lambda texts: np.array(texts, object),
    "numpy strings": lambda texts: np.array(texts, np.dtypes.StringDType(na_object=None)),
    "pandas": pd.Series,
    "pandas objects": lambda texts: pd.Series(
        [np.nan if t is None else t for t in texts], dtype=object
    ),
    "pandas categories": lambda texts: pd.Series(texts, dtype="category"),
    "string": pa.array,
    "large_string": lambda texts: pa.array(texts, pa.large_string()),
    "string_view": lambda texts: pa.array(texts, pa.string_view()),
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "sliced": lambda texts: pa.array([None, "x", "y", *texts, "z"])[3:-1],
    "chunked": lambda texts: pa.chunked_array([texts[:2], [], texts[2:]], pa.string()),
    "chunked dictionaries": lambda texts: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (texts[:3], texts[3:])]
    ),
}
engines = pytest.mark.parametrize("name", ["mmarco", "roberta", "roberta-library"])


def rows(batch):
    return batch.to_arrow().to_pylist()


def invalid(*values):
    return pa.array(values, pa.binary()).view(pa.string())


@engines
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_ids_and_nulls(name, container):
    tokenizer, oracle = both(name)
    wrap = CONTAINERS[container]
    for texts, pairs, encode in (
        (wrap(TEXTS), None, oracle.encode),
        ("query", wrap(TEXTS), lambda text: oracle.encode("query", text)),
        (wrap(TEXTS), "document", lambda text: oracle.encode(text, "document")),
    ):
        expected = [None if text is None else encode(text).ids for text in TEXTS]
        assert rows(tokenizer.encode_batch(texts, pairs)) == expected


@engines
def test_encode_gives_one_int32_row(name):
    tokenizer, oracle = both(name)
    assert tokenizer.encode("tea").dtype == np.int32
    assert tokenizer.encode("tea", "").tolist() == oracle.encode("tea", "").ids
    bare = oracle.encode("é", "b", add_special_tokens=False).ids
    assert tokenizer.encode(np.str_("é"), "b", add_special_tokens=False).tolist() == bare
    assert tokenizer.encode(None) is None


@engines
@pytest.mark.parametrize(
    "empty", [[], pa.array([], pa.string()), pa.chunked_array([], pa.string())]
)
def test_an_empty_batch_keeps_its_types(name, empty):
    batch = both(name)[0].encode_batch("query", empty, threads=2)
    assert batch.to_arrow().type == pa.list_(pa.int32())
    assert batch.to_padded().input_ids.shape == (0, 0)


def test_to_arrow_shares_memory(tokenizer):
    batch = tokenizer.encode_batch(TEXTS)
    assert batch.to_arrow().values.buffers()[1].address == batch.ids.ctypes.data


@pytest.mark.parametrize("name", ["mmarco", "ms-marco", "mxbai", "t5", "roberta"])
def test_padding_equals_the_oracles(name):
    tokenizer, oracle = both(name)
    documents = ["short", "a much longer document than that", ""]
    oracle.enable_padding(pad_id={"mmarco": 1, "roberta": 1}.get(name, 0), length=20)
    expected = oracle.encode_batch([("a query", document) for document in documents])
    oracle.no_padding()
    padded = tokenizer.encode_batch("a query", [*documents, None]).to_padded(20, dtype=np.int32)
    assert padded.input_ids[:3].tolist() == [row.ids for row in expected]
    assert padded.token_type_ids[:3].tolist() == [row.type_ids for row in expected]
    assert padded.attention_mask.tolist() == [*(row.attention_mask for row in expected), [0] * 20]


@engines
def test_caps_apply_before_max_length(name):
    tokenizer, oracle = both(name)
    query, document = "one two three four five six", "a b c d e f g h i j k l"
    a, b = (oracle.encode(text, add_special_tokens=False).ids for text in (query, document))
    caps = {"max_text_tokens": 2, "max_pair_tokens": 5}
    assert tokenizer.encode(query, document, **caps).tolist() == [0, *a[:2], 2, 2, *b[:5], 2]
    batch = tokenizer.encode_batch([query, "one"], [document, "a"], max_length=9, **caps)
    assert rows(batch)[0] == [0, *a[:2], 2, 2, *b[:3], 2]
    assert batch.truncated.tolist() == [True, False]


@engines
@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((invalid(b"ok", b"caf\xe9"),), {}, "texts, row 1: the text is not valid UTF-8"),
        (("q", invalid(b"a", b"b", b"\xed\xa0\x80")), {}, "pairs, row 2: .* not valid UTF-8"),
        ((["a", "\ud800"], ["b", "c"]), {}, "texts, row 1: .* lone surrogate"),
        ((["a", 7],), {}, "texts, row 1: 7 is int"),
        (([b"a"],), {}, "row 0: b'a' is bytes"),
        ((pa.array([1]),), {}, "type int64"),
        ((7,), {}, "not int"),
        ((np.array([["a"]]),), {}, "2 dimensions"),
        ((["a"], ["b", "c"]), {}, "texts has 1 rows, pairs 2"),
        ((["a"], ["b"]), {"max_length": 3}, "max_length is 3, but the special tokens alone are 4"),
        ((["a"],), {"max_length": 2.5}, "max_length is 2.5"),
        ((["a"],), {"truncation": "left"}, "truncation is 'left'"),
        ((["a"],), {"threads": 0}, "threads is 0"),
        ((["a b c d"], ["e"]), {"max_length": 6, "truncation": "only_second"}, "row 0: .* fills"),
    ],
)
def test_errors_name_the_cause(name, arguments, options, message):
    with pytest.raises(raytok.InputError, match=message):
        both(name)[0].encode_batch(*arguments, **options)


@engines
def test_bad_rows_can_become_null(name):
    batch = both(name)[0].encode_batch(invalid(b"a", b"\xff", b"b"), errors="null")
    assert batch.nulls.tolist() == [False, True, False]
    assert rows(batch)[::2] == rows(both(name)[0].encode_batch(["a", "b"]))


@pytest.mark.slow
def test_an_oversized_text_is_refused(tokenizer):
    with pytest.raises(raytok.InputError, match="limit of 256 MiB"):
        tokenizer.encode("a" * (2**28 + 1))


@engines
def test_a_pickle_needs_no_files(name, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(source(name).read_bytes())
    pickled = pickle.dumps(raytok.Tokenizer.from_pretrained(tmp_path))
    path.unlink()
    assert pickle.loads(pickled).encode("tea").tolist() == both(name)[1].encode("tea").ids


def test_threads_give_the_same_batch(tokenizer):
    rng = random.Random(0)
    texts = [awkward_text(rng, 50) for _ in range(3000)] + [None]
    one, three = (tokenizer.encode_batch(texts, texts[::-1], threads=n) for n in (1, 3))
    assert rows(one) == rows(three)
    assert np.array_equal(one.pair_starts, three.pair_starts)


@pytest.mark.parametrize(
    "name", ["mmarco", "mxbai", "t5", "ms-marco", "roberta", "roberta-library", "smollm2", "qwen"]
)
def test_without_control_tokens_no_text_gives_one(name):
    plain = raytok.Tokenizer.from_pretrained(source(name), control_tokens=False)
    default, oracle = both(name)
    special = {id: t.content for id, t in oracle.get_added_tokens_decoder().items() if t.special}
    control = {id for id, content in special.items() if "unk" not in content.lower()}
    texts = [f"a{t} {t} {t.replace('<', '＜').replace('[', '［')}" for t in special.values()]
    assert control <= set(default.encode_batch(texts, add_special_tokens=False).ids)
    assert control.isdisjoint(plain.encode_batch(texts, add_special_tokens=False).ids)
    assert plain.encode("tea <b>", "time").tolist() == oracle.encode("tea <b>", "time").ids


def test_the_models_limit_is_known_but_not_applied():
    tokenizer = raytok.Tokenizer.from_pretrained(HUB["mxbai"])
    assert tokenizer.max_length == 512
    assert len(tokenizer.encode("tea " * 1000)) == 1002


def test_importing_and_tokenizing_load_neither_ray_nor_torch():
    code = (
        f"import sys, raytok; raytok.Tokenizer.from_pretrained({str(source('t5'))!r}).encode('a');"
        "print({'ray', 'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
