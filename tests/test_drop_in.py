"""Code that was written for AutoTokenizer or CrossEncoder gives the same results with raytok."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from reference import CASES, HUB, MS_MARCO
from scores import PAIRS, close
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
from sentence_transformers.util import mine_hard_negatives
from tiny_models import as_pairs, edit_json, make_pairs, save_tiny_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import raytok
from raytok.inference import local

TEXTS = ["Don't stop, it's tea .", "", "чай 茶 😀 [SEP] </s> ", "long text " * 300]
OTHERS = ["second\n", "b", "", "also long " * 20]


def plain(encoded):
    return {k: v.tolist() if hasattr(v, "tolist") else v for k, v in encoded.items()}


@pytest.fixture(
    scope="module",
    params=[
        "ms-marco",
        "roberta",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("mmarco", "mxbai", "t5")),
    ],
)
def tokenizers(request):
    name = HUB[request.param]
    return raytok.Tokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)


def test_a_call_gives_what_transformers_gives(tokenizers):
    ours, theirs = tokenizers
    inputs = [(TEXTS,), (TEXTS, OTHERS), (list(zip(TEXTS, OTHERS, strict=True)),)]
    inputs += [(TEXTS[0],), (TEXTS[0], OTHERS[0]), (TEXTS[0], ""), (CASES,)]
    paddings, truncations = (False, True, "max_length"), (None, True, False)
    for texts, *values in itertools.product(inputs, paddings, truncations, (None, 24)):
        arguments = dict(zip(("padding", "truncation", "max_length"), values, strict=True))
        assert ours(*texts, **arguments) == dict(theirs(*texts, **arguments, verbose=False))


@pytest.mark.parametrize(
    "arguments",
    [
        {"return_tensors": "pt"},
        {"return_tensors": "np", "pad_to_multiple_of": 16, "max_length": 320},
        {"return_tensors": "pt", "padding_side": "left", "return_offsets_mapping": True},
        {"return_offsets_mapping": True, "padding": False, "max_length": 30},
        {"add_special_tokens": False, "return_length": True},
        {"return_token_type_ids": True, "return_attention_mask": False},
        {"truncation": "only_first", "max_length": 99, "return_token_type_ids": False},
    ],
)
def test_further_arguments(arguments, tokenizers):
    got, expected = (
        each(TEXTS, OTHERS, **{"padding": True, "truncation": True} | arguments)
        for each in tokenizers
    )
    assert plain(got) == plain(expected)
    assert type(got.input_ids) is type(expected.input_ids)
    assert getattr(got.input_ids, "dtype", None) == getattr(expected.input_ids, "dtype", None)


def test_decode(tokenizers):
    ours, theirs = tokenizers
    rows = ours([*TEXTS, *CASES], padding=True, truncation=True, max_length=40, return_tensors="pt")
    for skip in (False, True):
        expected = theirs.batch_decode(rows.input_ids, skip_special_tokens=skip)
        assert ours.batch_decode(rows.input_ids, skip_special_tokens=skip) == expected
        assert ours.decode(rows.input_ids, skip) == expected
        assert ours.decode(rows.input_ids[0].tolist(), skip) == expected[0]


def test_a_model_takes_the_result_and_saved_sides_count(tmp_path):
    folder = save_tiny_model(tmp_path, "bert", "ms-marco")
    edit_json(folder / "tokenizer_config.json", truncation_side="left", padding_side="left")
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    ours = pickle.loads(pickle.dumps(raytok.Tokenizer.from_pretrained(folder)))
    got, expected = (
        model(**each(TEXTS, padding=True, truncation=True, return_tensors="pt").to("cpu")).logits
        for each in (ours, AutoTokenizer.from_pretrained(folder))
    )
    assert torch.equal(got, expected)


def test_a_call_loads_no_library_and_names_its_mistakes():
    code = (
        f"import sys, raytok; raytok.Tokenizer.from_pretrained({MS_MARCO!r})(['a'], padding=True);"
        "assert not {'tokenizers', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    tokenizer = raytok.Tokenizer.from_pretrained(MS_MARCO)
    for texts, arguments, message in (
        (TEXTS, {"return_tensors": "pt"}, "differ in length"),
        (["a", None], {}, "row 1 is null"),
        ([["a", "b", "c"]], {}, "each must be one pair"),
        (TEXTS, {"padding": "yes"}, "padding is 'yes'"),
    ):
        with pytest.raises(raytok.InputError, match=message):
            tokenizer(texts, **arguments)
    with pytest.raises(raytok.InputError, match="has no pad_token"):
        raytok.Tokenizer.from_pretrained("openai-community/gpt2")(TEXTS, padding=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(save_tiny_model(tmp_path_factory.mktemp("model"), "bert", "ms-marco"))


@pytest.fixture(scope="module")
def rerankers(folder):
    arguments = {"device": None, "max_length": 64, "model_kwargs": {"dtype": torch.float32}}
    return raytok.Reranker(folder, **arguments), CrossEncoder(folder, **arguments)


@pytest.mark.parametrize(
    ("pairs", "arguments"),
    [
        (PAIRS, {"batch_size": 4, "show_progress_bar": False, "apply_softmax": True}),
        (PAIRS, {"activation_fn": torch.nn.Identity(), "convert_to_tensor": True}),
        (PAIRS, {"activation_fn": lambda logits: 2 * logits, "convert_to_numpy": False}),
        (PAIRS[0], {"prompt": "Ask: ", "device": "cpu"}),
        (list(PAIRS[0]), {"convert_to_tensor": True}),
    ],
)
def test_predict(pairs, arguments, rerankers):
    got, expected = (each.predict(pairs, **arguments) for each in rerankers)
    assert (type(got), np.shape(got)) == (type(expected), np.shape(expected))
    close(got, expected)


def test_rank(rerankers):
    documents = [document for _, document in PAIRS]
    arguments = {"top_k": 3, "return_documents": True, "activation_fn": torch.nn.Tanh()}
    got, expected = (
        each.rank("kettle", documents, batch_size=2, **arguments) for each in rerankers
    )
    assert got == [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in expected]


def test_several_labels_give_a_value_each(tmp_path):
    folder = str(save_tiny_model(tmp_path, "bert", "ms-marco", num_labels=3))
    ours, theirs = (
        kind(folder, activation_fn=torch.nn.Tanh()) for kind in (raytok.Reranker, CrossEncoder)
    )
    for softmax in (False, True):
        close(*(each.predict(PAIRS, apply_softmax=softmax) for each in (ours, theirs)))


def test_the_hubs_arguments_are_heeded(tmp_path):
    assert raytok.Reranker(MS_MARCO, local_files_only=True, token=False).num_labels == 1
    with pytest.raises(raytok.ModelError, match="the hub did not give it"):
        raytok.Reranker(MS_MARCO, cache_folder=tmp_path, local_files_only=True)
    tokenizer = raytok.Tokenizer.from_pretrained(MS_MARCO, token="hf_secret", local_files_only=True)
    assert "hf_secret" not in repr(tokenizer.files)


def test_no_argument_is_swallowed(folder, rerankers):
    for arguments in (
        {"backend": "onnx"},
        {"model_kwargs": {"load_in_8bit": 1}},
        {"num_labels": 2},
    ):
        with pytest.raises(raytok.InputError, match=next(iter(arguments))):
            raytok.Reranker(folder, **arguments)
    for arguments in ({"device": "cuda"}, {"pool": {}}, {"batch_size": 0}, {"novel": 1}):
        with pytest.raises((raytok.InputError, TypeError), match=next(iter(arguments))):
            rerankers[0].predict(PAIRS, **arguments)


def test_a_long_call_shows_its_progress(rerankers, capsys, monkeypatch):
    rerankers[0].predict(PAIRS)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(local, "QUIET_SECONDS", 0)
    rerankers[0].predict(PAIRS * 40, show_progress_bar=False)
    assert capsys.readouterr().err == ""
    rerankers[0].predict(PAIRS * 40)
    assert "320/320" in capsys.readouterr().err


def test_the_reranking_evaluator(rerankers):
    pairs = as_pairs(make_pairs(4, 6))
    samples = [
        {
            "query": pairs[q][0],
            "positive": [pairs[q][1]],
            "negative": [d for _, d in pairs[q + 4 :: 4]],
        }
        for q in range(4)
    ]
    got, expected = (CrossEncoderRerankingEvaluator(samples)(each) for each in rerankers)
    assert got == pytest.approx(expected)


def test_mining_hard_negatives(folder, rerankers):
    from datasets import Dataset

    table = make_pairs(12, 1).select(["query", "document"])
    arguments = {"num_negatives": 2, "range_max": 8, "max_score": 0.99, "output_scores": True}
    got, expected = (
        mine_hard_negatives(
            Dataset(table),
            SentenceTransformer(folder),
            cross_encoder=each,
            verbose=False,
            **arguments,
        ).to_dict()
        for each in rerankers
    )
    close(got.pop("scores"), expected.pop("scores"))
    assert got == expected
    assert len(got["negative"]) == 24
