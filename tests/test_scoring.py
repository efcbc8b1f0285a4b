"""Scores equal CrossEncoder's, on every forward path."""

import contextlib
import shutil

import numpy as np
import pytest
import torch
from reference import MMARCO, MS_MARCO, MXBAI
from sentence_transformers import CrossEncoder
from tiny_models import as_pairs, edit_json, make_pairs, save_tiny_model

import raytok
from raytok.inference import packed, scorer
from raytok.tokenizing.pairs import fill_budget

PAIRS = [
    ("how do I descale a kettle", "Boil vinegar and water in it, then rinse it twice."),
    ("how do I descale a kettle", "Der Zug fährt um 23:40 Uhr."),
    ("米饭要煮多久", "白米饭一般要煮十八分钟。"),
    ("an empty document", ""),
    ("", "an empty query"),
    ("control tokens", "a <pad> b </s> c [SEP] d [PAD] e"),
    ("a long document", "The river runs past the old mill. " * 90 + "End."),
    ("long query " * 200 + "x", "and a long document " * 110 + "y"),
]
MANY = as_pairs(make_pairs(6, 10)) + PAIRS


def reference(model, pairs, **options):
    encoder = CrossEncoder(
        str(model), device="cpu", model_kwargs={"dtype": torch.float32}, **options
    )
    return encoder.predict(pairs, batch_size=1)


def close(scores, expected, tolerance=1e-4):
    np.testing.assert_allclose(scores, expected, rtol=0, atol=tolerance)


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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_meets_few_shapes(tiny_model, monkeypatch):
    def linear(rows, *rest):
        lengths.add(len(rows))
        return real(rows, *rest)

    real, lengths = torch.ops.mkldnn._linear_pointwise, set()
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", linear)
    reranker = raytok.Reranker(tiny_model, device="cpu", token_budget=1)
    close(reranker.predict(MANY), reference(tiny_model, MANY))
    assert {length % 16 for length in lengths} == {0}


def test_the_cuda_attention_call_by_simulation(tiny_reranker, monkeypatch):
    """No GPU runs here: a plain function with varlen_attn's contract stands in for it."""

    def simulated(query, key, value, asking, asked, most_asking, most_asked):
        assert asking.dtype == asked.dtype == torch.int32
        assert (asking.diff().max(), asked.diff().max()) == (most_asking, most_asked)
        sizes = [bounds.diff().tolist() for bounds in (asking, asked, asked)]
        rows = zip(*map(torch.split, (query, key, value), sizes), strict=True)
        weights = [((torch.einsum("qhd,khd->hqk", q, k) / 4).softmax(-1), v) for q, k, v in rows]
        return torch.cat([torch.einsum("hqk,khd->qhd", w, v) for w, v in weights])

    expected = tiny_reranker.predict(MANY)
    monkeypatch.setattr(packed, "varlen_attn", simulated)
    monkeypatch.setattr(packed, "fast_linear_layers", contextlib.nullcontext)  # as on a GPU
    monkeypatch.setitem(packed.ATTENTION, "cpu", packed.ATTENTION["cuda"])
    close(tiny_reranker.predict(MANY), expected)


@pytest.mark.parametrize(
    ("attend", "reason"), [(lambda query, *_: query, "is off by"), (None, "failed")]
)
def test_a_packed_pass_that_is_wrong_is_not_used(
    attend, reason, tiny_model, tiny_reranker, monkeypatch
):
    expected = tiny_reranker.predict(MANY)
    monkeypatch.setitem(packed.ATTENTION, "cpu", attend)
    reranker = raytok.Reranker(tiny_model, device="cpu")
    assert reranker.scorer.path == "stock"
    assert reason in repr(reranker)
    close(reranker.predict(MANY), expected)


def test_out_of_memory_halves_the_budget_by_simulation(tiny_model, tiny_reranker, monkeypatch):
    def limited(network, ids, types, offsets):
        if len(ids) > 600:
            raise torch.OutOfMemoryError
        return packed.packed_logits(network, ids, types, offsets)

    expected, reranker = tiny_reranker.predict(MANY), raytok.Reranker(tiny_model, device="cpu")
    monkeypatch.setattr(scorer, "packed_logits", limited)
    close(reranker.predict(MANY), expected)
    assert reranker.scorer.token_budget <= 600


def test_an_overflow_in_half_precision_is_recomputed_in_fp32(tiny_model, tiny_reranker):
    half = raytok.Reranker(tiny_model, device="cpu", dtype="float16")
    word = half.tokenizer.encode("vinegar")[1]
    half.scorer.network.base_model.embeddings.word_embeddings.weight.data[word] = torch.inf
    scores, expected = half.predict(PAIRS), tiny_reranker.predict(PAIRS)
    close(scores, expected, 2e-2)
    close(scores[0], expected[0], 1e-6)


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
        tiny_reranker.predict(["ab", "cd"])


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
        raytok.Reranker(tmp_path)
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
        (
            "config.json",
            {"architectures": ["Qwen3ForCausalLM"]},
            "Qwen3ForCausalLM has a generative head",
        ),
        (
            "config.json",
            {"auto_map": {"AutoModelForSequenceClassification": "x.Y"}},
            "its own code",
        ),
        ("tokenizer_config.json", {"chat_template": "{{ messages }}"}, "chat template"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncates on the left"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "default prompt"),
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
