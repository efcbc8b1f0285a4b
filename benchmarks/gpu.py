"""Reranker against CrossEncoder on a GPU, with random weights and random words.

It needs neither Ray nor a network if RAYTOK_TOKENIZER names an XLM-RoBERTa tokenizer.json. The busy
share is the time inside GPU kernels and copies, by torch's profiler, over the call's time.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

import torch

import raytok
from benchmarks.common import best_time, print_table
from benchmarks.scoring import HEADER, compare
from benchmarks.shapes import SHAPES, save_random_model


def make_pairs(tokenizer: Path, count: int) -> list[tuple[str, str]]:
    """100 candidates a query, of 40 to 500 tokens."""
    vocab, rng = json.loads(tokenizer.read_bytes())["model"]["vocab"], random.Random(0)
    words = [piece[1:] for piece, _ in vocab[:30_000] if piece[0] == "▁" and piece[1:].isalpha()]
    queries = [" ".join(rng.choices(words, k=12)) for _ in range(count // 100 + 1)]
    sizes = (int(rng.triangular(40, 500, 150)) for _ in range(count))
    return [(queries[i // 100], " ".join(rng.choices(words, k=k))) for i, k in enumerate(sizes)]


def busy_share(reranker: raytok.Reranker, pairs: list[tuple[str, str]]) -> float:
    with torch.profiler.profile() as profile:
        seconds = best_time(lambda: reranker.predict(pairs), 1)
    events = (e for e in profile.events() if e.device_type == torch.profiler.DeviceType.CUDA)
    return sum(event.time_range.elapsed_us() for event in events) / 1e6 / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    tokenizer, rows = os.environ.get("RAYTOK_TOKENIZER") or raytok.DEFAULT_MODEL, []
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            model = save_random_model(shape, tokenizer, Path(folder, shape))
            pairs = make_pairs(model / "tokenizer.json", arguments.pairs)
            reranker = raytok.Reranker(model, device=arguments.device)
            print(reranker)
            rows.append(
                [*compare(reranker, pairs, [64, 128, 256, 512], 1), busy_share(reranker, pairs)]
            )
    print_table([*HEADER, "GPU busy"], rows)


if __name__ == "__main__":
    main()
