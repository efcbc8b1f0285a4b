"""Embedding and chunking as stages, Dataset functions and commands; and tables as input."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from jobs import read_output, write_input
from modern_models import save_decoder, save_modernbert
from scores import PAIRS, close, reference
from sentence_transformers import SentenceTransformer
from tiny_models import save_tiny_model
from transformers import AutoTokenizer

import raytok
from raytok.distributed.as_dataset import as_dataset

LONG = "The river runs past the old mill. Nobody grinds flour there now.\n\n" * 12
TEXTS = pa.table({"id": range(5), "text": [LONG, "Tea.", None, " ", LONG[::-1]]})


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return str(save_tiny_model(tmp_path_factory.mktemp("embedder"), "bert", "ms-marco", head=False))


def collect(ds):
    return pa.concat_tables(ds.iter_batches(batch_size=None, batch_format="pyarrow"))


def assert_embedded(table, embedder, **arguments):
    assert table["embedding"].type == pa.list_(pa.float32(), 32)
    assert table["embedding"].is_null() == table["text"].is_null()
    table = table.filter(table["text"].is_valid())
    expected = SentenceTransformer(embedder).encode(table["text"].to_pylist(), **arguments)
    close(table["embedding"].to_pylist(), expected)


def assert_chunked(table, embedder):
    expected = raytok.Tokenizer.from_pretrained(embedder).chunk(TEXTS["text"], 40, 8)
    table = table.sort_by([("row", "ascending"), ("start", "ascending")])
    assert table["id"] == table["row"]
    assert table.filter(table["text"].is_null())["id"].to_pylist() == [2, 3]
    found = table.filter(table["text"].is_valid()).select(expected.column_names)
    assert found.to_pylist() == expected.to_pylist()


def test_the_stages_embed(embedder):
    tokens = raytok.TokenizeStage(embedder, embeds=True, prompt="query: ")(TEXTS)
    stage = raytok.EmbedStage(embedder, normalize=True, prompt="query: ")
    assert_embedded(stage(tokens), embedder, prompt="query: ", normalize_embeddings=True)


def test_the_tokenizing_stage_pads_counts_and_leaves_uncut(embedder):
    auto, texts = AutoTokenizer.from_pretrained(embedder), [LONG * 4, "Tea."]
    table, whole = pa.table({"text": texts}), auto(texts)["input_ids"]
    uncut = raytok.TokenizeStage(embedder, truncation=False)(table)
    assert uncut["input_ids"].to_pylist() == whole
    for padding, length in ((True, 512), ("max_length", 64)):
        stage = raytok.TokenizeStage(embedder, padding=padding, max_length=length, count_column="n")
        result = stage(table)
        assert result["n"].to_pylist() == list(map(len, whole))
        for name, expected in auto(
            texts, padding=padding, truncation=True, max_length=length
        ).items():
            assert result[name].combine_chunks().to_numpy_ndarray().tolist() == expected
    with pytest.raises(raytok.InputError, match="cut it into chunks"):
        raytok.TokenizeStage(embedder, windows=2)


def test_chunk_then_embed_as_commands(cli, without_ray, embedder, tmp_path):
    chunks, out, model = tmp_path / "chunks", tmp_path / "out", ("--model", embedder)
    flags = ("--max-length", 40, "--overlap", 8)
    assert cli("chunk", write_input(tmp_path, TEXTS), chunks, *model, *flags)[0] == 0
    assert_chunked(pq.read_table(chunks), embedder)
    status, text = cli("embed", chunks, out, *model)
    assert (status, "texts/s" in text) == (0, True), text
    result = read_output(out)
    assert_embedded(result, embedder)
    assert result.select(["id", "start"]) == pq.read_table(chunks).select(["id", "start"])

    status, text = cli("embed", chunks, out, *model, "--output-format", "jsonl", "--drop-text")
    assert (status, "no model is loaded" in text) == (0, True)
    lines = (out / "results.jsonl").read_text().splitlines()
    assert [json.loads(line)["embedding"] for line in lines] == result["embedding"].to_pylist()
    assert "another truncate dim" in cli("embed", chunks, out, *model, "--truncate-dim", 8)[1]


def test_a_bad_text_spoils_only_its_own_chunks(cli, embedder, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"Body,n\ncaf\xe9,1\nTea.,2\n")
    flags = ("--model", embedder, "--text-column", "body")
    assert cli("chunk", tmp_path / "a.csv", tmp_path / "out", *flags)[0] == 0
    bad, good = read_output(tmp_path / "out").to_pylist()
    assert (bad["n"], bad["text"], "not valid UTF-8" in bad["raytok_error"]) == ("1", None, True)
    assert (good["n"], good["text"], good["raytok_error"]) == ("2", "Tea.", None)


@pytest.mark.parametrize(
    ("command", "table", "flags", "message"),
    [
        ("embed", TEXTS.rename_columns({"text": "body"}), [], "no column 'text'"),
        ("embed", TEXTS.rename_columns({"id": "embedding"}), [], "--embedding-column"),
        ("embed", TEXTS, ["--output-format", "trec"], "for rerank alone"),
        ("chunk", TEXTS.rename_columns({"id": "start"}), [], "column 'start' already"),
        ("chunk", TEXTS, ["--overlap", 600], "room for only 510"),
    ],
)
def test_mistakes_get_one_line(command, table, flags, message, cli, embedder, tmp_path):
    source = write_input(tmp_path, table)
    status, text = cli(command, source, tmp_path / "out", "--model", embedder, *flags)
    assert (status, text.count("\n"), message in text) == (1, 1, True), text


def test_chunk_then_embed_on_ray(ray_here, embedder):
    chunks = raytok.chunk(TEXTS.to_pandas(), embedder, max_length=40, overlap=8).materialize()
    assert_chunked(collect(chunks), embedder)
    assert_embedded(collect(raytok.embed(chunks, embedder)), embedder)


def test_each_kind_of_table_is_taken(ray_here):
    rows = {"id": [0, 1, 2], "text": ["a", None, "c"]}
    shuffled = Dataset.from_dict({name: values[::-1] for name, values in rows.items()})
    indexed = pd.DataFrame(rows).set_index("id")
    for table in (pa.table(rows), indexed, pl.DataFrame(rows), shuffled.select([2, 1, 0])):
        assert collect(as_dataset(table)).to_pydict() == rows
    with pytest.raises(raytok.InputError, match="the input is a list"):
        raytok.tokenize(["a"])


def test_lists_of_candidates_in_a_table(ray_here, tiny_model, tiny_reranker):
    candidates = [[{"id": "a", "text": "Tea."}, {"id": "b", "text": "A lamp."}], []]
    table = pl.DataFrame({"Query": ["tea", "none"], "candidates": candidates})
    rows = collect(raytok.rerank(table, tiny_model)).to_pylist()
    assert [(row["query"], row["doc_id"]) for row in rows] == [
        ("tea", "a"),
        ("tea", "b"),
        ("none", None),
    ]
    expected = tiny_reranker.predict([("tea", "Tea."), ("tea", "A lamp."), ("none", None)])
    close(np.array([row["score"] for row in rows], float), expected)


@pytest.mark.slow
def test_the_embed_command_on_ray(ray_here, embedder, tmp_path):
    report = raytok.run_job("embed", write_input(tmp_path, TEXTS), tmp_path / "out", model=embedder)
    assert (report["rows"], report["null_rows"]) == (5, 1)
    assert_embedded(read_output(tmp_path / "out"), embedder)


@pytest.mark.slow
def test_padded_ids_reach_a_users_own_stage_as_arrays(ray_here, embedder):
    def shapes(batch):
        return {"width": [batch[name].shape[1] for name in ("input_ids", "attention_mask")]}

    ds = raytok.tokenize(TEXTS, embedder, padding="max_length", max_length=24)
    assert ds.map_batches(shapes).take_all() == [{"width": 24}] * 2


@pytest.mark.slow
@pytest.mark.parametrize("save", [save_modernbert, save_decoder])
def test_the_newer_families_through_ray(save, ray_here, tmp_path):
    folder = save(tmp_path)
    table = pa.table(list(zip(*PAIRS, strict=True)), names=["query", "document"])
    scores = collect(raytok.rerank(table, folder, prompt="Is it so? "))["score"]
    prompts = {"prompts": {"p": "Is it so? "}, "default_prompt_name": "p"}
    close(scores, reference(folder, PAIRS, **prompts))
