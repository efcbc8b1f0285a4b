"""MB/s of each tokenizer on one core, for each group of a corpus, and the texts it gets wrong.

A new process warms up on the first half of each file and times the second half, 256 texts a
call. The cold figure is of a new Tokenizer for each group, with no warm-up.
"""

import argparse
import itertools
import subprocess
import time
from pathlib import Path

from benchmarks.common import geometric_mean, in_process, print_table, read_corpus, utf8_size
from benchmarks.engines import MODELS, PEER_NAMES, load_engine, model_kind, model_paths

CALL = 256
Speeds = dict[str, dict[str, float]]  # by engine, then by group


def halves(corpus: str, most_bytes: int | None) -> dict[str, tuple[list[str], list[str]]]:
    """For each group, the texts to warm up on and those to time."""
    result = {}
    for group, texts in read_corpus(Path(corpus)).items():
        if most_bytes:
            sizes = itertools.accumulate(len(text.encode()) for text in texts)
            texts = texts[: sum(size <= most_bytes for size in sizes)]
        result[group] = texts[: len(texts) // 2], texts[len(texts) // 2 :]
    return result


def measure(
    name: str, path: str, corpus: str, most_bytes: int | None = None
) -> dict[str, tuple[float, list[int]]]:
    engine, results = load_engine(name, path), {}
    for group, (warm, timed) in halves(corpus, most_bytes).items():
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


def expected_hashes(path: str, corpus: str, most_bytes: int | None) -> dict[str, list[int]]:
    from tokenizers import Tokenizer

    oracle = Tokenizer.from_file(path)
    oracle.no_padding()
    oracle.no_truncation()
    return {
        group: [
            hash(tuple(row.ids))
            for row in oracle.encode_batch_fast(timed, add_special_tokens=False)
        ]
        for group, (_, timed) in halves(corpus, most_bytes).items()
    }


def draw(races: dict[str, Speeds], path: Path) -> None:
    """One panel for each model; an engine has the same colour in all."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.8 + 2.3 * len(races)), layout="constrained")
    engines, bars = ("raytok", *PEER_NAMES), {}
    panels = figure.subplots(len(races), squeeze=False)[:, 0]
    for axes, (title, speeds) in zip(panels, races.items(), strict=True):
        groups, shown = list(speeds["raytok"]), [name for name in engines if name in speeds]
        width = 0.85 / len(shown)
        for place, name in enumerate(shown):
            centres = [i + width * (place + 0.5 - len(shown) / 2) for i in range(len(groups))]
            heights = list(speeds[name].values())
            bars[name] = axes.bar(centres, heights, width, color=f"C{engines.index(name)}")
        axes.set_xticks(range(len(groups)), groups)
        axes.set_title(title, loc="left")
    figure.supylabel("MB/s on one core, unseen text")
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def race(paths: dict[str, str], corpus: str, most_bytes: int | None, runs: int) -> Speeds:
    """Print one model's table. A peer that fails on the model is left out, with a note."""
    paths = paths | dict.fromkeys(("raytok, list", "raytok, cold"), paths["raytok"])
    expected = expected_hashes(paths["raytok"], corpus, most_bytes)
    speeds: Speeds = {}
    wrong = dict.fromkeys(paths, 0)
    for name in list(paths) * runs:
        peer = name in PEER_NAMES
        try:
            results = in_process(measure, name, paths[name], corpus, most_bytes, peer=peer)
        except subprocess.CalledProcessError:
            if not peer:
                raise
            print(f"{name} failed on this model")
            continue
        best = speeds.get(name, {})
        speeds[name] = {group: max(best.get(group, 0), results[group][0]) for group in expected}
        misses = (a != b for g in expected for a, b in zip(expected[g], results[g][1], strict=True))
        wrong[name] = max(wrong[name], sum(misses))
    peers = [speeds[name] for name in PEER_NAMES if name in speeds]
    ratios = [speeds["raytok"][group] / max(peer[group] for peer in peers) for group in expected]
    rows = [[n, *s.values(), geometric_mean(list(s.values())), wrong[n]] for n, s in speeds.items()]
    rows.append(["raytok / best peer", *ratios, geometric_mean(ratios), ""])
    print_table([f"{model_kind(paths['raytok'])}, MB/s", *expected, "mean", "wrong"], rows)
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", action="append", help="by default, one of each kind")
    parser.add_argument("--first-bytes", type=int, help="read only so much of each group")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    races = {}
    for model in arguments.model or MODELS.values():
        paths = model_paths(model)
        title = f"{model_kind(paths['raytok'])}: {Path(model).name}"
        races[title] = race(paths, arguments.corpus, arguments.first_bytes, arguments.runs)
    if arguments.chart:
        draw(races, arguments.chart)


if __name__ == "__main__":
    main()
