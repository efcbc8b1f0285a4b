"""Milliseconds to load a tokenizer in a new process: raytok's first and later loads, and peers'."""

import argparse
import tempfile

from benchmarks.common import best_time, in_process, print_table
from benchmarks.engines import MODELS, PEER_NAMES, load_tokenizers, model_paths

LOADS = ("raytok first", "raytok later", "tokenizers 0.23", "tokenizers 1.x")


def time_load(name: str, path: str) -> float:
    if name.startswith("raytok"):
        from raytok import Tokenizer

        return best_time(lambda: Tokenizer.from_pretrained(path).encode("a"), 1) * 1000
    import tokenizers

    kept = []  # freeing it is no part of loading
    load = load_tokenizers if name == "tokenizers 1.x" else tokenizers.Tokenizer.from_file
    return best_time(lambda: kept.append(load(path)), 1) * 1000


def least_times(path: str) -> list[float]:
    costs: dict[str, list[float]] = {name: [] for name in LOADS}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            for name in LOADS:
                peer = name in PEER_NAMES
                costs[name].append(in_process(time_load, name, path, peer=peer, RAYTOK_CACHE=cache))
    return [min(times) for times in costs.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS.values()))
    rows = []
    for model in parser.parse_args().models:
        first, later, *peers = least_times(model_paths(model)["raytok"])
        rows.append([model, first, later, *peers, min(peers) / later])
    print_table(["load, ms", *LOADS, "best peer / later"], rows)


if __name__ == "__main__":
    main()
