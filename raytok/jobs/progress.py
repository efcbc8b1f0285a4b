"""Shows how many rows are safely written: a bar on a terminal, a line now and then in a log."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator

from tqdm import tqdm

from raytok.jobs.ledger import Ledger

log = logging.getLogger("raytok")


@contextlib.contextmanager
def show_progress(ledger: Ledger, rows: int, expects_gpu: bool) -> Iterator[None]:
    terminal, stopped = sys.stderr.isatty(), threading.Event()
    first, earlier, began = ledger.rows, len(ledger.entries), time.monotonic()
    bar = tqdm(total=rows, initial=first, unit=" rows", smoothing=0.05, disable=not terminal)

    def follow() -> None:
        nonlocal expects_gpu
        pause = least = 0.5 if terminal else 30
        while not stopped.wait(pause):
            started = time.monotonic()
            with contextlib.suppress(OSError):
                ledger.refresh()
            bar.update(ledger.rows - bar.n)
            spans = (s for e in list(ledger.entries.values())[earlier:][-1:] for s in e["spans"])
            if expects_gpu and any(span.get("device") == "cpu" for span in spans):
                log.warning(
                    "A scorer runs on its CPU: the node's GPU is only logical, or has no driver."
                )
                expects_gpu = False
            if not terminal:
                log.info(tqdm.format_meter(ledger.rows, rows, started - began, 0, initial=first))
            pause = max(least, 50 * (time.monotonic() - started))  # a long listing is done rarely

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
        bar.update(rows - bar.n)
    finally:
        stopped.set()
        thread.join()
        bar.close()
