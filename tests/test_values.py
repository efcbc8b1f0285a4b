"""A value comes out as the tool that wrote it would read it back."""

import datetime as dt
import decimal
import json
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import read_output, write_input

import raytok

TEXTS = {"query": ["kettle", "tyre"], "document": ["Boil vinegar.", "Patch the tube."]}
UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]
MOMENT = dt.datetime(2024, 2, 29, 12, 30)


@pytest.fixture
def rerank(without_ray, tiny_model, tmp_path):
    def run(source, **options):
        raytok.run_job("rerank", source, tmp_path / "out", model=tiny_model, **options)
        if options.get("output_format") == "jsonl":
            return list(map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines()))
        if options.get("output_format") == "trec":
            return [line.split() for line in (tmp_path / "out/run.trec").read_text().splitlines()]
        return str(tmp_path / "out" / "part-*.parquet")

    return run


@pytest.mark.parametrize("top_k", [None, 1])
def test_pandas(rerank, top_k, tmp_path):
    frame = pd.DataFrame(
        TEXTS
        | {
            "long": pd.array([2**60 + 1, None], "Int64"),
            "unsigned": np.array([2**64 - 1, 0], "uint64"),
            "flag": pd.array([True, None], "boolean"),
            "half": pd.array([0.5, 1], "float32"),
            "nanos": pd.to_datetime(["2024-01-01 00:00:00.000000001", None]),
            "zoned": pd.to_datetime([MOMENT] * 2).tz_localize("Europe/Berlin"),
            "span": pd.to_timedelta([1, 2], "D"),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "bin": pd.interval_range(0, 2),
            "price": [decimal.Decimal("1.10"), None],
            "raw": [b"\xff", None],
            "kind": pd.Categorical(["a", "b"]),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    rerank(tmp_path / "a.parquet", top_k=top_k)
    result = pd.read_parquet(tmp_path / "out")[frame.columns]
    pd.testing.assert_frame_equal(result, frame.astype({"kind": result["kind"].dtype}))
    first = rerank(tmp_path / "a.parquet", top_k=top_k, output_format="jsonl")[0]
    expected = {
        "long": 2**60 + 1,
        "unsigned": 2**64 - 1,
        "nanos": "2024-01-01 00:00:00.000000001",
        "zoned": "2024-02-29 12:30:00+01:00",
        "price": "1.10",
        "raw": "/w==",
    }
    assert {name: first[name] for name in expected} == expected


@pytest.mark.parametrize("top_k", [None, 1])
def test_polars(rerank, top_k, tmp_path):
    frame = pl.DataFrame(TEXTS).with_columns(
        kind=pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])),
        group=pl.Series(["a", "b"], dtype=pl.Categorical),
        vector=pl.Series([[1.0, 2.0], [3.0, 4.0]], dtype=pl.Array(pl.Float32, 2)),
        nested=pl.Series([{"tags": ["a"], "n": 1}, None]),
        time=pl.Series([dt.time(1, 2, 3, 4), None]),
        span=pl.Series([dt.timedelta(1), None]),
        nothing=None,
        raw=pl.Series([b"\xff", None]),
    )
    frame.write_parquet(tmp_path / "a.parquet")
    parts = rerank(tmp_path / "a.parquet", top_k=top_k)
    assert pl.read_parquet(parts).select(frame.columns).rows() == frame.rows()
    first = rerank(tmp_path / "a.parquet", top_k=top_k, output_format="jsonl")[0]
    assert (first["nested"], first["time"]) == ({"tags": ["a"], "n": 1}, "01:02:03.000004000")


@pytest.mark.parametrize("top_k", [None, 1])
def test_duckdb(rerank, top_k, tmp_path):
    values = f"""'q' AS query, 'd' AS document, '{UUIDS[0]}'::UUID AS id, '{{"a": [1]}}'::JSON AS j,
        MAP {{'k': 1}} AS m, 1.10::DECIMAL(38, 2) AS price, DATE '12345-01-01' AS far,
        TIMESTAMP '9999-12-31' AS until, 'a'::ENUM('a', 'b') AS kind, [{{'x': [1, NULL]}}] AS deep,
        255::UTINYINT AS small, 'nan'::DOUBLE AS missing"""
    duckdb.sql(f"COPY (SELECT {values}) TO '{tmp_path}/a.parquet'")
    source = duckdb.read_parquet(f"{tmp_path}/a.parquet")
    result = duckdb.read_parquet(rerank(tmp_path / "a.parquet", top_k=top_k)).select(
        *source.columns
    )
    assert (result.types, str(result.fetchall())) == (source.types, str(source.fetchall()))
    (row,) = rerank(tmp_path / "a.parquet", top_k=top_k, output_format="jsonl")
    expected = {"id": str(UUIDS[0]), "j": {"a": [1]}, "far": "12345-01-01", "missing": None}
    assert {name: row[name] for name in expected} == expected


def test_datasets(rerank, tmp_path):
    import datasets

    data = datasets.Dataset.from_dict(TEXTS | {"label": [1, 0], "spans": [{"at": [1]}, {"at": []}]})
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data.to_parquet(tmp_path / "a.parquet")
    parts = rerank(tmp_path / "a.parquet", top_k=1)
    result = datasets.Dataset.from_parquet(parts, cache_dir=tmp_path / "cache")
    result = result.select_columns(data.column_names)
    assert (result.features, result.to_dict()) == (data.features, data.to_dict())


