"""Reranker against CrossEncoder on a GPU, from texts to scores, with random weights and words.

It needs neither Ray nor a network if RAYTOK_TOKENIZER names an XLM-RoBERTa tokenizer.json.
CrossEncoder's best is over batch sizes, with and without cuDNN's attention, and each is timed on
its second pass over the pairs, when cuDNN has seen every shape.
"""

import argparse
import collections
import functools
import json
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder

import raytok
from benchmarks.common import best_time, print_table
from benchmarks.shapes import SHAPES, save_random_model

Pairs = list[tuple[str, str]]
PAIR_COUNTS = {"small": 5000, "large": 2000, "modernbert": 2000, "qwen3": 1000}
BATCH_SIZES = (32, 64, 128, 256)  # the first is CrossEncoder's default
HEADER = [
    *("shape", "pairs/s", "M tokens/s", "GPU busy", "CrossEncoder", "at its best", "with"),
    *("lead", "error", "its error", "10 pairs: ms", "its ms", "100 pairs: ms", "its ms"),
]


def make_pairs(tokenizer: Path, count: int) -> Pairs:
    """100 candidates a query, of 40 to 500 tokens."""
    vocab, rng = json.loads(tokenizer.read_bytes())["model"]["vocab"], random.Random(0)
    words = [piece[1:] for piece, _ in vocab[:30_000] if piece[0] == "▁" and piece[1:].isalpha()]
    queries = [" ".join(rng.choices(words, k=12)) for _ in range(count // 100 + 1)]
    sizes = (int(rng.triangular(40, 500, 150)) for _ in range(count))
    return [(queries[i // 100], " ".join(rng.choices(words, k=k))) for i, k in enumerate(sizes)]


def profile(reranker: raytok.Reranker, pairs: Pairs) -> float:
    """Print the kernels' shares, and return the share of the call that the GPU spends in any."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        seconds = best_time(lambda: reranker.predict(pairs), 1)
    shares: collections.Counter[str] = collections.Counter()
    for event in profiler.events():
        if event.device_type == torch.profiler.DeviceType.CUDA:
            shares[event.name[:60]] += event.time_range.elapsed_us() / 1e6 / seconds
    for name, share in shares.most_common(8):
        print(f"  {share:6.1%}  {name}")
    return shares.total()


def time_reference(encoder: CrossEncoder, pairs: Pairs) -> dict[tuple[int, bool], float]:
    """Pairs a second, by batch size and by whether cuDNN may compute attention."""
    rates = {}
    for cudnn in (False, True):  # it ends on torch's default
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
        for size in BATCH_SIZES:
            call = functools.partial(encoder.predict, pairs, batch_size=size)
            rates[size, cudnn] = len(pairs) / best_time(call, 2)
    return rates


def measure(model: Path, pairs: Pairs, dtype: str) -> list[Any]:
    reranker = raytok.Reranker(model, device="cuda", dtype=dtype, activation="none")
    print(reranker, flush=True)
    rate = len(pairs) / best_time(lambda: reranker.predict(pairs), 3)
    queries, documents = zip(*pairs, strict=True)
    tokens = int(reranker.encode(queries, documents).lengths.sum())
    busy = profile(reranker, pairs)

    encoder = CrossEncoder(
        str(model), activation_fn=torch.nn.Identity(), model_kwargs={"dtype": torch.float32}
    )
    sample = pairs[:200]
    exact = encoder.predict(sample)
    encoder = CrossEncoder(
        str(model), activation_fn=torch.nn.Identity(), model_kwargs={"dtype": getattr(torch, dtype)}
    )
    errors = [float(np.abs(each.predict(sample) - exact).mean()) for each in (reranker, encoder)]
    rates = time_reference(encoder, pairs)
    size, cudnn = best = max(rates, key=rates.__getitem__)
    torch.backends.cuda.enable_cudnn_sdp(False)  # a service meets new shapes all the time
    milliseconds = [
        1000 * best_time(functools.partial(call, pairs[:count]), 10)
        for count in (10, 100)
        for call in (reranker.predict, functools.partial(encoder.predict, batch_size=size))
    ]
    return [
        *(model.name, rate, rate * tokens / len(pairs) / 1e6, busy),
        *(rates[BATCH_SIZES[0], True], rates[best], f"{size}{', cuDNN' * cudnn}"),
        *(rate / rates[best], *errors, *milliseconds),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--dtype", choices=("float16", "bfloat16"), default="float16")
    arguments = parser.parse_args()
    tokenizer, rows = os.environ.get("RAYTOK_TOKENIZER") or raytok.DEFAULT_MODEL, []
    print(torch.cuda.get_device_name(), "and torch", torch.__version__)
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            model = save_random_model(shape, tokenizer, Path(folder, shape))
            pairs = make_pairs(model / "tokenizer.json", PAIR_COUNTS[shape])
            rows.append(measure(model, pairs, arguments.dtype))
            print_table(HEADER, rows[-1:])
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
