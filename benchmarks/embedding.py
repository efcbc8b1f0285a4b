"""Texts a second on one core in float32: Embedder against ONNX Runtime and OpenVINO.

It runs in an environment that has runtimes.txt. raytok is timed from texts to vectors. The peers
get ids, stop at the last states, and count at the best of three batch sizes, sorted by length.
"""

import argparse
import functools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

import raytok
from benchmarks.common import best_time, print_table, read_candidates
from benchmarks.runtimes import INPUTS, Exported, Feed, load_onnxruntime, load_openvino, run_each

BATCH_SIZES = (1, 8, 32)


def compare(model: str, cases: dict[str, list[str]], work: Path) -> Iterator[list[Any]]:
    embedder = raytok.Embedder(model, device="cpu")

    def feed(texts: list[str]) -> Feed:
        batch = embedder.tokenizer.encode_batch(texts, max_length=embedder.max_length)
        return dict(zip(INPUTS, batch.to_padded(), strict=True))

    path = Exported(model, feed(["a b"]), work / "model.onnx", transformers.AutoModel).path
    peers = [load_openvino(path, "float32", []), load_onnxruntime(path, "float32")]
    for name, texts in cases.items():
        ordered = sorted(texts, key=len)
        batchings = [
            [feed(ordered[at : at + size]) for at in range(0, len(texts), size)]
            for size in BATCH_SIZES
        ]
        ours = best_time(functools.partial(embedder.encode, texts, show_progress_bar=False), 2)
        others = [
            min(best_time(functools.partial(run_each, peer, feeds), 2) for feeds in batchings)
            for peer in peers
        ]
        yield [name, *(len(texts) / seconds for seconds in (ours, *others)), min(others) / ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    columns = read_candidates(arguments.candidates)
    cases = {
        "passages": list(dict.fromkeys(columns["document"]))[-64:],
        "queries": list(dict.fromkeys(columns["query"]))[-256:],
    }
    with tempfile.TemporaryDirectory() as work:
        rows = list(compare(arguments.model, cases, Path(work)))
    print_table(["texts", "raytok: texts/s", "OpenVINO", "ONNX Runtime", "lead"], rows)


if __name__ == "__main__":
    main()
