"""Single calls from Python, on one core: `encode` by length, and a query's candidates."""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import best_time, in_process, print_table, read_candidates, read_corpus
from benchmarks.engines import PEER_NAMES, load_engine, load_tokenizers, model_paths

SIZES = (130, 514, 1026, 4098, 16386)  # tokens, with the two special ones


def make_cases(path: str, corpus: Path, queries: list[str]) -> dict[str, list[str]]:
    """Each unseen text is a stretch of English that no earlier call has read."""
    import raytok

    texts = read_corpus(corpus)["en"]
    words = " ".join(texts).split(" ")
    ends = np.cumsum(raytok.Tokenizer.from_pretrained(path).encode_batch(words).lengths - 2)
    half, cases = int(ends[-1]) // 2, {"warm-up": texts[: len(texts) // 3], "short query": queries}
    for size in SIZES:
        bounds = np.searchsorted(ends, np.arange(half, ends[-1], size - 2)).tolist()
        cases[f"{size:,} unseen"] = [" ".join(words[a:b]) for a, b in itertools.pairwise(bounds)]
        cases[f"{size:,} repeated"] = cases[f"{size:,} unseen"][:1] * max(200, 300_000 // size)
    return cases


def time_calls(name: str, path: str, cases: dict[str, list[str]]) -> dict[str, list[float]]:
    warm_up, results = cases.pop("warm-up"), {}
    for case, texts in cases.items():
        if not case.endswith("repeated"):  # a new engine has seen none of the texts
            encode = load_engine(name, path).one
        for text in texts[:20] if case.endswith("repeated") else warm_up:
            encode(text)
        times = []
        for text in texts:
            start = time.perf_counter_ns()
            encode(text)
            times.append((time.perf_counter_ns() - start) / 1000)
        results[case] = np.percentile(times, [50, 99]).tolist()
    return results


def time_candidates(name: str, path: str, groups: list[tuple[str, list[str]]]) -> float:
    """Milliseconds for each query, from Python strings to padded ids and mask, in one pass."""
    tokenizer: Any
    if name == "raytok":
        import raytok

        tokenizer = raytok.Tokenizer.from_pretrained(path)
    elif name == "AutoTokenizer":
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(Path(path).parent)
    else:
        tokenizer = load_tokenizers(path, max_length=512, pad_id=1)

    def pad(query: str, documents: list[str]) -> Any:
        if name == "raytok":
            return tokenizer.encode_batch(query, documents, max_length=512).to_padded()
        if name == "AutoTokenizer":
            options = {"truncation": True, "padding": True, "max_length": 512}
            return tokenizer([query] * len(documents), documents, return_tensors="np", **options)
        rows = tokenizer.encode_batch([(query, document) for document in documents])
        return np.stack([np.from_dlpack(row.ids_dlpack) for row in rows]), np.stack(
            [np.from_dlpack(row.attention_mask_dlpack) for row in rows]
        )

    return best_time(lambda: all(pad(*group) for group in groups), 1) / len(groups) * 1000


def main() -> None:
    import raytok

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="with an en.jsonl.gz")
    parser.add_argument("candidates", type=Path, help="a BEIR folder with a run")
    arguments = parser.parse_args()
    paths, pairs = model_paths(raytok.DEFAULT_MODEL), read_candidates(arguments.candidates)
    path = paths["raytok"]

    cases = make_cases(path, arguments.corpus, list(dict.fromkeys(pairs["query"])))
    times = {n: in_process(time_calls, n, p, cases, peer=n in PEER_NAMES) for n, p in paths.items()}
    rows = []
    for case, ours in times.pop("raytok").items():
        best = np.min([peer[case] for peer in times.values()], axis=0)
        rows.append([case, len(cases[case]), *ours, *best, *(best / ours)])
    print_table(["µs", "calls", "p50", "p99", "best peer's p50", "p99", "ratio p50", "p99"], rows)

    by_query = itertools.groupby(
        zip(pairs["query"], pairs["document"], strict=True), lambda p: p[0]
    )
    groups = [(query, [pair[1] for pair in group]) for query, group in by_query][:100]
    names = ("raytok", "tokenizers 1.x", "AutoTokenizer")
    costs = [in_process(time_candidates, n, path, groups, peer=n in PEER_NAMES) for n in names]
    print_table(
        ["candidates to padded arrays", "ms a query", "ratio"],
        [[n, c, c / costs[0]] for n, c in zip(names, costs, strict=True)],
    )


if __name__ == "__main__":
    main()
