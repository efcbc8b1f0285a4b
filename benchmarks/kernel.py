"""The kernel alone: pages, SIMD, memory, threads, a huge document, and the worst cases."""

import argparse
import random
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

import raytok
from benchmarks.common import (
    best_time,
    geometric_mean,
    in_process,
    print_table,
    read_corpus,
    utf8_size,
)
from benchmarks.throughput import measure
from raytok._kernels import SIMD_LEVELS
from raytok.models.files import find_model
from raytok.tokenizing.pages import KINDS

MB = 1_000_000


def _repeat(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit.encode()))


def _random(letters: str) -> Callable[[int], str]:
    return lambda size: "".join(
        random.Random(0).choices(letters, k=size // len(letters[0].encode()))
    )


WORST_CASES = {
    "one endless word": _random("abcdefghijklmnopqrstuvwxyz"),
    "Thai without spaces": _random("".join(map(chr, range(0xE01, 0xE3A)))),
    "Chinese without spaces": _random("".join(map(chr, range(0x4E00, 0x9FA5)))),
    "a run of one character": _repeat("-"),
    "a run of spaces": _repeat(" "),
    "a run of digits": _random("0123456789"),
    "a run of combining marks": _repeat("\u0301"),
    "a run of added tokens": _repeat("</s>[SEP]<|im_end|>"),
    "11-fold expansion": _repeat("\ufdfa"),
    "words that never repeat": _random("abcdefghijklmnopqrstuvwxyz   "),
}


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / MB


def run_worst_case(path: str, case: str, size: int) -> list[float]:
    tokenizer, text = raytok.Tokenizer.from_pretrained(path), pa.array([WORST_CASES[case](size)])
    tokenizer.encode(WORST_CASES["words that never repeat"](MB // 10))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    return [best_time(lambda: tokenizer.encode_batch(text), 1) * 1000, megabytes("VmHWM") - before]


def resident(path: str, corpus: str) -> list[object]:
    """What loading and a whole corpus add to the process, and the kind of page."""
    texts = pa.array([text for group in read_corpus(Path(corpus)).values() for text in group])
    load = raytok.Tokenizer.from_pretrained
    before = megabytes("RssAnon")
    tokenizer = load(path)
    for start in range(0, len(texts), 256):
        tokenizer.encode_batch(texts[start : start + 256])
    return [tokenizer.page_kind, megabytes("RssAnon") + megabytes("HugetlbPages") - before]


def settings(path: str, corpus: Path) -> None:
    choices = [("RAYTOK_PAGES", kind) for kind in KINDS] + [("RAYTOK_SIMD", s) for s in SIMD_LEVELS]
    speeds = dict.fromkeys(choices, 0.0)
    for name, value in choices * 3:
        results = in_process(measure, "raytok", path, str(corpus), peer=False, **{name: value})
        speed = geometric_mean([result[0] for result in results.values()])
        speeds[name, value] = max(speeds[name, value], speed)
    rows = [
        [f"{n}={v}", s, *in_process(resident, path, str(corpus), peer=False, **{n: v})]
        for (n, v), s in speeds.items()
    ]
    print_table(["setting", "MB/s", "pages granted", "MB resident"], rows)


def memory(path: str, corpus: Path) -> None:
    print_table(["pages granted", "MB resident"], [in_process(resident, path, str(corpus))])


def threads(path: str, corpus: Path) -> None:
    tokenizer = raytok.Tokenizer.from_pretrained(path)
    texts = [text for group in read_corpus(corpus).values() for text in group]
    random.Random(0).shuffle(texts)
    array, size = pa.array(texts), utf8_size(texts) / MB
    rates = [size / best_time(partial(tokenizer.encode_batch, array, threads=n), 9) for n in (1, 2)]
    print_table(["threads=1, MB/s", "threads=2", "ratio"], [[*rates, rates[1] / rates[0]]])


def long_document(path: str, corpus: Path) -> None:
    encode = partial(raytok.Tokenizer.from_pretrained(path).encode_batch, max_length=512)
    groups, rows = read_corpus(corpus), []
    for group, gap in (("en", " "), ("zh", "")):
        start = " ".join(groups[group][:100]).replace(" ", gap).replace("\n", gap)
        for name, wrap in (("str", str), ("Arrow", lambda text: pa.array([text]))):
            inputs = wrap(start[:2500]), wrap(_repeat(start)(100 * MB))
            costs = [best_time(partial(encode, text), 200) * 1e6 for text in inputs]
            rows.append([f"{group}, {name}", *costs])
    print_table(["µs at max_length=512", "2,500 characters", "100 MB"], rows)


def worst_cases(path: str, corpus: Path) -> None:
    rows = [
        [case, *(v for size in (MB, 10 * MB) for v in in_process(run_worst_case, path, case, size))]
        for case in WORST_CASES
    ]
    print_table(["worst case", "1 MB: ms", "peak MB", "10 MB: ms", "peak MB"], rows)


PARTS = {part.__name__: part for part in (settings, memory, threads, long_document, worst_cases)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    path = str(find_model(arguments.model).tokenizer_path)
    raytok.Tokenizer.from_pretrained(path)  # compiles it, so that no part pays for that
    for part in arguments.parts:
        PARTS[part](path, arguments.corpus)


if __name__ == "__main__":
    main()
