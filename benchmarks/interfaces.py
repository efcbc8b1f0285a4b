"""Every public call and command, on a tiny and a large input, to find slow corners.

The large input repeats a BEIR folder's candidates. Commands run as new processes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import raytok
from benchmarks.common import best_time, print_table, read_candidates
from raytok.distributed.top_k import Ranking
from raytok.options import TokenOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows

PLAIN_SCRIPT = """
import sys, pyarrow.parquet as pq
from sentence_transformers import CrossEncoder
table = pq.read_table(sys.argv[1]).to_pydict()
CrossEncoder(sys.argv[2]).predict(list(zip(table["query"], table["document"])))
"""
CONTAINERS: dict[str, Callable[[list[str]], Any]] = {
    "list": list,
    "NumPy objects": partial(np.array, dtype=object),
    "pandas": pd.Series,
    "Arrow string": pa.array,
    "Arrow string_view": partial(pa.array, type=pa.string_view()),
    "Arrow dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "Arrow chunks": lambda texts: pa.chunked_array(
        [texts[i : i + 999] for i in range(0, len(texts), 999)]
    ),
}


def library_calls(table: pa.Table) -> dict[str, Callable[[], object]]:
    tokenizer, texts = (
        raytok.Tokenizer.from_pretrained(raytok.DEFAULT_MODEL),
        table["document"].to_pylist(),
    )
    calls: dict[str, Callable[[], object]] = {
        f"encode_batch, {name}": partial(tokenizer.encode_batch, wrap(texts))
        for name, wrap in CONTAINERS.items()
    }
    batch = tokenizer.encode_batch(table["query"], table["document"], max_length=512)
    fitter = Fitter(tokenizer, None, TokenOptions(max_length=128, windows=4))
    long_rows = TokenRows.from_batch(fitter.encode(table["query"], table["document"]))
    return calls | {
        "to_arrow": batch.to_arrow,
        "to_padded": batch.to_padded,
        "cutting 4 windows": partial(fitter.cut, long_rows),
    }


def read_input(work: Path, path: str | None, **options: Any) -> None:
    """A job that does little but read."""
    raytok.run_job(
        "tokenize", path, work / "out", overwrite=True, max_length=8, drop_text=True, **options
    )


def reading_calls(table: pa.Table, candidates: Path, work: Path) -> dict[str, Callable[[], object]]:
    frame, stem = table.to_pandas(), str(work / str(len(table)))
    pq.write_table(table, f"{stem}.parquet")
    frame.to_csv(f"{stem}.csv", index=False)
    frame.to_csv(f"{stem}.tsv", index=False, sep="\t")
    frame.to_json(f"{stem}.jsonl", orient="records", lines=True)
    lists = frame.groupby(["query_id", "query"]).agg(list).reset_index()
    lists.to_json(f"{stem}.lists.jsonl", orient="records", lines=True)
    frame.assign(rank=1).to_csv(
        f"{stem}.run", sep="\t", columns=["query_id", "doc_id", "rank"], header=False, index=False
    )
    calls: dict[str, Callable[[], object]] = {
        f"reading .{end}": partial(read_input, work, f"{stem}.{end}")
        for end in ("parquet", "csv", "tsv", "jsonl", "lists.jsonl")
    }
    texts = {name: str(candidates / f"{name}.jsonl.gz") for name in ("queries", "corpus")}
    return calls | {"joining a run": partial(read_input, work, None, run=f"{stem}.run", **texts)}


def ranking_call(rows: int) -> Callable[[], object]:
    ids = pa.array(np.arange(rows) // 100).cast(pa.string())
    table = pa.table(
        {"query_id": ids, "row": np.arange(rows), "score": np.random.default_rng(0).random(rows)}
    )
    return partial(Ranking(10, ("query_id",), ("row",)).rank, table)


def time_commands(table: pa.Table, work: Path) -> None:
    pq.write_table(table, source := str(work / "pairs.parquet"))
    rerank = ["-m", "raytok", "rerank", source, str(work / "out")]
    commands = {
        "python itself": ["-c", ""],
        "import raytok": ["-c", "import raytok"],
        "raytok --help": ["-m", "raytok", "--help"],
        "raytok doctor": ["-m", "raytok", "doctor"],
        "raytok rerank, a wrong column": [*rerank, "--query-column", "absent"],
        "raytok tokenize": ["-m", "raytok", "tokenize", source, str(work / "ids"), "--overwrite"],
        "a plain CrossEncoder script": ["-c", PLAIN_SCRIPT, source, raytok.DEFAULT_MODEL],
        "raytok rerank": [*rerank, "--overwrite"],
        "raytok rerank, finished already": rerank,
    }
    run = partial(subprocess.run, capture_output=True)
    rows = (
        [name, best_time(partial(run, [sys.executable, *c]), 2)] for name, c in commands.items()
    )
    print_table([f"{len(table)} pairs", "seconds"], rows)
    report = json.loads((work / "out" / "_report.json").read_text())
    print(
        "Of `raytok rerank`:",
        {key: round(report[key], 1) for key in ("seconds", "working_seconds")},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("calls", "commands"))
    parser.add_argument("candidates", type=Path)
    arguments = parser.parse_args()
    table = pa.table(read_candidates(arguments.candidates))
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "commands":
            time_commands(table[:100], Path(folder))
            return
        times: dict[str, list[float]] = {}
        for rows in (10, 100_000):
            pairs = table.take(np.arange(rows) % len(table))
            calls = library_calls(pairs) | reading_calls(pairs, arguments.candidates, Path(folder))
            for name, call in (
                calls | {"top_k, on ten times the rows": ranking_call(10 * rows)}
            ).items():
                times.setdefault(name, []).append(best_time(call, 2) * 1000)
        print_table(
            ["ms", "10 rows", f"100,000 rows, {pairs.nbytes / 1e6:.0f} MB"],
            [[n, *t] for n, t in times.items()],
        )


if __name__ == "__main__":
    main()
