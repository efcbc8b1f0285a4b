"""The figures at the end of a job, from what its parts recorded."""

import collections
from collections.abc import Iterable
from typing import Any

Span = dict[str, Any]  # see raytok.distributed.blocks.trace
BUSY = 0.6  # a stage that works for more of its time than this holds the job up


def busy_times(spans: Iterable[Span]) -> dict[str, list[list[float]]]:
    """Each actor's spans, with those that overlap joined."""
    times: dict[str, list[list[float]]] = {}
    for span in sorted(spans, key=lambda span: span["start"]):
        merged = times.setdefault(span["actor"], [])
        if merged and span["start"] <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], span["end"])
        else:
            merged.append([span["start"], span["end"]])
    return times


def busy_share(spans: list[Span], until: float | None = None) -> float | None:
    """The share of their time that the actors worked, each from its first block on."""
    actors = busy_times(spans).values()
    total = sum(max(until or 0, times[-1][1]) - times[0][0] for times in actors)
    return sum(end - start for times in actors for start, end in times) / total if total else None


def count_rows(entries: Iterable[dict[str, Any]]) -> int:
    return sum(stop - start for entry in entries for start, stop in entry["ranges"])


def summarize(
    earlier: list[dict[str, Any]], fresh: list[dict[str, Any]], examples: int
) -> dict[str, Any]:
    """Counts are of the whole job; rates and busy shares are of the parts that are `fresh`."""

    def spans(entries: list[dict[str, Any]], stage: str) -> list[Span]:
        return [span for entry in entries for span in entry["spans"] if span["stage"] == stage]

    def total(found: list[Span], key: str) -> int:
        return sum(span[key] for span in found)

    entries = earlier + fresh
    tokenized, scored = spans(entries, "tokenize"), spans(entries, "score")
    last = "score" if scored else "tokenize"
    timed = spans(fresh, last)
    end = max((span["end"] for span in timed), default=0)
    seconds = end - min((span["start"] for span in timed), default=0)
    busy = {
        "tokenizer": busy_share(spans(fresh, "tokenize"), end),
        "scorer": busy_share(spans(fresh, "score")),
    }
    busiest = max(busy, key=lambda stage: busy[stage] or 0)
    problems = sum(
        (collections.Counter(entry["problems"]) for entry in entries), collections.Counter()
    )
    bad = sorted(
        (row for entry in entries for row in entry["examples"]), key=lambda row: row["raytok_row"]
    )
    padding = total(scored, "padding")
    passes = {"{device}, {dtype}, {path}".format(**span): span["path_reason"] for span in scored}
    return {
        "rows": count_rows(entries),
        "resumed_rows": count_rows(earlier),
        "tokens": total(scored or tokenized, "tokens"),
        "working_seconds": seconds,
        "pairs_per_second": _ratio(total(timed, "rows"), seconds),
        "tokens_per_second": _ratio(total(timed, "tokens"), seconds),
        "tokenizer_busy": busy["tokenizer"],
        "scorer_busy": busy["scorer"],
        "bottleneck": (busiest if (busy[busiest] or 0) > BUSY else "reading and writing")
        if timed
        else None,
        "padded_share": _ratio(padding, padding + total(scored, "tokens")),
        "truncated_share": _ratio(total(tokenized, "truncated"), total(tokenized, "rows")),
        "pages": sorted({span["pages"] for span in tokenized}),
        "forward": [f"{kind} pass: {reason}" for kind, reason in sorted(passes.items())],
        "null_rows": problems.total(),
        "problems": dict(problems),
        "null_examples": bad[:examples],
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def describe(report: dict[str, Any]) -> str:
    def shares(**names: str) -> str:
        return ", ".join(
            f"{name} {report[key]:.0%}" for name, key in names.items() if report[key] is not None
        )

    resumed = f", {report['resumed_rows']:,} from an earlier run" if report["resumed_rows"] else ""
    speed = report["pairs_per_second"] and (
        f"{report['pairs_per_second']:,.1f} pairs/s, {report['tokens_per_second']:,.0f} tokens/s"
    )
    pages = f"; {', '.join(report['pages'])} pages" if report["pages"] else ""
    lines = {
        "rows": f"{report['rows']:,} in {report['seconds']:.1f} s{resumed}",
        "speed": speed,
        "busy": shares(scorer="scorer_busy", tokenizer="tokenizer_busy"),
        "bottleneck": report["bottleneck"],
        "shares": shares(padded="padded_share", truncated="truncated_share"),
        "tokenizer": f"{report['engine']}: {report['engine_reason']}{pages}",
        "model": "; ".join(report["forward"]),
        "null rows": "; ".join(f"{n:,} since {why}" for why, n in report["problems"].items()),
        "such as": "; ".join(
            ", ".join(f"{key} {value!r:.40}" for key, value in row.items() if key != "raytok_error")
            for row in report["null_examples"][:3]
        ),
        "output": report["output"],
    }
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items() if text)
