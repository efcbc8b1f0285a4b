"""Each saved setting gives the reference's ids and scores, or is refused by name."""

import json
import shutil

import httpx2
import huggingface_hub
import pytest
import torch
from reference import CASES, HUB, MS_MARCO, both, source
from scores import PAIRS, close, reference
from sentence_transformers import CrossEncoder
from tiny_models import edit_json, save_tiny_model
from transformers import AutoTokenizer

import raytok
from raytok.models.files import find_model

TEXTS = ["Pump ÉTÉ 中文, it's <Extra> [SEP] new word [E1] 2024\n", " a<mask> b", "つつつ -------"]
SENSITIVE = [*PAIRS, ("pump", "pump " * 600), (TEXTS[0], " ".join(TEXTS)), ("new word", "")]
TOKENIZER, MODULE = "tokenizer_config.json", "sentence_bert_config.json"
WHOLE = "config_sentence_transformers.json"
ADDED = {"lstrip": True, "rstrip": False, "single_word": False, "normalized": False}


@pytest.fixture(scope="module")
def saved_by_cross_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    CrossEncoder(
        str(save_tiny_model(folder / "plain", "bert", "ms-marco", vocab_size=30_530))
    ).save(str(folder / "model"), create_model_card=False)
    return folder / "model"


@pytest.fixture(scope="module")
def usual_scores(saved_by_cross_encoder):
    return reference(saved_by_cross_encoder, SENSITIVE)


@pytest.fixture
def model(saved_by_cross_encoder, tmp_path):
    return shutil.copytree(saved_by_cross_encoder, tmp_path / "model")


def processing(**text):
    return {"processing_kwargs": {"text": text}}


CHANGING = [
    (MODULE, processing(max_length=32)),
    (MODULE, {"processing_kwargs": {"text": {"max_length": 32}, "common": {"max_length": 20}}}),
    (MODULE, processing(max_length=420, truncation="only_second")),
    (MODULE, processing(add_special_tokens=False)),
    (MODULE, processing(return_token_type_ids=False)),
    (MODULE, processing(split_special_tokens=True)),
    (MODULE, {"max_seq_length": 24}),
    (MODULE, {"max_seq_length": 24, "tokenizer_args": {"model_max_length": 40}}),
    (MODULE, {"processor_kwargs": {"do_lower_case": False}}),
    (MODULE, {"processor_kwargs": {"do_lower_case": False}, "do_lower_case": True}),
    (MODULE, {"config_kwargs": {"hidden_act": "relu", "layer_norm_eps": 0.1}}),
    (MODULE, {"config_args": {"num_hidden_layers": 1}}),
    (TOKENIZER, {"do_lower_case": False}),
    (TOKENIZER, {"strip_accents": False}),
    (TOKENIZER, {"tokenize_chinese_chars": False}),
    (TOKENIZER, {"model_max_length": 16}),
    (TOKENIZER, {"truncation_side": "left", "model_max_length": 41}),
    (TOKENIZER, {"split_special_tokens": True}),
    (TOKENIZER, {"sep_token": "[unused1]"}),
    (TOKENIZER, {"extra_special_tokens": ["<Extra>"]}),
    (TOKENIZER, {"entity_token": "[E1]"}),
    (TOKENIZER, {"added_tokens_decoder": {"30522": ADDED | {"content": "new word"}}}),
    (TOKENIZER, {"model_input_names": ["input_ids", "attention_mask"]}),
    (TOKENIZER, {"tokenizer_class": "PreTrainedTokenizerFast"}),
    (TOKENIZER, {"tokenizer_class": "DistilBertTokenizerFast"}),
    (TOKENIZER, {"tokenizer_class": "MPNetTokenizer"}),  # one that only transformers can build
    ("added_tokens.json", {"new word": 30_522, "[E1]": 30_523}),
    ("special_tokens_map.json", {"additional_special_tokens": ["[E1]"]}),
    (WHOLE, {"activation_fn": "torch.nn.modules.activation.Tanh"}),
    (WHOLE, {"prompts": {"ask": "Question: "}, "default_prompt_name": "ask"}),
]


