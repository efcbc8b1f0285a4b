"""The stages and the Dataset functions, on real Ray."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from reference import MS_MARCO, MXBAI, both
from tiny_models import as_pairs, best_of, make_pairs, ranking_in

import raytok
from raytok.distributed import pools, weights
from raytok.distributed.top_k import Ranking
from raytok.models.files import find_model
from raytok.options import PoolOptions

PAIRS = make_pairs(7, 30)
COLUMNS = {"text_column": "query", "pair_column": "document"}


def collect(ds):
    return pa.concat_tables(ds.iter_batches(batch_size=None, batch_format="pyarrow"))


def in_order(table):
    return table.sort_by([("doc_id", "ascending"), ("query_id", "ascending")])


@pytest.mark.parametrize(
    "batch_format",
    ["pyarrow", *(pytest.param(name, marks=pytest.mark.slow) for name in ("default", "pandas"))],
)
def test_the_stages_in_map_batches(batch_format, ray_here, tiny_model, tiny_reranker):
    odd = {"query_id": "q9", "doc_id": "999", "query": "q"}
    rows = [
        *PAIRS.to_pylist(),
        odd | {"document": "long " * 900},
        odd | {"doc_id": "9999", "document": None},
    ]
    table = pa.Table.from_pylist(rows)
    pool = {
        "batch_format": batch_format,
        "compute": ray_here.data.ActorPoolStrategy(size=1),
        "num_cpus": 0.25,
    }
    ds = ray_here.data.from_arrow([table[:100], table[100:]])
    ds = ds.map_batches(
        raytok.TokenizeStage, fn_constructor_kwargs={"model": tiny_model, **COLUMNS}, **pool
    )
    ds = ds.map_batches(raytok.ScoreStage, fn_constructor_kwargs={"model": tiny_model}, **pool)
    result = in_order(collect(ds))
    expected = [row.ids for row in both("mmarco")[1].encode_batch(as_pairs(PAIRS))]
    assert result["input_ids"].to_pylist()[:-2] == expected
    assert (len(result["input_ids"][-2].as_py()), result["input_ids"][-1].as_py()) == (512, None)
    assert result["input_ids"].type.value_type == pa.int32()
    assert result["score"][-1].as_py() is None
    np.testing.assert_allclose(result["score"], tiny_reranker.predict(as_pairs(table)), atol=1e-4)


def test_tokenize_hands_the_compiled_tokenizer_to_its_actors(ray_here, tiny_model, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(Path(tiny_model, "tokenizer.json").read_bytes())
    ds = raytok.tokenize(ray_here.data.from_arrow(PAIRS), path, "document")
    path.unlink()
    result = collect(ds)
    assert result.schema.field("input_ids").type == pa.list_(pa.int32())
    expected = both("mmarco")[1].encode_batch(PAIRS["document"].to_pylist())
    assert result["input_ids"].to_pylist() == [row.ids for row in expected]


def test_top_k_is_right_when_candidates_span_blocks(ray_here, tiny_model, tiny_reranker):
    same_text = PAIRS.set_column(2, "query", pa.array(["one text"] * len(PAIRS)))
    result = collect(
        raytok.rerank(ray_here.data.from_arrow(same_text), tiny_model, top_k=3, block_rows=40)
    )
    assert result.column_names == [*PAIRS.column_names, "score", "rank"]
    assert ranking_in(result.to_pylist()) == best_of(
        PAIRS, tiny_reranker.predict(as_pairs(same_text)), 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [MS_MARCO, MXBAI])
def test_real_models_score_the_same_through_ray(model, ray_here):
    pairs = PAIRS[:14]
    result = in_order(collect(raytok.rerank(ray_here.data.from_arrow(pairs), model)))
    assert result.column_names == [*pairs.column_names, "score"]
    np.testing.assert_allclose(
        result["score"], raytok.Reranker(model).predict(as_pairs(pairs)), atol=2e-5
    )


def test_a_misspelt_order_column_is_refused(ray_here, tiny_model):
    ds = ray_here.data.from_arrow(PAIRS)
    with pytest.raises(raytok.InputError, match="no column 'docid'"):
        raytok.rerank(ds, tiny_model, top_k=1, order_column="docid")


def test_a_wrong_truncation_fails_before_any_actor_starts(ray_here, tiny_model):
    with pytest.raises(raytok.InputError, match="truncation is 'left'"):
        raytok.tokenize(ray_here.data.from_arrow(PAIRS), tiny_model, "query", truncation="left")


def test_a_local_model_travels_with_its_modules(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    extra = ["2_Dense/config.json", "2_Dense/model.safetensors", "chat_template.jinja"]
    for name in [*extra, "checkpoint-1/model.safetensors", "training_args.bin"]:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text("{}")
    files = find_model(model)
    files.settings["modules.json"] = [{"path": ""}, {"path": "2_Dense"}]
    weights.unpack_folder(weights.pack_folder(files), tmp_path / "copy")
    copied = {str(path.relative_to(tmp_path / "copy")) for path in tmp_path.glob("copy/**/*.*")}
    assert copied == {*extra, *os.listdir(tiny_model)}


def test_ties_and_nulls_in_a_ranking():
    table = pa.table(
        {
            "q": ["a", "b", "a", "a", None, "a"],
            "row": [5, 4, 3, 2, 1, 0],
            "score": [1.0, 0.0, 1.0, None, 9.0, 0.5],
        }
    )
    ranked = Ranking(2, ("q",), ("row",)).rank(table)
    assert ranked["row"].to_pylist() == [3, 5, 2, 4, 1]
    assert ranked["rank"].to_pylist() == [1, 2, None, 1, None]


def test_stage_errors_name_the_column(tiny_model):
    stage = raytok.TokenizeStage(tiny_model, **COLUMNS)
    with pytest.raises(raytok.InputError, match="no column 'document'; the columns are query"):
        stage(PAIRS.select(["query"]))
    with pytest.raises(raytok.InputError, match="column 'input_ids' already"):
        stage(stage(PAIRS))
    with pytest.raises(raytok.InputError, match="column 'document' has the type int64"):
        stage(pa.table({"query": ["a"], "document": [1]}))
    score = raytok.ScoreStage(tiny_model)
    for ids, message in (
        ([0, 2, 2, 10**6, 2], "vocabulary"),
        ([0], "not a pair"),
        ([5] * 600, "takes 512"),
    ):
        with pytest.raises(raytok.InputError, match=message):
            score(pa.table({"input_ids": [ids], "pair_start": [3]}))


def test_a_trace_counts_rows_that_windows_do_not_cover(tiny_model):
    stage = raytok.TokenizeStage(
        tiny_model, **COLUMNS, traced=True, max_length=11, windows=2, window_overlap=2
    )
    table = stage(pa.table({"query": ["x"] * 2, "document": ["a " * 10, "a " * 11]}))
    assert json.loads(table["_raytok_trace_tokenize"][0].as_py())["truncated"] == 1


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("cpus", [1, 2, 3, 8, 96])
@pytest.mark.parametrize(("device", "gpus"), [("cpu", 0), ("cuda", 1), ("cuda", 8)])
def test_pools_always_leave_a_whole_cpu_free(embedded, cpus, device, gpus):
    capacity = pools.Capacity(cpus, gpus, gpus, embedded)
    planned = pools.size_reranking(PoolOptions(), device, capacity)
    assert sum(pool.most * pool.num_cpus for pool in planned) <= cpus - 1
    assert planned[1].most * planned[1].num_gpus == gpus


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("cpus", [1, 2, 4, 8, 96])
def test_a_first_stage_before_a_model_leaves_a_whole_cpu_free(embedded, cpus):
    capacity = pools.Capacity(cpus, 0, 0, embedded)
    chain = [pools.size_first_stage(PoolOptions(), capacity)]
    chain += pools.size_reranking(PoolOptions(), "cpu", capacity)
    assert sum(pool.least * pool.num_cpus for pool in chain) <= cpus - 1


def test_the_default_device():
    assert pools.device_kind("auto", pools.Capacity(8, 0, 0, embedded=True)) == "cpu"
    assert pools.device_kind("auto", pools.Capacity(8, 2, 2, embedded=True)) == "cuda"
    assert pools.device_kind("auto", pools.Capacity(8, 4, 0, embedded=False)) == "cuda"
    with pytest.raises(raytok.InputError, match="no GPU and cannot add one"):
        pools.device_kind("auto", pools.Capacity(8, 0, 0, embedded=False))
