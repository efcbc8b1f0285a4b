"""Shows how much of a step is safely done: a bar on a terminal, a line now and then in a log."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tqdm import tqdm

log = logging.getLogger("raytok")

FIRST_LINE_SECONDS, LINE_SECONDS, BAR_SECONDS = 3.0, 30.0, 0.5


@contextlib.contextmanager
def show_progress(label: str, total: int, unit: str, count: Callable[[], int]) -> Iterator[None]:
    """The rate is what this run has done, over all the time that it took."""
    terminal, stopped = sys.stderr.isatty(), threading.Event()
    first, began = count(), time.monotonic()
    style = {"initial": first, "unit": unit, "unit_scale": unit == "B"}
    bar = tqdm(
        desc=label, total=total, smoothing=0, miniters=0, delay=1, disable=not terminal, **style
    )

    def follow() -> None:
        pause, done = BAR_SECONDS if terminal else FIRST_LINE_SECONDS, first
        while not stopped.wait(pause):
            started = time.monotonic()
            with contextlib.suppress(OSError):
                done = count()
            bar.update(done - bar.n)
            if not terminal:
                log.info(tqdm.format_meter(done, total, started - began, 0, label, **style))
            least = BAR_SECONDS if terminal else LINE_SECONDS
            pause = max(least, 50 * (time.monotonic() - started))  # a long listing is done rarely

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
        bar.update(total - bar.n)
    finally:
        stopped.set()
        thread.join()
        bar.close()
