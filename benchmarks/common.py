"""What the benchmarks share. It imports only the standard library, for the peers' environment."""

import gzip
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PEERS = Path(os.environ.get("RAYTOK_PEERS", ROOT / ".venv-peers"))


def read_records(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in lines]


def read_corpus(folder: Path) -> dict[str, list[str]]:
    """A corpus is a folder of GROUP.jsonl.gz, with {"text": ...} on each line."""
    paths = sorted(folder.glob("*.jsonl.gz"))
    if not paths:
        sys.exit(f"{folder} holds no .jsonl.gz file")
    return {path.name.split(".")[0]: [r["text"] for r in read_records(path)] for path in paths}


def read_candidates(folder: Path, count: int | None = None) -> dict[str, list[str]]:
    """The first pairs of a BEIR folder's run, which is its one *.trec.gz."""
    queries, documents = (
        {r["_id"]: f"{r.get('title', '')} {r['text']}".strip() for r in read_records(folder / name)}
        for name in ("queries.jsonl.gz", "corpus.jsonl.gz")
    )
    with gzip.open(next(folder.glob("*.trec.gz")), "rt") as lines:
        run = [line.split() for line in lines][:count]
    return {
        "query_id": [line[0] for line in run],
        "doc_id": [line[2] for line in run],
        "query": [queries[line[0]] for line in run],
        "document": [documents[line[2]] for line in run],
    }


def utf8_size(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def best_time(call: Callable[[], object], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def geometric_mean(values: Sequence[float]) -> float:
    return math.prod(values) ** (1 / len(values))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def worker_command(function: Callable[..., Any], peer: bool) -> list[str]:
    """The command that calls `function` with JSON from its input, on one core."""
    module = Path(function.__code__.co_filename).stem
    code = (
        "import json, os, sys; os.sched_setaffinity(0, {max(os.sched_getaffinity(0))});"
        f"os.environ['RAYON_NUM_THREADS'] = '1'; sys.path.insert(0, {str(ROOT)!r});"
        f"from benchmarks.{module} import {function.__name__} as f;"
        "print(json.dumps(f(*json.load(sys.stdin))))"
    )
    return [str(PEERS / "bin" / "python") if peer else sys.executable, "-c", code]


def in_process(
    function: Callable[..., Any], *arguments: Any, peer: bool = False, **env: str
) -> Any:
    """Call `function` in a new process; a `peer` runs in the peers' environment."""
    command, given = worker_command(function, peer), json.dumps(arguments)
    output = subprocess.check_output(command, input=given, text=True, env=os.environ | env)
    return json.loads(output.splitlines()[-1])