def test_sparks_timestamps(rerank, tmp_path):
    """Written as Spark does, by pyarrow."""
    table = pa.table(TEXTS | {"until": [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]})
    source = write_input(tmp_path, table, use_deprecated_int96_timestamps=True, store_schema=False)
    rerank(source)
    assert read_output(tmp_path / "out")["until"] == table["until"]
    assert rerank(source, output_format="jsonl")[0]["until"] == "9999-12-31 00:00:00"


@pytest.mark.parametrize("tool", ["pandas", "polars", "duckdb"])
def test_partition_folders(rerank, tool, tmp_path):
    values = ["a/b=c d%20", None, "007", "é:+", "NULL"]
    table = pa.table({"query": ["q"] * 5, "document": list("abcde"), "_part": values})
    if tool == "pandas":
        table.to_pandas().to_parquet(tmp_path / "in", partition_cols=["_part"])
    elif tool == "polars":
        pl.from_arrow(table).write_parquet(tmp_path / "in", partition_by="_part")
    else:
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "in"), partition_by=["_part"])
    rerank(tmp_path / "in")
    assert read_output(tmp_path / "out").sort_by("document")["_part"].to_pylist() == values


@pytest.mark.parametrize(
    ("ids", "spelled"),
    [
        (pa.array([11.0, 12.0]), ["11", "12"]),
        (pa.array([1e15, 2.0]), ["1000000000000000", "2"]),
        (pa.array([2**64 - 1, 0], pa.uint64()), [str(2**64 - 1), "0"]),
        (pa.array([id.bytes for id in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (pa.array(["a", "b"]).dictionary_encode(), ["a", "b"]),
        (pa.array(["a", "b"], pa.string_view()), ["a", "b"]),
        (pa.array([b"a", b"b"]), ["a", "b"]),
        (pa.array([11, 12], pa.decimal128(38, 0)), ["11", "12"]),
        (pa.array([MOMENT.date(), dt.date(2024, 3, 1)]), ["2024-02-29", "2024-03-01"]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_ids_of_any_type(rerank, ids, spelled, tmp_path):
    source = write_input(tmp_path, pa.table(TEXTS | {"query_id": ids, "doc_id": ids}))
    lines = rerank(source, output_format="trec")
    assert [line[:4] for line in lines] == [[id, "Q0", id, "1"] for id in spelled]
    assert [row["rank"] for row in rerank(source, top_k=1, output_format="jsonl")] == [1, 1]
    rerank(source, top_k=1)
    assert read_output(tmp_path / "out")["doc_id"].to_pylist() == ids.to_pylist()


@pytest.mark.parametrize(
    "ids",
    [pa.array([1, 1.5]), pa.array([1, 2.0**53]), pa.array([1, 2**24], "int32").cast("float32")],
)
def test_a_float_that_is_no_exact_id_is_refused_before_any_scoring(rerank, ids, tmp_path):
    source = write_input(tmp_path, pa.table(TEXTS | {"query_id": [1, 2], "doc_id": ids}))
    with pytest.raises(raytok.InputError, match="not whole, or too large"):
        rerank(source, output_format="trec")
    assert not list(tmp_path.glob("out/_raytok/scores-*/*"))


def write_lines(tmp_path, rows):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "a.jsonl"


def test_json_values_go_back_as_they_came(rerank, tmp_path):
    rows = [
        {
            "query": "q",
            "document": "d",
            "day": "2024-01-01",
            "long": 2**60 + i,
            "empty": {},
            "either": [1] if i % 2 else {"a": i},
            "wide": {f"term {i} {j}": j for j in range(50)},
        }
        for i in range(20)
    ]
    result = rerank(write_lines(tmp_path, rows), output_format="jsonl")
    assert [{name: row[name] for name in rows[0]} for row in result] == rows
    rerank(tmp_path / "a.jsonl")
    assert pq.read_table(tmp_path / "out").schema.field("wide").type == pa.json_()


@pytest.mark.parametrize("block", [1 << 20, 100])
def test_a_long_integer_among_floats_is_not_rounded(rerank, block, tmp_path, monkeypatch):
    monkeypatch.setattr("raytok.jobs.inputs.reading.BLOCK_BYTES", block)
    numbers = [0.5] * 99 + [2**53 + 1] * 3
    source = write_lines(tmp_path, [{"query": "q", "document": "d", "n": n} for n in numbers])
    assert rerank(source, output_format="jsonl")[-1]["n"] == str(2**53 + 1)


def test_bad_bytes_in_a_carried_column_cost_no_score(rerank, tmp_path):
    row = {"query": "q", "document": "d", "url": "\ud800", "tags": [{"a": "\ud800"}]}
    (result,) = rerank(write_lines(tmp_path, [row]), output_format="jsonl", top_k=1)
    assert (result["rank"], result["raytok_error"]) == (1, None)
    assert set(result["url"]) == set(result["tags"][0]["a"]) == {"\ufffd"}
    assert json.loads((tmp_path / "out/_report.json").read_text())["repaired_values"] == 2