@pytest.mark.parametrize(("file", "changes"), CHANGING, ids=lambda value: str(value)[:70])
def test_a_setting_that_changes_scores(file, changes, model, usual_scores):
    edit_json(model / file, **changes)
    expected = reference(model, SENSITIVE)
    assert abs(expected - usual_scores).max() > 1e-3
    close(raytok.Reranker(model).predict(SENSITIVE), expected)


def test_harmless_keys_refuse_nothing(model, usual_scores):
    edit_json(model / "config.json", gradient_checkpointing=False, _name_or_path="x", novel=1)
    edit_json(
        model / TOKENIZER,
        **{"max_length": 9, "stride": 0, "never_split": None, "do_basic_tokenize": True},
        **{"padding_side": "right", "sp_model_kwargs": {}, "add_bos_token": False, "novel": 1},
    )
    edit_json(
        model / MODULE,
        model_kwargs={"attn_implementation": "eager", "dtype": "float32"},
        processing_kwargs={"text": {"padding": "max_length"}, "image": {"size": 3}},
        unpad_inputs=False,
        query_length=4,
    )
    close(reference(model, SENSITIVE), usual_scores)
    close(raytok.Reranker(model).predict(SENSITIVE), usual_scores)


def test_without_modules_json_the_other_files_are_not_read(model, usual_scores):
    edit_json(model / MODULE, max_seq_length=8)
    edit_json(model / WHOLE, activation_fn="torch.nn.Tanh")
    (model / "modules.json").unlink()
    close(reference(model, SENSITIVE), usual_scores)
    close(raytok.Reranker(model).predict(SENSITIVE), usual_scores)


def test_a_model_that_does_not_cut_refuses_a_row_that_is_too_long(model):
    edit_json(model / MODULE, max_seq_length=8, **processing(truncation=False))
    reranker = raytok.Reranker(model)
    close(reranker.predict(PAIRS[:6]), reference(model, PAIRS[:6]))
    with pytest.raises(raytok.InputError, match="the model takes 512"):
        reranker.predict(SENSITIVE)


def test_an_activation_that_is_not_torchs_needs_trust(model):
    edit_json(model / WHOLE, activation_fn="transformers.activations.QuickGELUActivation")
    with pytest.warns(UserWarning, match="QuickGELUActivation is used only with trust_remote_code"):
        untrusted = raytok.Reranker(model).predict(PAIRS)
    close(untrusted, reference(model, PAIRS))
    trusted = raytok.Reranker(model, trust_remote_code=True).predict(PAIRS)
    close(trusted, reference(model, PAIRS, trust_remote_code=True))
    assert abs(trusted - untrusted).max() > 0.01


