"""Whole jobs on real Ray: formats, bad rows, and whose the output folder is."""

import json
import re
import shutil

import ir_measures
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import assert_scored_once, read_output, write_input
from reference import MS_MARCO, both
from tiny_models import as_pairs, best_of, make_pairs, ranking_in

import raytok
from raytok.jobs import export

PAIRS = make_pairs(10, 60)


def test_rerank_and_what_a_second_run_does(ray_here, cli, tiny_reranker, tmp_path):
    source, out = write_input(tmp_path, PAIRS), tmp_path / "out"
    status, text = cli("rerank", source, "--timeline", tmp_path / "t.png", out)
    assert (status, "bottleneck" in text, "packed pass" in text) == (0, True, True)
    assert_scored_once(pq.read_table(out), PAIRS, tiny_reranker)
    report = json.loads((out / "_report.json").read_text())
    assert (report["rows"], report["padded_share"], report["engine"]) == (600, 0, "kernel")
    assert report["tokens"] == len(
        tiny_reranker.tokenizer.encode_batch(PAIRS["query"], PAIRS["document"]).ids
    )
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")

    before = {path: path.stat().st_mtime_ns for path in out.glob("*.*")}
    status, text = cli("rerank", source, out, "--block-rows", 5)
    assert (status, "Nothing to do" in text) == (0, True)
    for change, cause in ((["--top-k", 1], "top k"), (["--model", MS_MARCO], "model")):
        status, text = cli("rerank", source, out, *change)
        assert (status, f"another {cause}" in text, "--overwrite" in text) == (1, True, True)
    write_input(tmp_path, PAIRS[:5])
    assert "another input" in cli("rerank", source, out)[1]
    assert before == {path: path.stat().st_mtime_ns for path in out.glob("*.*")}

    (out / "part-mine.parquet").write_text("not raytok's")
    assert cli("tokenize", source, out, "--overwrite", "--output-format", "jsonl")[0] == 0
    names = ["_SUCCESS", "_raytok", "_report.json", "part-mine.parquet", "results.jsonl"]
    assert sorted(path.name for path in out.iterdir()) == names
    first = json.loads((out / "results.jsonl").read_text().split("\n")[0])
    assert first["input_ids"] == both("mmarco")[1].encode(*as_pairs(PAIRS)[0]).ids


def test_rerank_takes_what_tokenize_wrote(ray_here, cli, tiny_model, tmp_path):
    options = ["--max-length", 24, "--windows", 3]
    assert (
        cli("tokenize", write_input(tmp_path, PAIRS), tmp_path / "ids", "--drop-text", *options)[0]
        == 0
    )
    assert (
        "tokenized for" in cli("rerank", tmp_path / "ids", tmp_path / "out", "--model", MS_MARCO)[1]
    )
    assert (
        "max_length 24, not 9"
        in cli("rerank", tmp_path / "ids", tmp_path / "out", "--max-length", 9)[1]
    )
    assert cli("rerank", tmp_path / "ids", tmp_path / "out", "--top-k", 2)[0] == 0
    result = read_output(tmp_path / "out")
    assert result["source_raytok_row"] == result["raytok_row"]
    scores = raytok.Reranker(tiny_model, max_length=24, windows=3).predict(as_pairs(PAIRS))
    assert ranking_in(result.to_pylist()) == best_of(PAIRS, scores, 2)


def test_a_trec_run_ranked_through_rays_shuffle(
    ray_here, cli, tiny_reranker, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "TABLE_BYTES", 5000)
    flags = ["--output-format", "trec", "--top-k", 20, "--drop-text"]
    assert cli("rerank", write_input(tmp_path, PAIRS), tmp_path / "out", *flags)[0] == 0
    run = tmp_path / "out" / "run.trec"
    expected = best_of(PAIRS, tiny_reranker.predict(as_pairs(PAIRS)), 20)
    lines = [line.split() for line in run.read_text().splitlines()]
    assert sorted((line[0], line[2], int(line[3])) for line in lines) == expected
    qrels = {query: {document: 1} for query, document, rank in expected if rank == 2}
    assert ir_measures.RR.calc_aggregate(qrels, ir_measures.read_trec_run(str(run))) == 0.5


