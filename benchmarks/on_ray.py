"""Through Ray: the tokenizer stage, Parquet to Parquet, overlap with a device, and memory.

Large inputs repeat the corpus or the candidates, shuffled anew each time for the corpus.
"""

import argparse
import contextlib
import dataclasses
import os
import random
import tempfile
import threading
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import raytok
from benchmarks.common import ROOT, best_time, print_table, read_candidates, read_corpus
from benchmarks.stand_ins import PeerStage, sleeping_stage
from raytok.models.files import find_model
from raytok.options import PoolOptions

PEER = "tokenizers 1.x"


def shuffled_copies(corpus: Path, megabytes: int, rows: int = 16_384) -> Iterable[pa.Table]:
    texts, rng, size = (
        [t for group in read_corpus(corpus).values() for t in group],
        random.Random(0),
        0,
    )
    while size < megabytes * 1e6:
        table = pa.table({"text": rng.sample(texts, min(rows, len(texts)))})
        size += table.nbytes
        yield table


def write_files(folder: Path, tables: Iterable[pa.Table]) -> Path:
    folder.mkdir()
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"{number:05}.parquet")
    return folder


def steady_rate(times: Iterable[float], total: float) -> float:
    """Units a second over the middle two thirds of equal steps, which leaves start-up out."""
    ends = sorted(times)
    first, last = len(ends) // 6, len(ends) - 1 - len(ends) // 6
    return total / len(ends) * (last - first) / (ends[last] - ends[first])


def stage(arguments: argparse.Namespace, work: Path) -> None:
    import ray

    tables = list(shuffled_copies(arguments.data, arguments.megabytes))
    size, tokenizer = (
        sum(t.nbytes for t in tables) / 1e6,
        raytok.Tokenizer.from_pretrained(raytok.DEFAULT_MODEL),
    )
    bare = size / best_time(
        lambda: all(len(tokenizer.encode_batch(t["text"], max_length=512)) for t in tables), 2
    )
    rows, blocks = [["bare kernel", bare, 1.0]], ray.data.from_arrow(tables)
    for actors in (1, 2):
        ds = raytok.tokenize(
            blocks, tokenizer, tokenizers=actors, drop_columns=["text"] * arguments.drop_text
        )
        rate = steady_rate([time.time() for _ in ds.iter_internal_ref_bundles()], size)
        rows.append([f"{actors} actors", rate, rate / bare])
    print_table(["blocks in the object store", "MB/s", "of the bare kernel"], rows)


def parquet(arguments: argparse.Namespace, work: Path) -> None:
    import ray

    path, rows = str(find_model(raytok.DEFAULT_MODEL).tokenizer_path), []
    for name in ("raytok", PEER, "AutoTokenizer"):
        megabytes = arguments.megabytes if name == "raytok" else arguments.peer_megabytes
        source = write_files(work / f"{name} in", shuffled_copies(arguments.data, megabytes))
        ds = ray.data.read_parquet(str(source))
        ds.context.target_max_block_size = 16 << 20
        if name == "raytok":
            ds = raytok.tokenize(ds)
        else:  # an actor on every core suits these best
            pool = ray.data.ActorPoolStrategy(size=os.cpu_count())
            ds = ds.map_batches(
                PeerStage,
                fn_constructor_args=(name, path, ["text"]),
                batch_format="pyarrow",
                compute=pool,
                num_cpus=0.25,
            )
        seconds = best_time(partial(ds.write_parquet, str(work / name)), 1)
        rate = steady_rate((p.stat().st_mtime for p in (work / name).iterdir()), megabytes)
        rows.append((name, seconds, rate))
    print_table(
        ["Parquet to Parquet", "seconds in all", "MB/s, steady", "raytok's lead"],
        [[*r, rows[0][2] / r[2]] for r in rows],
    )


def repeated_candidates(arguments: argparse.Namespace, folder: Path, pairs: int) -> Path:
    table = pa.table(read_candidates(arguments.data))
    return write_files(folder, (table[: pairs - at] for at in range(0, pairs, len(table))))


