"""ModernBERT, decoders and heads of modules give CrossEncoder's scores."""

import json
import shutil

import numpy as np
import pytest
import torch
from modern_models import (
    MODERNBERT,
    SMOLLM,
    TEMPLATES,
    copy_tokenizer,
    save_decoder,
    save_modernbert,
    save_network,
    save_with_logit_score,
    save_with_modules,
)
from reference import MS_MARCO, needs_data
from scores import PAIRS, close, reference
from tiny_models import as_pairs, edit_json, make_pairs
from transformers import AutoModelForSequenceClassification

import raytok
from raytok.inference.batch import Batch
from raytok.inference.families.decoder import share_prefixes

MANY = [*PAIRS, *as_pairs(make_pairs(3, 4)), PAIRS[0]]
CLASSIFIER = "AutoModelForSequenceClassification"


def assert_as_reference(folder, path="packed", pairs=MANY, **options):
    expected = reference(folder, pairs, activation_fn=torch.nn.Identity())
    assert expected.std() > 0.01
    reranker = raytok.Reranker(folder, device="cpu", activation="none", **options)
    assert reranker.scorer.path == path, reranker
    close(reranker.predict(pairs), expected)
    return reranker


@pytest.mark.parametrize(
    "config",
    [
        {"classifier_pooling": "cls"},  # its last layer is local
        {"classifier_pooling": "mean", "num_hidden_layers": 4},
        {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "classifier_bias": True},
    ],
)
def test_modernbert_as_a_classifier(config, tmp_path):
    assert_as_reference(save_modernbert(tmp_path, **config))


@pytest.mark.slow
def test_modernbert_at_8192_tokens(tmp_path):
    folder = save_modernbert(tmp_path, classifier_pooling="mean", local_attention=128)
    edit_json(folder / "tokenizer_config.json", model_max_length=8192)
    assert_as_reference(folder, pairs=[*PAIRS[:2], ("river", PAIRS[6][1] * 12)])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_modernbert(tmp_path_factory.mktemp("encoder"), "AutoModel")


ALL_MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.mark.parametrize(
    "head",
    [
        {"pooling_mode": "cls"},
        {"pooling_mode": "lasttoken", "normalize": True},
        {"pooling_mode": ALL_MODES, "residual": True},
        {"pooling_mode": ALL_MODES, "include_prompt": False},
        {"pooling_mode": "cls", "include_prompt": False},
    ],
)
def test_a_head_of_modules(head, encoder, tmp_path):
    folder = save_with_modules(tmp_path, encoder, **head)
    prompts = {"prompts": {"ask": "Find this: "}, "default_prompt_name": "ask"}
    edit_json(folder / "config_sentence_transformers.json", **prompts)
    assert_as_reference(folder)


@pytest.mark.parametrize(("model_type", "path"), [("bert", "packed"), ("electra", "stock")])
def test_modules_on_other_bodies(model_type, path, tmp_path):
    base = save_network(tmp_path / "base", "AutoModel", model_type)
    copy_tokenizer(MS_MARCO, base)
    assert_as_reference(save_with_modules(tmp_path / "model", base, pooling_mode="mean"), path)


def test_bert_with_norms_that_scale_and_shift(tmp_path):
    copy_tokenizer(MS_MARCO, save_network(tmp_path, CLASSIFIER, "bert"))
    assert_as_reference(tmp_path)


def test_a_module_that_raytok_lacks_is_named(encoder, tmp_path):
    listed = save_with_modules(tmp_path, encoder) / "modules.json"
    modules = json.loads(listed.read_text())
    listed.write_text(json.dumps([*modules[:3], modules[3] | {"type": "own.Thing"}, modules[4]]))
    with pytest.raises(raytok.ModelError, match=r"the module own\.Thing, which raytok lacks"):
        raytok.Reranker(tmp_path)
    listed.write_text(json.dumps(modules[:3]))
    with pytest.raises(raytok.ModelError, match=r"\(Pooling, Dense\) are no chain"):
        raytok.Reranker(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "config", "path"),
    [
        ("llama", {}, "packed"),
        ("llama", {"kind": CLASSIFIER, "pad_token_id": 2}, "packed"),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "packed"),
        pytest.param("qwen2", {}, "packed", marks=needs_data),
        pytest.param("qwen3", {"head_dim": 16}, "packed", marks=needs_data),
        pytest.param("qwen3", {"kind": CLASSIFIER}, "packed", marks=[needs_data, pytest.mark.slow]),
        ("granite", {"logits_scaling": 0.5}, "stock"),
        ("mistral", {"kind": CLASSIFIER}, "stock"),
    ],
)
def test_a_decoder(model_type, config, path, tmp_path):
    assert_as_reference(save_decoder(tmp_path, model_type, **config), path)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.mark.parametrize("answers", [(33, 32), (33,)])
def test_logit_score_with_a_saved_prompt(answers, decoder, tmp_path):
    prompts = {"prompts": {"web": "Find passages for a web search"}, "default_prompt_name": "web"}
    assert_as_reference(save_with_logit_score(tmp_path, decoder, answers, **prompts))


def test_modules_on_a_decoder(decoder, tmp_path):
    assert_as_reference(save_with_modules(tmp_path, decoder, pooling_mode=["mean", "lasttoken"]))


def test_a_shared_start_is_computed_once_and_changes_no_score(decoder, monkeypatch):
    pairs = as_pairs(make_pairs(3, 8, longest=10))  # the queries take turns
    alone = raytok.Reranker(decoder, token_budget=1).predict(pairs)
    reranker, computed = raytok.Reranker(decoder), []
    backend, real = reranker.scorer.backend, reranker.scorer.backend.with_filler
    monkeypatch.setattr(backend, "with_filler", lambda ids: computed.append(len(ids)) or real(ids))
    close(reranker.predict(pairs), alone, 1e-5)
    rows = reranker.encode(*zip(*pairs, strict=True))
    assert computed[0] <= (rows.lengths - rows.pair_starts).sum() + rows.pair_starts[:3].sum()


def test_which_tokens_are_shared():
    rows = [[1, 2, 3, 4], [1, 2, 5], [1, 2, 5], [1], [7, 2]]
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    sharing = share_prefixes(Batch(np.concatenate(rows), None, offsets))
    assert sharing.offsets.tolist() == [0, 4, 5, 6, 7, 9]
    assert sharing.sources.tolist() == [0, 1, 2, 3, 0, 1, 4, 0, 1, 5, 6, 7, 8]


@pytest.mark.slow
def test_the_real_weights_of_modernbert(tmp_path):
    torch.manual_seed(0)
    network = AutoModelForSequenceClassification.from_pretrained(MODERNBERT, num_labels=1)
    network.save_pretrained(tmp_path)
    copy_tokenizer(MODERNBERT, tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", model_max_length=400)
    assert_as_reference(tmp_path, pairs=PAIRS)


@pytest.mark.slow
def test_the_real_weights_of_smollm(tmp_path):
    base = save_with_logit_score(tmp_path / "base", SMOLLM, (9805, 4607))
    (base / "chat_template.jinja").write_text(TEMPLATES["tagged"])
    edit_json(base / "tokenizer_config.json", model_max_length=300)
    assert_as_reference(base, pairs=PAIRS)
    shutil.rmtree(base)
