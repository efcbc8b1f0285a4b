"""MB/s of each tokenizer on one core, for each group of a corpus, and the texts it gets wrong.

A new process warms up on the first half of each file and times the second half, 256 texts a
call. The cold figure is of a new Tokenizer for each group, with no warm-up.
"""

import argparse
import time
from pathlib import Path

from benchmarks.common import geometric_mean, in_process, print_table, read_corpus, utf8_size
from benchmarks.engines import PEER_NAMES, load_engine, model_paths

CALL = 256


def measure(name: str, path: str, corpus: str) -> dict[str, tuple[float, list[int]]]:
    engine, results = load_engine(name, path), {}
    for group, texts in read_corpus(Path(corpus)).items():
        warm, timed = texts[: len(texts) // 2], texts[len(texts) // 2 :]
        if name.endswith("cold"):
            engine, warm = load_engine(name, path), []
        for at in range(0, len(warm), CALL):
            engine.many(engine.prepare(warm[at : at + CALL]))
        seconds, hashes = 0.0, []
        for batch in [engine.prepare(timed[at : at + CALL]) for at in range(0, len(timed), CALL)]:
            start = time.perf_counter()
            result = engine.many(batch)
            seconds += time.perf_counter() - start
            hashes += [hash(tuple(map(int, row))) for row in engine.rows(result)]
        results[group] = utf8_size(timed) / seconds / 1e6, hashes
    return results


def expected_hashes(path: str, corpus: Path) -> dict[str, list[int]]:
    from tokenizers import Tokenizer

    oracle = Tokenizer.from_file(path)
    oracle.no_padding()
    oracle.no_truncation()
    return {
        group: [
            hash(tuple(row.ids))
            for row in oracle.encode_batch_fast(texts[len(texts) // 2 :], add_special_tokens=False)
        ]
        for group, texts in read_corpus(corpus).items()
    }


def draw(speeds: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes, groups = figure.subplots(), list(speeds["raytok"])
    shown = [name for name in speeds if name in ("raytok", *PEER_NAMES)]
    for place, name in enumerate(shown):
        lefts = [i + 0.85 * (place + 0.5 - len(shown) / 2) / len(shown) for i in range(len(groups))]
        axes.bar(lefts, list(speeds[name].values()), 0.85 / len(shown), label=name)
    axes.set_xticks(range(len(groups)), groups)
    axes.set(ylabel="MB/s on one core, unseen text")
    figure.legend(loc="outside upper center", ncols=len(shown), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    import raytok

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    paths = model_paths(arguments.model)
    paths |= dict.fromkeys(("raytok, list", "raytok, cold"), paths["raytok"])
    expected = expected_hashes(paths["raytok"], arguments.corpus)
    speeds = {name: dict.fromkeys(expected, 0.0) for name in paths}
    wrong = dict.fromkeys(paths, 0)
    for name in list(paths) * arguments.runs:
        results = in_process(
            measure, name, paths[name], str(arguments.corpus), peer=name in PEER_NAMES
        )
        speeds[name] = {group: max(speeds[name][group], results[group][0]) for group in expected}
        misses = (a != b for g in expected for a, b in zip(expected[g], results[g][1], strict=True))
        wrong[name] = max(wrong[name], sum(misses))
    peers = [speeds[name] for name in PEER_NAMES if name in speeds]
    ratios = [speeds["raytok"][group] / max(peer[group] for peer in peers) for group in expected]
    rows = [[n, *s.values(), geometric_mean(list(s.values())), wrong[n]] for n, s in speeds.items()]
    rows.append(["raytok / best peer", *ratios, geometric_mean(ratios), ""])
    print_table(["MB/s", *expected, "mean", "wrong"], rows)
    if arguments.chart:
        draw(speeds, arguments.chart)


if __name__ == "__main__":
    main()
