"""Scoring on a CPU: the gain from more cores, a job against Reranker, memory, and errors."""

import argparse
import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import raytok
from benchmarks.common import best_time, print_table, read_candidates

Rows = Iterator[list[Any]]


def read_pairs(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    columns = read_candidates(arguments.candidates, arguments.pairs)
    return list(zip(columns["query"], columns["document"], strict=True))


def load(model: str, dtype: str, threads: int) -> raytok.Reranker:
    torch.set_num_threads(threads)
    return raytok.Reranker(model, device="cpu", dtype=dtype, activation="none")


def rate(arguments: argparse.Namespace, dtype: str, threads: int) -> float:
    pairs, reranker = read_pairs(arguments), load(arguments.model, dtype, threads)
    return len(pairs) / best_time(functools.partial(reranker.predict, pairs), 2)


def cores(arguments: argparse.Namespace) -> Rows:
    count = len(os.sched_getaffinity(0))
    yield ["precision", "pairs/s on one core", f"on {count}", "ratio"]
    for dtype in arguments.dtypes:
        one, every = (rate(arguments, dtype, threads) for threads in (1, count))
        yield [dtype, one, every, every / one]


def job(arguments: argparse.Namespace) -> Rows:
    yield ["precision", "Reranker, pairs/s", "a job on Ray", "ratio"]
    alone = {d: rate(arguments, d, len(os.sched_getaffinity(0))) for d in arguments.dtypes}
    with tempfile.TemporaryDirectory() as work:
        source = Path(work, "pairs.parquet")
        pq.write_table(pa.table(read_candidates(arguments.candidates, arguments.pairs)), source)
        for dtype in arguments.dtypes:
            options = {"model": arguments.model, "device": "cpu", "dtype": dtype}
            on_ray = raytok.run_job("rerank", source, Path(work, dtype), **options)
            yield [
                dtype,
                alone[dtype],
                *(on_ray["pairs_per_second"] / x for x in (1, alone[dtype])),
            ]


def memory(arguments: argparse.Namespace) -> Rows:
    """Calls of 1 to 200 pairs, whose documents are cut at random and are mostly short."""
    yield ["precision", "MB after a tenth of the pairs", "at the end", "ratio"]
    (dtype,), pairs = arguments.dtypes, read_pairs(arguments)
    reranker, random = load(arguments.model, dtype, 1), np.random.default_rng(0)
    done, sizes = 0, []
    while done < arguments.pairs:
        rows = random.integers(len(pairs), size=random.integers(1, 201))
        cuts = random.lognormal(3.5, 1.5, len(rows)).astype(int)
        reranker.predict([(pairs[r][0], pairs[r][1][:c]) for r, c in zip(rows, cuts, strict=True)])
        done += len(rows)
        if done >= arguments.pairs / 10:
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    yield [dtype, sizes[0], sizes[-1], sizes[-1] / sizes[0]]


def errors(arguments: argparse.Namespace) -> Rows:
    """In logits, against float32. An error that all pairs share changes no ranking."""
    yield ["precision", "mean error", "largest", "deviation of the errors", "of the logits"]
    pairs, threads = read_pairs(arguments), torch.get_num_threads()
    exact = load(arguments.model, "float32", threads).predict(pairs)
    for dtype in arguments.dtypes:
        gaps = load(arguments.model, dtype, threads).predict(pairs) - exact
        yield [dtype, *map(float, (abs(gaps).mean(), abs(gaps).max(), gaps.std(), exact.std()))]


def main() -> None:
    benchmarks = {f.__name__: f for f in (cores, job, memory, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--dtypes", nargs="+", default=["int8"])
    parser.add_argument("--pairs", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.benchmark == "memory" and len(arguments.dtypes) > 1:
        parser.error("memory takes one precision, as a process keeps what an earlier one used")
    header, *rows = benchmarks[arguments.benchmark](arguments)
    print_table(header, rows)


if __name__ == "__main__":
    main()
