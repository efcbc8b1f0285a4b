"""Scores are paid for once: other outputs, added files, teacher scores, and older folders."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import assert_scored_once, committed, read_output, write_input
from reference import MS_MARCO
from tiny_models import as_pairs, best_of, make_pairs, ranking_in

import raytok
from raytok.jobs import rows
from raytok.jobs.folder import Folder
from raytok.jobs.steps import rank, score

PAIRS = make_pairs(6, 20)


def report_in(folder):
    return json.loads((folder / "_report.json").read_text())


def test_other_outputs_and_added_files(ray_here, cli, tiny_reranker, tmp_path, monkeypatch):
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    write_input(source, PAIRS[:90], "b.parquet")
    assert cli("rerank", source, out, "--top-k", 1, "--drop-text", "--block-rows", 10)[0] == 0
    assert (report_in(out)["rows_written"], len(committed(out))) == (6, 1)
    assert list(report_in(out)["steps"]) == ["staging", "score", "rank", "export"]

    write_input(source, PAIRS[90:], "a.parquet")  # first by name, but numbered last
    status, text = cli("rerank", source, out)
    assert (status, report_in(out)["resumed_rows"]) == (0, 90), text
    assert_scored_once(read_output(out), PAIRS, tiny_reranker)

    monkeypatch.setattr(score, "score_rows", None)
    expected = best_of(PAIRS, tiny_reranker.predict(as_pairs(PAIRS)), 3)
    status, text = cli("rerank", source, out, "--top-k", 3, "--output-format", "jsonl")
    assert (status, "kept scores" in text, list(out.glob("*.parquet"))) == (0, True, [])
    assert ranking_in(map(json.loads, (out / "results.jsonl").read_text().splitlines())) == expected
    assert cli("rerank", source, out, "--top-k", 3, "--drop-text")[0] == 0
    assert ranking_in(read_output(out).to_pylist()) == expected
    assert not (out / "results.jsonl").exists()

    status, text = cli("rerank", source, out, "--output-format", "trec", "--score-column", "query")
    assert (status, (out / "_SUCCESS").exists()) == (1, True)
    (source / "a.parquet").unlink()
    assert "a.parquet is no longer part of it" in cli("rerank", source, out)[1]


@pytest.mark.parametrize("top_k", [2, 100])
def test_a_ranking_over_many_tasks_is_in_order(
    top_k, without_ray, cli, tiny_reranker, tmp_path, monkeypatch
):
    monkeypatch.setattr(rows, "TASK_ROWS", 8)
    monkeypatch.setattr(rank, "BUCKET_ROWS", 30)
    source = write_input(tmp_path, PAIRS, row_group_size=7)
    assert cli("rerank", source, tmp_path / "out", "--top-k", top_k)[0] == 0
    result = pq.read_table(tmp_path / "out").to_pylist()
    expected = best_of(PAIRS, tiny_reranker.predict(as_pairs(PAIRS)), top_k)
    in_order = sorted(expected, key=lambda row: (row[0], row[2]))
    assert [(row["query_id"], row["doc_id"], row["rank"]) for row in result] == in_order


def test_an_export_that_was_cut_short_leaves_no_row_twice(
    without_ray, tiny_model, tiny_reranker, tmp_path, monkeypatch
):
    job = ("rerank", write_input(tmp_path, PAIRS, row_group_size=10), tmp_path / "out")
    with monkeypatch.context() as first_run:
        first_run.setattr(rows, "TASK_ROWS", 20)
        first_run.setattr(Folder, "finish", None)
        with pytest.raises(TypeError):
            raytok.run_job(*job, model=tiny_model)
    assert raytok.run_job(*job, model=tiny_model)["resumed_rows"] == len(PAIRS)
    assert_scored_once(read_output(tmp_path / "out"), PAIRS, tiny_reranker)


def test_a_repeated_document_counts_once(without_ray, cli, tmp_path):
    texts = ["tea", "tea", "lamp", "stone"]
    table = pa.table(
        {"qid": [1] * 4, "doc_id": list("aaab"), "query": ["q"] * 4, "document": texts}
    )
    source, out = write_input(tmp_path, table), tmp_path / "out"
    assert "1 rows name a query's document again" in cli("rerank", source, out, "--top-k", 4)[1]
    assert read_output(out)["document"].to_pylist() == ["tea", "lamp", "stone"]
    assert cli("rerank", source, out, "--output-format", "trec")[0] == 0
    assert sorted(line.split()[2] for line in (out / "run.trec").read_text().splitlines()) == [
        "a",
        "b",
    ]
    assert report_in(out)["repeated_rows"] == 2


def test_teacher_scores(without_ray, cli, tiny_reranker, tmp_path):
    lines = [
        {"query": "tea", "pos": ["green tea"], "neg": ["lamp", None, "stone"]},
        {"query": "empty", "pos": [], "neg": None},
        {"query": "river", "pos": ["Fluss", "мост"], "neg": ["bread"]},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ["--document-column", "pos", "--document-column", "neg"]
    assert cli("rerank", tmp_path / "a.jsonl", tmp_path / "out", *flags)[0] == 0
    result = read_output(tmp_path / "out").to_pylist()
    assert [{name: row[name] for name in lines[0]} for row in result] == lines
    assert [row["raytok_error"] for row in result] == ["the text is null", None, None]
    assert (result[1]["pos_scores"], result[1]["neg_scores"]) == ([], None)
    for row in result[::2]:
        for name in ("pos", "neg"):
            expected = tiny_reranker.predict([(row["query"], text) for text in row[name]])
            np.testing.assert_allclose(np.array(row[f"{name}_scores"], float), expected, atol=1e-4)


def test_triplets_take_one_job(without_ray, cli, tiny_reranker, tmp_path):
    (tmp_path / "a.csv").write_text("query,positive,negative\ntea,green tea,lamp\nriver,Fluss,42\n")
    flags = ["--document-column", "positive", "--document-column", "negative", "--drop-text"]
    assert cli("rerank", tmp_path / "a.csv", tmp_path / "out", *flags)[0] == 0
    result = read_output(tmp_path / "out")
    assert result.column_names == ["raytok_row", "raytok_error", "positive_score", "negative_score"]
    expected = tiny_reranker.predict([("tea", "lamp"), ("river", "42")])
    np.testing.assert_allclose(result["negative_score"], expected, atol=1e-4)


def test_keep_shape_is_another_export_of_the_same_scores(without_ray, cli, tmp_path):
    lists = [
        [{"id": "a", "text": "tea"}, {"id": "b", "text": "lamp"}],
        [],
        [{"id": "c", "text": "x"}],
    ]
    table = pa.table({"query": list("abc"), "candidates": lists})
    source, out = write_input(tmp_path, table, row_group_size=2), tmp_path / "out"
    assert cli("rerank", source, out)[0] == 0
    first, second, _, third = read_output(out)["score"].to_pylist()
    assert "kept scores" in cli("rerank", source, out, "--keep-shape")[1]
    assert read_output(out)["candidates"].to_pylist() == lists
    assert read_output(out)["candidates_scores"].to_pylist() == [[first, second], [], [third]]


def test_a_resumed_job_stays_on_its_precision(without_ray, tiny_model, tmp_path):
    class AsOnAGpu(raytok.ScoreStage):
        """A simulation: "auto" resolves to half precision."""

        def load_runner(self, options, *rest):
            return super().load_runner(type(options)(dtype="bfloat16"), *rest)

    (tmp_path / "in").mkdir()
    job = ("rerank", tmp_path / "in", tmp_path / "out")
    write_input(tmp_path / "in", PAIRS[:5], "a.parquet")
    assert raytok.run_job(*job, model=tiny_model, score_stage=AsOnAGpu)["dtype"] == "bfloat16"
    write_input(tmp_path / "in", PAIRS[5:9], "b.parquet")
    report = raytok.run_job(*job, model=tiny_model, device="cpu")
    assert (report["rows"], report["dtype"]) == (9, "bfloat16")


def test_ranking_what_has_no_queries_is_refused_at_once(cli, tmp_path):
    source = write_input(tmp_path, PAIRS.select(["query", "document"]))
    assert cli("tokenize", source, tmp_path / "ids", "--drop-text")[0] == 0
    status, text = cli("rerank", tmp_path / "ids", tmp_path / "out", "--top-k", 1)
    assert (status, "neither query ids nor" in text, (tmp_path / "out").exists()) == (
        1,
        True,
        False,
    )


@pytest.fixture
def old(tmp_path):
    """Folders that raytok 0.1 wrote under /tmp/format-1, moved here along with their input.

    The move changes one thing in each: the hash of the input's path, size and time.
    """

    def stamp(folder, name):
        stamps = [(f"{folder}/{name}", ((tmp_path / name).stat().st_size, 10**18))]
        return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:16]

    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.gz"), tmp_path, filter="data")
    moved = {}
    for name in ("pairs.parquet", "pairs.jsonl"):
        os.utime(tmp_path / name, ns=(10**18, 10**18))
        moved[stamp("/tmp/format-1", name)] = stamp(tmp_path, name)
    for path in tmp_path.glob("*/_raytok/job.json"):
        manifest = json.loads(path.read_text())
        manifest["identity"]["input"] = moved[manifest["identity"]["input"]]
        path.write_text(json.dumps(manifest))

    def run(source, folder, command="rerank", **options):
        revision = manifest["identity"]["revision"]
        return raytok.run_job(
            command,
            tmp_path / source,
            tmp_path / folder,
            model=MS_MARCO,
            revision=revision,
            **options,
        )

    return run


def test_finished_folders_of_format_1_stay_as_they_are(old, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert old("pairs.parquet", "finished")["rows"] == 40
    assert old("pairs.parquet", "finished-top-k", top_k=2)["rows"] == 40
    assert old("pairs.parquet", "tokenized", "tokenize", max_length=16)["rows"] == 40
    with pytest.raises(raytok.InputError, match="kept no scores"):
        old("pairs.parquet", "finished-top-k", top_k=3)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_full_output_of_format_1_is_exported_again(old, tmp_path):
    assert old("pairs.parquet", "finished", top_k=2)["resumed_rows"] == 40
    result, expected = (read_output(tmp_path / name) for name in ("finished", "finished-top-k"))
    assert result.drop_columns("score") == expected.drop_columns("score")


@pytest.mark.parametrize(
    ("source", "end", "top_k"), [("pairs.parquet", "", None), ("pairs.jsonl", "-top-k", 2)]
)
def test_a_half_done_folder_of_format_1_resumes(source, end, top_k, old, without_ray, tmp_path):
    assert old(source, f"half-done{end}", top_k=top_k)["resumed_rows"] == 20
    result, expected = (
        read_output(tmp_path / f"{name}{end}") for name in ("half-done", "finished")
    )
    assert result.drop_columns("score") == expected.drop_columns("score")
    np.testing.assert_allclose(result["score"], expected["score"], atol=1e-4)


def test_what_format_1_tokenized_is_scored(old, without_ray, tmp_path):
    old("tokenized", "out")
    pairs = pq.read_table(tmp_path / "pairs.parquet")
    assert_scored_once(
        read_output(tmp_path / "out"), pairs, raytok.Reranker(MS_MARCO, max_length=16)
    )