def overlap(arguments: argparse.Namespace, work: Path) -> None:
    """A simulation: the busy share is the tokens done over what the device could have done."""
    import ray

    from raytok.distributed import pools

    source, rows = repeated_candidates(arguments, work / "job", 240_000), []
    report = raytok.run_job(
        "rerank", source, work / "out", score_stage=sleeping_stage(4e6), timeline=arguments.timeline
    )
    rows.append(["raytok rerank", 4.0, report["tokens_per_second"] / 4e6])
    table, tokenizer = (
        pa.table(read_candidates(arguments.data)),
        raytok.Tokenizer.from_pretrained(raytok.DEFAULT_MODEL),
    )
    block_rows = pools.BLOCK_ROWS["cuda"]
    blocks = [
        ray.put(table.take(np.arange(at, at + block_rows)))
        for at in range(0, len(table) - block_rows, block_rows)
    ]
    per_block = (
        len(tokenizer.encode_batch(table["query"], table["document"], max_length=512).ids)
        / len(table)
        * block_rows
    )
    tokenizers, _ = pools.size_reranking(PoolOptions(1), "cuda", pools.read_capacity())
    for name, rates in (("raytok", arguments.rates), (PEER, arguments.peer_rates)):
        for rate in rates:
            count = max(12, int(8 * rate * 1e6 / per_block))
            ds = ray.data.from_arrow_refs((blocks * count)[:count])
            options: dict[str, Any] = {"score_stage": sleeping_stage(rate * 1e6), "tokenizers": 1}
            if name == PEER:
                given = (name, str(tokenizer.files.tokenizer_path), ["query", "document"])
                pool = dataclasses.replace(tokenizers, num_cpus=0.5).arguments()
                ds = ds.map_batches(
                    PeerStage,
                    fn_constructor_args=given,
                    batch_format="pyarrow",
                    batch_size=block_rows,
                    **pool,
                )
            ds = raytok.rerank(
                ds, tokenizer, tokenized=name == PEER, drop_columns=("query", "document"), **options
            )
            done = steady_rate(
                [time.time() for _ in ds.iter_internal_ref_bundles()], count * per_block
            )
            rows.append([f"{name}, blocks in the object store", rate, done / rate / 1e6])
    print_table(["simulated device", "M tokens/s", "busy"], rows)


def pipeline(arguments: argparse.Namespace, work: Path) -> None:
    columns = read_candidates(arguments.data, 640)
    report = raytok.run_job(
        "rerank", write_files(work / "in", [pa.table(columns)]), work / "out", device="cpu"
    )
    reranker, pairs = (
        raytok.Reranker(device="cpu"),
        list(zip(columns["query"], columns["document"], strict=True)),
    )
    alone = len(pairs) / best_time(lambda: reranker.predict(pairs), 1)
    print_table(
        ["pairs/s through Ray", "Reranker", "ratio"],
        [[report["pairs_per_second"], alone, report["pairs_per_second"] / alone]],
    )


def memory(arguments: argparse.Namespace, work: Path) -> None:
    """Peak PSS of all processes, the object store included, behind a slow simulated device."""
    import ray

    rows = []
    for pairs in (60_000, 600_000):
        source, peak, ended = (
            repeated_candidates(arguments, work / f"in{pairs}", pairs),
            [0],
            threading.Event(),
        )

        def watch(peak: list[int] = peak, ended: threading.Event = ended) -> None:
            while not ended.wait(1):
                with contextlib.suppress(psutil.Error):
                    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
                    peak.append(sum(process.memory_full_info().pss for process in tree))

        threading.Thread(target=watch).start()
        report = raytok.run_job(
            "rerank", source, work / f"out{pairs}", score_stage=sleeping_stage(3e6)
        )
        ended.set()
        rows.append([f"{pairs:,}", report["scorer_busy"], max(peak) / 1e6])
        ray.shutdown()
        raytok.start_ray(num_gpus=1)
    print_table(["pairs", "scorer busy", "peak MB"], rows)


def main() -> None:
    benchmarks = {f.__name__: f for f in (stage, parquet, overlap, pipeline, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("data", type=Path, help="a corpus for the first two; else a BEIR folder")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--peer-megabytes", type=int, default=1000)
    parser.add_argument("--drop-text", action="store_true")
    parser.add_argument("--rates", type=float, nargs="*", default=[16, 24, 32])
    parser.add_argument("--peer-rates", type=float, nargs="*", default=[1, 1.5, 2])
    parser.add_argument("--timeline")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(ROOT)  # actors import the stand-ins
    raytok.start_ray(num_gpus=int(arguments.benchmark in ("overlap", "memory")))  # a logical one
    with tempfile.TemporaryDirectory() as work:
        benchmarks[arguments.benchmark](arguments, Path(work))


if __name__ == "__main__":
    main()