def test_another_prompt_is_chosen_by_its_text_or_its_name(model):
    edit_json(model / WHOLE, prompts={"a": "Find: ", "b": "Ask"}, default_prompt_name="a")
    encoder = CrossEncoder(str(model), model_kwargs={"dtype": torch.float32})
    for choice in ({"prompt_name": "b"}, {"prompt": "Say "}, {"prompt": ""}):
        close(raytok.Reranker(model, **choice).predict(PAIRS), encoder.predict(PAIRS, **choice))
    with pytest.raises(raytok.InputError, match="no prompt named 'c'; it has a, b"):
        raytok.Reranker(model, prompt_name="c")


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"model_kwargs": {"quantization_config": {}}}, "model_kwargs.quantization_config"),
        ({"config_args": {"novel": 1}}, "config_kwargs.novel"),
        ({"processor_kwargs": {"novel": 1}}, "processor_kwargs.novel"),
        ({"processing_kwargs": {"max_length": 1}}, "processing_kwargs.max_length"),
        (processing(is_split_into_words=True), "processing_kwargs.text.is_split_into_words"),
        (processing(return_attention_mask=False), "text.return_attention_mask is False"),
        (processing(padding="max_length", padding_side="left"), "padding_side"),
        ({"tokenizer_name_or_path": "other"}, "tokenizer_name_or_path"),
        ({"transformer_task": "fill-mask"}, "transformer_task is fill-mask"),
        ({"processing_kwargs": {"text": 3}}, "malformed settings"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_named(changes, key, model):
    edit_json(model / MODULE, **changes)
    with pytest.raises(raytok.ModelError, match=key):
        raytok.Reranker(model)


def test_an_adapter_alone_is_told_how_to_be_merged(tmp_path):
    edit_json(tmp_path / "adapter_config.json", peft_type="LORA")
    with pytest.raises(raytok.ModelError, match=r"LoRA .* merge_and_unload"):
        raytok.Reranker(tmp_path)


def tokenizer_folder(name, folder, **changes):
    """The settings of a hub model; or of xlm-roberta-base, beside an edited tokenizer.json."""
    for file, content in find_model(HUB.get(name, HUB["xlm-roberta"])).settings.items():
        if "/" not in file:
            (folder / file).write_text(json.dumps(content))
    shutil.copy(source(name), folder / "tokenizer.json")
    edit_json(folder / TOKENIZER, **changes)
    return folder


def assert_ids_of_auto_tokenizer(tokenizer, folder, texts):
    auto = AutoTokenizer.from_pretrained(folder)
    expected = auto(texts, texts[::-1], return_token_type_ids=True)
    batch = tokenizer.encode_batch(texts, texts[::-1])
    assert batch.to_arrow().to_pylist() == expected["input_ids"]
    types = batch.to_padded().token_type_ids
    assert [row[:n].tolist() for row, n in zip(types, batch.lengths, strict=True)] == expected[
        "token_type_ids"
    ]
    assert tokenizer.pad_id == auto.pad_token_id


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("ms-marco", {"do_lower_case": False, "extra_special_tokens": ["[E1]"]}),
        ("mbert", {"do_lower_case": True, "strip_accents": False}),
        ("roberta", {"add_prefix_space": True}),
        pytest.param("mmarco", {"add_prefix_space": False}, marks=pytest.mark.slow),
        pytest.param("mxbai", {"do_lower_case": True}, marks=pytest.mark.slow),
        pytest.param("mxbai", {"split_by_punct": True}, marks=pytest.mark.slow),
    ],
)
def test_a_tokenizer_from_a_folder_heeds_its_settings(name, changes, tmp_path):
    folder = tokenizer_folder(name, tmp_path, **changes)
    tokenizer = raytok.Tokenizer.from_pretrained(folder)
    assert_ids_of_auto_tokenizer(tokenizer, folder, TEXTS)
    from_the_file = raytok.Tokenizer.from_pretrained(folder / "tokenizer.json")
    assert from_the_file.encode(TEXTS[0]).tolist() == both(name)[1].encode(TEXTS[0]).ids
    assert from_the_file.encode(TEXTS[0]).tolist() != tokenizer.encode(TEXTS[0]).tolist()


@pytest.mark.parametrize(
    "name",
    [
        *("bge-base", "mxbai", "ms-marco", "roberta"),
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in ("bge-v2-m3", "mmarco", "paraphrase", "t5")
        ),
    ],
)
def test_a_rebuilt_tokenizer_equals_auto_tokenizer(name, tmp_path):
    folder = tokenizer_folder(name, tmp_path)
    tokenizer = raytok.Tokenizer.from_pretrained(folder, rebuilt=True)
    assert tokenizer.backend == both(name)[0].backend
    assert_ids_of_auto_tokenizer(tokenizer, folder, [*CASES, *TEXTS, "tea\u200b", "a\x85b"])


def test_a_reranker_reads_texts_as_cross_encoder_does_where_the_file_differs(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    shutil.copy(source("bge-base"), folder / "tokenizer.json")
    pairs, of_the_file = [("tea", "Green tea.\n")], raytok.Tokenizer.from_pretrained(folder)
    assert of_the_file.encode("tea\n").tolist() == both("bge-base")[1].encode("tea\n").ids
    expected = reference(folder, pairs)
    close(raytok.Reranker(folder).predict(pairs), expected)
    close(raytok.Reranker(of_the_file).predict(pairs), expected)


def test_a_hub_that_fails_is_named_and_a_cached_model_needs_none(monkeypatch):
    def failing(name, local_files_only=False, **arguments):
        if not local_files_only:
            raise httpx2.ProxyError("407 from the proxy")
        return real(name, local_files_only=True, **arguments)

    real, expected = huggingface_hub.snapshot_download, find_model(MS_MARCO)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", failing)
    assert find_model(MS_MARCO) == expected
    with pytest.raises(raytok.ModelError, match="did not give it: ProxyError: 407"):
        find_model("cross-encoder/never-cached")
