"""The figures at the end of a job, from what its parts recorded."""

import collections
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raytok.jobs.columns import ERROR, ROW
from raytok.jobs.writers import json_rows

Span = dict[str, Any]  # see raytok.distributed.blocks.trace
COUNTS = ("rows", "tokens", "padding", "truncated")
BUSY = 0.6  # a stage that works for more of its time than this holds the job up
EXAMPLES = 20  # bad rows that the report describes one by one


@dataclass
class Tally:
    """What a task of the export saw."""

    rows: int = 0  # written
    repaired: int = 0
    problems: dict[str, int] = field(default_factory=dict)
    examples: list[dict[str, Any]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    def add_repaired(self, values: int) -> None:
        self.repaired += values

    def add_problems(self, table: pa.Table, ids: list[str]) -> None:
        """`ids` are the columns that say which row a bad one is."""
        if table[ERROR].null_count == len(table):
            return
        bad = table.select(dict.fromkeys([ROW, *ids, ERROR])).filter(table[ERROR].is_valid())
        for found in pc.value_counts(bad[ERROR]).to_pylist():
            self.problems[found["values"]] = self.problems.get(found["values"], 0) + found["counts"]
        for batch in bad[: EXAMPLES - len(self.examples)].to_batches():
            self.examples += json.loads(json.dumps(json_rows(batch), default=str))


def total_tallies(tallies: list[Tally]) -> dict[str, Any]:
    problems = sum((collections.Counter(t.problems) for t in tallies), collections.Counter())
    examples = sorted((row for t in tallies for row in t.examples), key=lambda row: row[ROW])
    return {
        "rows_written": sum(tally.rows for tally in tallies),
        "repaired_values": sum(tally.repaired for tally in tallies),
        "null_rows": problems.total(),
        "problems": dict(problems),
        "null_examples": examples[:EXAMPLES],
    }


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


def condense(spans: Iterable[Span]) -> list[Span]:
    """One span for each kind of work, with the counts of them all, and no times."""
    totals: dict[tuple, collections.Counter] = {}
    for span in spans:
        kind = tuple((k, v) for k, v in span.items() if k not in (*COUNTS, "actor", "start", "end"))
        counts = {key: span[key] for key in COUNTS if key in span}
        totals.setdefault(kind, collections.Counter()).update(counts)
    return [dict(kind) | counts for kind, counts in totals.items()]


def summarize(earlier: list[Span], fresh: list[Span]) -> dict[str, Any]:
    """Counts are of the whole job; rates and busy shares are of this run's spans, the `fresh`."""

    def spans(found: list[Span], stage: str) -> list[Span]:
        return [span for span in found if span["stage"] == stage]

    def total(found: list[Span], key: str) -> int:
        return sum(span[key] for span in found)

    tokenized, scored = spans(earlier + fresh, "tokenize"), spans(earlier + fresh, "score")
    last = "score" if scored else "tokenize"
    timed = spans(fresh, last)
    end = max((span["end"] for span in timed), default=0)
    seconds = end - min((span["start"] for span in timed), default=0)
    busy = {
        "tokenizer": busy_share(spans(fresh, "tokenize"), end),
        "scorer": busy_share(spans(fresh, "score")),
    }
    busiest = max(busy, key=lambda stage: busy[stage] or 0)
    padding = total(scored, "padding")
    passes = {"{device}, {dtype}, {path}".format(**span): span["path_reason"] for span in scored}
    return {
        "resumed_rows": total(spans(earlier, last), "rows"),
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
        "dtype": ", ".join(sorted({span["dtype"] for span in scored})) or None,
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def describe(report: dict[str, Any]) -> str:
    def shares(**names: str) -> str:
        return ", ".join(
            f"{name} {report[key]:.0%}" for name, key in names.items() if report[key] is not None
        )

    resumed = f", {report['resumed_rows']:,} from an earlier run" if report["resumed_rows"] else ""
    unit = {"embed": "texts", "chunk": "chunks"}.get(report["command"], "pairs")
    speed = report["pairs_per_second"] and (
        f"{report['pairs_per_second']:,.1f} {unit}/s, {report['tokens_per_second']:,.0f} tokens/s"
    )
    pages = f"; {', '.join(report['pages'])} pages" if report["pages"] else ""
    lines = {
        "rows": f"{report['rows']:,} in {report['seconds']:.1f} s{resumed}",
        "written": f"{report['rows_written']:,} rows" if "rows_written" in report else None,
        "steps": ", ".join(f"{step} {s:.1f} s" for step, s in report.get("steps", {}).items()),
        "speed": speed,
        "busy": shares(scorer="scorer_busy", tokenizer="tokenizer_busy"),
        "bottleneck": report["bottleneck"],
        "shares": shares(padded="padded_share", truncated="truncated_share"),
        "tokenizer": f"{report['engine']}: {report['engine_reason']}{pages}",
        "model": "; ".join(report["forward"]),
        "null rows": "; ".join(f"{n:,} since {why}" for why, n in report["problems"].items()),
        "such as": "; ".join(
            ", ".join(f"{key} {value!r:.40}" for key, value in row.items() if key != ERROR)
            for row in report["null_examples"][:3]
        ),
        "repeats": report.get("repeated_rows")
        and f"{report['repeated_rows']:,} rows name a query's document again; each counts once",
        "repaired": report.get("repaired_values")
        and f"{report['repaired_values']:,} values were no UTF-8, and now hold U+FFFD",
        "output": report["output"],
    }
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items() if text)
