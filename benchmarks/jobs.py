"""Whole jobs on many pairs: input formats, the driver's share, ranking, and the output's files.

Documents are the corpus's passages, repeated to a collection of 0.3 for each pair, and each query
has 100 of them. Commands run as new processes. Where a row needs a scored folder, the scores are
random numbers written in place of the scoring step: a simulation, in the files of a CPU's job.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

import raytok
from benchmarks.common import ROOT, best_time, print_table, read_corpus
from raytok.distributed.pools import BLOCK_ROWS
from raytok.jobs.columns import ROW
from raytok.jobs.ledger import SCORE, write_scores

CANDIDATES, GROUP_ROWS = 100, 50_000
# The command, and then the CPU time of its own process and the spans of its tokenizers.
DRIVER = """
import json, sys, time
from raytok.cli.main import main
from raytok.jobs import job
summarize, spans = job.summarize, []
job.summarize = lambda earlier, fresh: spans.extend(fresh) or summarize(earlier, fresh)
assert main(sys.argv[1:]) == 0
print(json.dumps([time.process_time(), spans]))
"""
Line = list[Any]  # what, measured, target


@dataclass
class Run:
    seconds: float
    driver_seconds: float
    spans: list[dict[str, Any]]
    peak_bytes: int


def command(*arguments: object, watch_memory: bool = False) -> Run:
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        words = [sys.executable, "-c", DRIVER, *map(str, arguments)]
        process = psutil.Popen(words, stdout=output, stderr=subprocess.STDOUT, cwd=ROOT)
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
            time.sleep(0.3)
        status, seconds = process.wait(), time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text)
    driver_seconds, spans = json.loads(text.splitlines()[-1])
    return Run(seconds, driver_seconds, spans, peak)


class Inputs:
    """Writes the same pairs in each format, when first asked."""

    def __init__(self, corpus: Path, work: Path) -> None:
        self.passages = pa.array(text for group in read_corpus(corpus).values() for text in group)
        self.work = work

    def tables(self, pairs: int, documents: int) -> Iterator[pa.Table]:
        rng = np.random.default_rng(0)
        for start in range(0, pairs, GROUP_ROWS):
            rows = np.arange(start, min(start + GROUP_ROWS, pairs))
            queries = self._texts("query_id", "query", rows // CANDIDATES)
            found = self._texts("doc_id", "document", rng.integers(documents, size=len(rows)))
            names = [*queries.column_names, *found.column_names, "rank_before"]
            yield pa.table([*queries.columns, *found.columns, rows % CANDIDATES + 1], names)

    def _texts(self, id_column: str, column: str, ids: np.ndarray) -> pa.Table:
        texts = self.passages.take(ids % len(self.passages))
        if column == "query":
            texts = pc.utf8_slice_codeunits(texts, 0, 40)
        return pa.table({id_column: pa.array(ids).cast("string"), column: texts})

    def arguments(self, kind: str, pairs: int, documents: int | None = None) -> list[object]:
        path, documents = self.work / f"{pairs}.{kind}", documents or max(1, pairs * 3 // 10)
        queries, corpus = (path.with_suffix(f".{name}.jsonl") for name in ("queries", "corpus"))
        if not path.exists():
            tables = self.tables(pairs, documents)
            if kind == "run":
                _write_jsonl(
                    queries, [self._texts("_id", "query", np.arange(pairs // CANDIDATES + 1))]
                )
                runs = np.array_split(np.arange(documents), documents // GROUP_ROWS + 1)
                _write_jsonl(corpus, (self._texts("_id", "text", ids) for ids in runs))
            WRITERS[kind](path, tables)
        return (
            ["--queries", queries, "--corpus", corpus, "--run", path] if kind == "run" else [path]
        )


def _write_jsonl(path: Path, tables: Any) -> None:
    with path.open("w") as file:
        for table in tables:
            file.write(table.to_pandas().to_json(orient="records", lines=True, force_ascii=False))


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_csv(path: Path, tables: Iterator[pa.Table]) -> None:
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            csv.write_csv(table, file, csv.WriteOptions(include_header=not number))


def _write_run(path: Path, tables: Iterator[pa.Table]) -> None:
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with path.open("wb") as file:
        for table in tables:
            constant = [pa.repeat(text, len(table)) for text in ("Q0", "1.5", "bm25")]
            fields = [table["query_id"], constant[0], table["doc_id"], table["rank_before"]]
            csv.write_csv(pa.table([*fields, *constant[1:]], list("abcdef")), file, options)


WRITERS = {"parquet": _write_parquet, "jsonl": _write_jsonl, "csv": _write_csv, "run": _write_run}


def formats(inputs: Inputs, pairs: int) -> Iterator[Line]:
    """The wall time of each format against Parquet's; the driver's CPU time against a tenth's."""

    def tokenize(kind: str, count: int) -> Run:
        flags = ["--max-length", 8, "--drop-text", "--overwrite"]
        return command("tokenize", *inputs.arguments(kind, count), inputs.work / "ids", *flags)

    base = tokenize("parquet", pairs).seconds
    yield [f"tokenize {pairs:,} pairs: parquet", f"{base:.1f} s", ""]
    for kind in ("jsonl", "csv", "run"):
        large, small = tokenize(kind, pairs), tokenize(kind, pairs // 10)
        yield [kind, f"{large.seconds:.1f} s, {large.seconds / base:.2f}x", "1.3x at most"]
        times = f"{small.driver_seconds:.1f} s to {large.driver_seconds:.1f} s"
        ratio = large.driver_seconds / small.driver_seconds
        yield [f"{kind}: the driver's CPU at 10x", f"{times}, {ratio:.2f}x", "1.5x at most"]


def steady(inputs: Inputs, pairs: int) -> Iterator[Line]:
    """Tokens a second over the middle two thirds of the job, against the kernel's on one core."""
    run = command(
        "tokenize", *inputs.arguments("parquet", pairs), inputs.work / "ids", "--overwrite"
    )
    spans = sorted(run.spans, key=lambda span: span["end"])
    middle = spans[len(spans) // 6 : len(spans) - len(spans) // 6]
    seconds = middle[-1]["end"] - middle[0]["end"]
    rate = sum(span["tokens"] for span in middle[1:]) / seconds if seconds else float("nan")
    tokenizer = raytok.Tokenizer.from_pretrained(raytok.DEFAULT_MODEL)
    table = next(inputs.tables(pairs, max(1, pairs * 3 // 10)))
    encode = functools.partial(
        tokenizer.encode_batch, table["query"], table["document"], max_length=512
    )
    bare = len(encode().ids) / best_time(encode, 2)
    yield ["Parquet to Parquet, of the bare kernel", f"{rate / bare:.0%}", "60%"]


def fill_with_scores(arguments: list[object], output: Path, block_rows: int) -> None:
    """Run `rerank --top-k 1` in a new process, with random scores for the scoring step."""
    call = "import sys; from benchmarks.jobs import _fill; _fill(int(sys.argv[1]), sys.argv[2:])"
    words = [block_rows, "rerank", *arguments, output, "--top-k", 1, "--drop-text", "--overwrite"]
    subprocess.run(
        [sys.executable, "-c", call, *map(str, words)],
        cwd=ROOT,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def _fill(block_rows: int, words: list[str]) -> None:
    from raytok.cli.main import main

    def score_rows(workers: Any, rows: Any, *rest: Any) -> None:
        rng, now = np.random.default_rng(0), time.time()
        span = {"stage": "score", "actor": "", "start": now, "end": now, "tokens": 0, "padding": 0}
        span |= {"device": "simulated", "dtype": "float32", "path": "no", "path_reason": "random"}
        for start in range(0, rows.count, block_rows):
            numbers = np.arange(start, min(start + block_rows, rows.count))
            table = pa.table({ROW: numbers, SCORE: rng.random(len(numbers), np.float32)})
            write_scores(workers.folder, table, [span | {"rows": len(numbers)}])
        rest[-1].settle()

    with mock.patch("raytok.jobs.steps.score.score_rows", score_rows):
        sys.exit(main(words))


def kept(inputs: Inputs, pairs: int) -> Iterator[Line]:
    source, output = inputs.arguments("parquet", pairs), inputs.work / "scored"
    fill_with_scores(source, output, BLOCK_ROWS["cpu"])
    command("rerank", *source, output)
    files = sum(path.is_file() for path in output.rglob("*"))
    yield [f"files in a finished output of {pairs:,} pairs", files, "200 at most"]
    run = command("rerank", *source, output, "--top-k", 10)
    yield ["another --top-k", f"{run.seconds:.1f} s", "15 s"]


def trec(inputs: Inputs, pairs: int) -> Iterator[Line]:
    source = inputs.arguments("run", 7 * pairs, documents=min(pairs, 10_000))
    fill_with_scores(source, inputs.work / "trec", 1 << 19)
    run = command(
        "rerank", *source, inputs.work / "trec", "--output-format", "trec", watch_memory=True
    )
    measured = f"{run.peak_bytes / 1e9:.2f} GB, in {run.seconds:.0f} s"
    yield [f"TREC export of {7 * pairs:,} rows, peak PSS of all processes", measured, "2.5 GB"]


def main() -> None:
    parts = {part.__name__: part for part in (formats, steady, kept, trec)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of GROUP.jsonl.gz")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        inputs = Inputs(arguments.corpus, Path(work))
        lines = (line for name in arguments.only for line in parts[name](inputs, arguments.pairs))
        print_table([f"on {len(os.sched_getaffinity(0))} cores", "measured", "target"], lines)


if __name__ == "__main__":
    main()
