"""Scores equal CrossEncoder's, on every forward path."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from reference import MMARCO, MS_MARCO, MXBAI
from scores import PAIRS, close, reference
from sentence_transformers import CrossEncoder
from tiny_models import as_pairs, edit_json, make_pairs, save_tiny_model

import raytok
from raytok.inference import runner
from raytok.inference.model import Loader, PackedPassWarning
from raytok.tokenizing.token_rows import fill_budget

MANY = as_pairs(make_pairs(6, 10)) + PAIRS


@pytest.mark.parametrize(
    ("model", "path"), [(MMARCO, "packed"), (MS_MARCO, "packed"), (MXBAI, "stock")]
)
def test_real_models(model, path):
    reranker = raytok.Reranker(model, device="cpu")
    assert (reranker.scorer.path, reranker.scorer.dtype) == (path, "float32")
    close(reranker.predict(PAIRS), reference(model, PAIRS))


@pytest.mark.parametrize(
    ("family", "tokenizer", "path"),
    [
        ("xlm-roberta", "mmarco", "packed"),
        ("roberta", "roberta", "packed"),
        ("bert", "ms-marco", "packed"),
        ("electra", "ms-marco", "stock"),
    ],
)
def test_each_family_at_any_token_budget(family, tokenizer, path, tmp_path):
    expected = reference(save_tiny_model(tmp_path, family, tokenizer), MANY)
    assert expected.std() > 0.01
    for budget in (1, 300, 10**6):
        reranker = raytok.Reranker(tmp_path, device="cpu", token_budget=budget)
        assert reranker.scorer.path == path
        close(reranker.predict(MANY), expected)


def test_batches_fill_the_budget():
    lengths = np.array([50, 40, 10, 10, 10, 200, 5])
    assert [run.stop for run in fill_budget(lengths, 100, padded=False)] == [3, 5, 6, 7]
    assert [run.stop for run in fill_budget(lengths[:5], 100, padded=True)] == [2, 5]


def break_attention(monkeypatch, reranker, change):
    def attend(self, query, key, value, queries, keys, attention):
        return change(real(self, query, key, value, queries, keys, attention), keys)

    kind = type(reranker.scorer.backend)
    real = kind.attend
    monkeypatch.setattr(kind, "attend", attend)


def test_a_packed_pass_that_is_wrong_is_not_used(tiny_model, tiny_reranker, monkeypatch):
    expected = tiny_reranker.predict(MANY)
    break_attention(monkeypatch, tiny_reranker, lambda mixed, keys: mixed * 1.1)
    with pytest.warns(PackedPassWarning, match="is off by"):
        reranker = raytok.Reranker(tiny_model, device="cpu")
    assert reranker.scorer.path == "stock"
    assert "is off by" in repr(reranker)
    close(reranker.predict(MANY), expected)


def test_the_check_at_load_has_a_long_row(tiny_model, tiny_reranker, monkeypatch):
    break_attention(monkeypatch, tiny_reranker, lambda mixed, keys: mixed * (keys.longest <= 128))
    with pytest.warns(PackedPassWarning):
        raytok.Reranker(tiny_model, device="cpu")


def test_an_error_in_the_packed_pass_is_not_hidden(tiny_model, tiny_reranker, monkeypatch):
    break_attention(monkeypatch, tiny_reranker, lambda mixed, keys: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        raytok.Reranker(tiny_model, device="cpu")


def test_a_lack_of_memory_halves_the_budget_for_a_while(tiny_model, tiny_reranker, monkeypatch):
    """A simulation: a batch of more than `limit` tokens runs out of memory."""

    def limited(batch):
        if len(batch.ids) > limit:
            raise torch.OutOfMemoryError
        return model.outputs(batch)

    expected, limit = tiny_reranker.predict(MANY), 600
    reranker = raytok.Reranker(tiny_model, device="cpu", token_budget=4000)
    model = reranker.scorer.model
    reranker.scorer.model = dataclasses.replace(model, outputs=limited)
    close(reranker.predict(MANY), expected)
    assert reranker.scorer.token_budget <= 600
    limit = 10**6
    monkeypatch.setattr(runner, "BATCHES_TO_RECOVER", 1)
    close(reranker.predict(MANY), expected)
    assert reranker.scorer.token_budget == 4000


def test_an_overflow_in_half_precision_is_recomputed_by_one_fp32_copy(
    tiny_model, tiny_reranker, monkeypatch
):
    half = raytok.Reranker(tiny_model, device="cpu", dtype="float16")
    word, model, loads = half.tokenizer.encode("vinegar")[1], half.scorer.model, []

    def overflowing(batch):
        spoiled = np.logical_or.reduceat(batch.ids == word, batch.offsets[:-1])
        return model.outputs(batch).masked_fill(torch.from_numpy(spoiled)[:, None], torch.inf)

    half.scorer.model, real = dataclasses.replace(model, outputs=overflowing), Loader.load
    monkeypatch.setattr(Loader, "load", lambda self: loads.append(self) or real(self))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(half.predict, [PAIRS] * 4))
    expected = tiny_reranker.predict(PAIRS)
    for scores in results:
        close(scores, expected, 2e-2)
        close(scores[0], expected[0], 1e-6)
    assert len(loads) == 1


def test_concurrent_calls_get_their_own_scores(tiny_reranker):
    parts = [MANY[start::7] for start in range(7)] * 3
    expected = [tiny_reranker.predict(part) for part in parts]
    with ThreadPoolExecutor(5) as pool:
        for scores, alone in zip(pool.map(tiny_reranker.predict, parts), expected, strict=True):
            close(scores, alone, 1e-6)


def test_rank_is_stable_and_keeps_nulls(tiny_reranker):
    documents = ["stone", None, "bread", "stone", "lamp"]
    scores = tiny_reranker.predict([("tea", document) for document in documents])
    assert np.isnan(scores).tolist() == [False, True, False, False, False]
    ranked = tiny_reranker.rank("tea", documents, return_documents=True)
    expected = [*sorted([0, 2, 3, 4], key=lambda row: -scores[row]), 1]
    assert [row["corpus_id"] for row in ranked] == expected
    assert ranked[-1] == {"corpus_id": 1, "score": None, "text": None}
    assert len(tiny_reranker.rank("tea", documents, top_k=2)) == 2
    assert tiny_reranker.rank("tea", []) == tiny_reranker.predict([]).tolist() == []


def test_a_long_call_keeps_its_order_and_its_row_numbers(tiny_reranker):
    pairs = as_pairs(make_pairs(30, 20, longest=4))
    close(tiny_reranker.predict(pairs)[::-1], tiny_reranker.predict(pairs[::-1]))
    with pytest.raises(raytok.InputError, match=r"document, row 600: .* surrogate"):
        tiny_reranker.predict([*pairs, ("q", "\ud800")])
    with pytest.raises(raytok.InputError, match=r"row 0: 'ab' is not \(query, document\)"):
        tiny_reranker.predict(["ab", "cd", "ef"])


def test_caps_and_max_length(tiny_model):
    capped = raytok.Reranker(tiny_model, max_query_tokens=2, max_document_tokens=3)
    close(capped.predict([("a b c d", "e f g h i")]), reference(tiny_model, [("a b", "e f g")]))
    close(
        raytok.Reranker(tiny_model, max_length=21).predict(MANY),
        reference(tiny_model, MANY, max_length=21),
    )


@pytest.mark.parametrize(("windows", "starts"), [(2, [0, 4]), (9, [0, 4, 8, 12])])
def test_a_document_takes_its_best_windows_score(windows, starts, tiny_model):
    words = list("abcdefghijklmnopq")  # a token each
    reranker = raytok.Reranker(tiny_model, max_length=12, windows=windows, window_overlap=2)
    cut = [("x y", " ".join(words[start : start + 6])) for start in starts]
    expected = reference(tiny_model, [*cut, ("x", "short"), ("x", "")])
    scores = reranker.predict([("x", "short"), ("x y", " ".join(words)), ("x", None), ("x", "")])
    close(scores, [expected[-2], expected[:-2].max(), np.nan, expected[-1]])


def test_activations(tiny_model, tiny_reranker, tmp_path):
    logits = raytok.Reranker(tiny_model, activation="none").predict(PAIRS)
    close(tiny_reranker.predict(PAIRS), 1 / (1 + np.exp(-logits)))
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(
        folder / "config.json",
        sentence_transformers={"activation_fn": "torch.nn.modules.activation.Tanh"},
    )
    close(raytok.Reranker(folder).predict(PAIRS), reference(folder, PAIRS))
    CrossEncoder(tiny_model, activation_fn=torch.nn.Identity(), max_length=16).save(
        str(tmp_path / "saved")
    )
    close(raytok.Reranker(tmp_path / "saved").predict(PAIRS), reference(tmp_path / "saved", PAIRS))


def test_a_model_with_several_labels_needs_one_chosen(tmp_path):
    labels = {0: "no", 1: "maybe", 2: "yes"}
    logits = reference(
        save_tiny_model(tmp_path, "bert", "ms-marco", num_labels=3, id2label=labels), PAIRS
    )
    with pytest.raises(raytok.InputError, match="labels no, maybe, yes: choose"):
        raytok.Reranker(tmp_path).rank("q", ["d"])
    with pytest.raises(raytok.InputError, match="labels no, maybe, yes: choose"):
        raytok.ScoreStage(tmp_path)
    close(raytok.Reranker(tmp_path, label="yes").predict(PAIRS), logits[:, 2])
    shares = torch.tensor(logits).softmax(1)[:, 1]
    close(raytok.Reranker(tmp_path, label=1, activation="softmax").predict(PAIRS), shares)


def test_a_checkpoint_without_a_trained_head_is_refused(tmp_path):
    save_tiny_model(tmp_path, "bert", "ms-marco", head=False)
    with pytest.raises(raytok.ModelError, match="BertModel has no trained scoring head"):
        raytok.Reranker(tmp_path)
    edit_json(tmp_path / "config.json", architectures=["BertForSequenceClassification"])
    with pytest.raises(raytok.ModelError, match="weights lack classifier"):
        raytok.Reranker(tmp_path)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"architectures": ["T5ForConditionalGeneration"]}, "a generative head"),
        (
            "config.json",
            {"auto_map": {"AutoModelForSequenceClassification": "x.Y"}},
            "its own code",
        ),
        ("tokenizer_config.json", {"chat_template": "{{ messages[0] }}"}, "chat template does not"),
        ("adapter_config.json", {"peft_type": "LORA"}, r"LoRA .* merge_and_unload"),
    ],
)
def test_models_that_would_be_scored_wrongly_are_refused(
    file, changes, message, tiny_model, tmp_path
):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(folder / file, **changes)
    with pytest.raises(raytok.ModelError, match=message):
        raytok.Reranker(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_length": 513}, "max_length is 513, but the model takes 512"),
        ({"max_length": 3}, "special tokens alone are 4"),
        ({"device": "cuda:99"}, "sees . GPUs"),
        ({"batch_size": 8}, "no option 'batch_size'"),
        ({"activation": "softmax"}, "one label"),
    ],
)
def test_bad_options(options, message, tiny_model):
    with pytest.raises(raytok.InputError, match=message):
        raytok.Reranker(tiny_model, **options)
