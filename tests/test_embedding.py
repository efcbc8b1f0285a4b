"""Vectors equal SentenceTransformer's."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from modern_models import save_decoder, save_modernbert
from scores import PAIRS, close
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from tiny_models import edit_json, save_tiny_model

import raytok

TEXTS = [text for pair in PAIRS for text in pair] + [" Tea. \n", "ÉTÉ 中文"]


def reference(model, **options):
    return SentenceTransformer(str(model), model_kwargs={"dtype": torch.float32}, **options)


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "packed"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "packed"),
                ("intfloat/e5-small-v2", "packed"),
                ("sentence-transformers/all-mpnet-base-v2", "stock"),
            )
        ),
    ],
)
def test_real_models(model, path):
    ours, theirs = raytok.Embedder(model, device="cpu"), reference(model)
    assert (ours.vectorizer.path, ours.size) == (path, theirs.get_embedding_dimension())
    vectors = ours.encode(TEXTS)
    assert vectors.dtype == np.float32
    close(vectors, theirs.encode(TEXTS))
    close(*(each.encode(TEXTS[:4], prompt="query: ") for each in (ours, theirs)))


@pytest.fixture(scope="module")
def with_prompts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    base = save_tiny_model(folder / "base", "bert", "ms-marco", head=False)
    pooling = Pooling(32, ["cls", "mean"], include_prompt=False)
    SentenceTransformer(
        modules=[Transformer(str(base), max_seq_length=48), pooling, Dense(64, 20), Normalize()],
        prompts={"query": "Represent this question: ", "document": "text: "},
        default_prompt_name="document",
    ).save(str(folder / "model"), create_model_card=False)
    return folder / "model"


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("encode", {}),
        ("encode", {"prompt": "", "batch_size": 3}),
        ("encode", {"prompt_name": "query", "truncate_dim": 8}),
        ("encode", {"truncate_dim": 8, "normalize_embeddings": True, "convert_to_tensor": True}),
        ("encode_query", {}),
        ("encode_document", {}),
    ],
)
def test_prompts_and_arguments(method, arguments, with_prompts):
    ours, theirs = (getattr(kind(with_prompts), method) for kind in (raytok.Embedder, reference))
    for texts in (TEXTS, TEXTS[0]):
        got, expected = ours(texts, **arguments), theirs(texts, **arguments)
        assert (type(got), got.shape) == (type(expected), expected.shape)
        close(got, expected)


def test_options_nulls_and_no_texts(with_prompts):
    embedder = raytok.Embedder(with_prompts, truncate_dim=8, normalize=True, prompt_name="query")
    expected = reference(with_prompts, truncate_dim=8).encode_query(
        "tea", normalize_embeddings=True
    )
    close(embedder.encode(pa.array([None, "tea"])), [np.full(8, np.nan), expected])
    assert embedder.encode([]).shape == (0, 8)
    with pytest.raises(raytok.InputError, match="cut it into chunks"):
        raytok.Embedder(with_prompts, windows=2)


@pytest.mark.parametrize("kind", ["modernbert", "llama"])
def test_a_model_without_modules_is_pooled_as_in_the_reference(kind, tmp_path):
    if kind == "llama":
        save_decoder(tmp_path)
        with pytest.raises(raytok.ModelError, match="puts each text into a chat template"):
            raytok.Embedder(tmp_path)
        edit_json(tmp_path / "tokenizer_config.json", chat_template=None)
    else:
        save_modernbert(tmp_path, "AutoModel")
    texts = [text for text in TEXTS if text]
    close(raytok.Embedder(tmp_path).encode(texts), reference(tmp_path).encode(texts, batch_size=1))
