"""Notices that Ray is gone. Left to itself, Ray ends this process later, and says nothing."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator

from raytok.distributed import ray_internals

LOOK_SECONDS, CALL_SECONDS = 0.02, 5
SILENT_SECONDS = 30  # Ray gives its head a minute to come back


@contextlib.contextmanager
def when_ray_is_lost(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` from another thread, since the main one may be stuck in a call to Ray."""
    stopped = threading.Event()

    def watch() -> None:
        answered = called = time.monotonic()
        while not stopped.wait(LOOK_SECONDS):
            if time.monotonic() - called > CALL_SECONDS:
                called = time.monotonic()
                if _answers(ray_internals.head_address()):
                    answered = called
            if ray_internals.own_node_died() or called - answered > SILENT_SECONDS:
                act()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _answers(address: str | None) -> bool:
    if address is None:
        return True
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CALL_SECONDS).close()
    except OSError:
        return False
    return True