@pytest.mark.slow
def test_bad_rows_stay_with_a_null_and_a_reason(ray_here, cli, tmp_path):
    documents = pa.array([b"tea", None, b"caf\xe9", b"a" * (2**28 + 1), b"lamp"]).view(pa.string())
    table = pa.table({"query": ["q"] * 5, "document": documents})
    status, text = cli(
        "rerank", write_input(tmp_path, table), tmp_path / "out", "--top-k", 1, "--drop-text"
    )
    assert (status, "1 since the text is null" in text) == (0, True)
    result = read_output(tmp_path / "out")
    assert result.column_names == ["raytok_row", "raytok_error", "score", "rank"]
    assert (len(result), result["score"].null_count, result["rank"].null_count) == (4, 3, 3)
    examples = json.loads((tmp_path / "out" / "_report.json").read_text())["null_examples"]
    assert [(row["raytok_row"], row["raytok_error"][-7:]) for row in examples] == [
        (1, "is null"), (2, "d UTF-8"), (3, "256 MiB")
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.parquet", None), ("a.csv", "query,document\n"), ("a.csv", ""), ("a.jsonl", "")],
)
def test_empty_input_gives_an_empty_output(name, content, cli, tmp_path):
    write_input(tmp_path, PAIRS.select(["query", "document"])[:0], name)
    if content is not None:
        (tmp_path / name).write_text(content)
    assert cli("rerank", tmp_path / name, tmp_path / "out", "--top-k", 3)[0] == 0
    result = pq.read_table(tmp_path / "out")
    assert (len(result), result.schema.field("score").type) == (0, pa.float32())
    assert result.column_names == [
        "query",
        "document",
        "raytok_row",
        "raytok_error",
        "score",
        "rank",
    ]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (None, [], "does not exist"),
        (PAIRS, ["--query-column", "question"], "no column 'question'; it has 'query_id'"),
        (PAIRS, ["--model", "./absent"], "no file or folder"),
        (PAIRS, ["--scorers", 999], "999 scorers can never fit"),
        (PAIRS, ["--max-length", 9999], "the model takes 512"),
        (PAIRS, ["--top-k", 0], "top_k is 0"),
        (PAIRS, ["--queries", "q.tsv"], "go together"),
        (PAIRS, ["--timeline", "absent/t.png"], "a folder that exists"),
        (PAIRS.rename_columns({"doc_id": "score"}), [], "'score' already: .* --score-column"),
        (PAIRS.drop_columns("doc_id"), ["--output-format", "trec"], "no column 'doc_id'"),
        (
            PAIRS,
            ["--output-format", "trec", "--query-id-column", "query"],
            "row 0: a TREC run cannot",
        ),
        (pa.table({"query": [1], "document": ["a"]}), [], "'query' is int64"),
    ],
)
def test_a_mistake_gets_one_line_before_ray_starts(
    table, arguments, message, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("raytok.jobs.passes.start_ray", None)
    if table:
        write_input(tmp_path, table)
    status, text = cli("rerank", tmp_path / "pairs.parquet", tmp_path / "out", *arguments)
    assert (status, text.count("\n")) == (1, 1)
    assert re.search(message, text), text


def test_a_folder_with_other_files_is_left_alone(cli, tmp_path):
    status, text = cli("rerank", write_input(tmp_path, PAIRS), tmp_path)
    assert (status, "is not empty (it holds pairs.parquet)" in text) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["pairs.parquet"]


def test_an_unfinished_output_is_no_input(cli, tmp_path):
    assert cli("tokenize", write_input(tmp_path, PAIRS[:0]), tmp_path / "ids")[0] == 0
    shutil.copy(tmp_path / "pairs.parquet", tmp_path / "ids")
    (tmp_path / "ids" / "_SUCCESS").unlink()
    assert "has not finished" in cli("rerank", tmp_path / "ids", tmp_path / "out")[1]


def test_doctor(cli, tokenizer):
    status, text = cli("doctor")
    assert status == 0
    assert f"pages     {tokenizer.page_kind}" in text
    assert "engine    kernel" in text
