"""Draws when each actor was busy."""

import importlib.util
from pathlib import Path

from raytok.errors import InputError
from raytok.jobs.report import Span, busy_times

COLOURS = {"tokenize": "#d95f02", "score": "#1b6ca8"}


def check_timeline(path: str) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--timeline needs matplotlib: install raytok's extra [plot]")
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf") or not Path(path).parent.is_dir():
        raise InputError(
            f"--timeline is {path}; it must be a .png, .svg or .pdf in a folder that exists"
        )


def draw_timeline(spans: list[Span], path: str, title: str = "When each actor was busy") -> None:
    from matplotlib.figure import Figure

    origin = min((span["start"] for span in spans), default=0)
    lanes = [
        (f"{stage} {number}", colour, times)
        for stage, colour in COLOURS.items()
        for number, times in enumerate(
            busy_times(s for s in spans if s["stage"] == stage).values(), 1
        )
    ]
    figure = Figure(figsize=(9, min(1.2 + 0.45 * len(lanes), 60)), layout="constrained")
    axes = figure.subplots()
    for lane, (_, colour, times) in enumerate(lanes):
        bars = [(start - origin, end - start) for start, end in times]
        axes.broken_barh(bars, (lane - 0.35, 0.7), color=colour, linewidth=0.4)
    axes.set_yticks(range(len(lanes)), [name for name, _, _ in lanes])
    axes.invert_yaxis()
    axes.set(xlabel="seconds", title=title)
    figure.savefig(path, dpi=110)
