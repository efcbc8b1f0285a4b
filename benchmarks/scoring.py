"""Pairs a second from texts to scores: Reranker against CrossEncoder, in one precision."""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder

import raytok
from benchmarks.common import print_table, read_candidates

DEFAULT_BATCH = 32
HEADER = [
    "model",
    "pairs/s",
    "CrossEncoder",
    "at its best",
    "batch",
    "ratio",
    "ratio to best",
    "largest difference",
]


def compare(
    reranker: raytok.Reranker, pairs: list[tuple[str, str]], batch_sizes: list[int], runs: int
) -> list[Any]:
    scorer, name = reranker.scorer, reranker.tokenizer.files.name
    encoder = CrossEncoder(
        name, device=str(scorer.device), model_kwargs={"dtype": getattr(torch, scorer.dtype)}
    )
    calls = {
        size: functools.partial(encoder.predict, batch_size=size)
        for size in {DEFAULT_BATCH, *batch_sizes}
    }
    calls[0] = functools.partial(reranker.predict)
    scores, rates = {}, dict.fromkeys(calls, 0.0)
    for call in calls.values():
        call(pairs[: len(pairs) // 20])
    for size in list(calls) * runs:  # in turns, so that a noisy minute hits them all
        start = time.perf_counter()
        scores[size] = calls[size](pairs)
        rates[size] = max(rates[size], len(pairs) / (time.perf_counter() - start))
    ours, best = rates.pop(0), max(rates, key=rates.__getitem__)
    gap = float(np.abs(scores[0] - scores[DEFAULT_BATCH]).max())
    return [
        Path(name).name,
        ours,
        rates[DEFAULT_BATCH],
        rates[best],
        best,
        ours / rates[DEFAULT_BATCH],
        ours / rates[best],
        gap,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    columns = read_candidates(arguments.candidates, arguments.pairs)
    pairs = list(zip(columns["query"], columns["document"], strict=True))
    print_table(
        HEADER, [compare(raytok.Reranker(arguments.model, device="cpu"), pairs, [1, 2, 4, 8], 2)]
    )


if __name__ == "__main__":
    main()
