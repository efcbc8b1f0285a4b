"""Runs a step's tasks on Ray's workers, and keeps each one's result, so that it runs once."""

import collections
import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raytok.distributed.start import start_ray
from raytok.jobs.folder import Folder
from raytok.jobs.location import IO_THREADS, Location
from raytok.jobs.progress import show_progress
from raytok.jobs.retries import retried

DRIVER_BYTES = 32 << 20  # less work than this is done before a worker could have started
LOST_WORKERS = 10  # that one task may outlive
MOST_IN_FLIGHT = 1024

Result = dict[str, Any]  # as JSON


class Workers:
    def __init__(self, folder: Folder, address: str | None) -> None:
        self.folder, self.address = folder, address
        self.seconds: dict[str, float] = collections.defaultdict(float)  # by step

    @contextlib.contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[step] += time.monotonic() - started

    def run(
        self,
        name: str,
        identity: str,
        function: Callable[[Any], Result],
        tasks: Sequence[Any],
        sizes: Sequence[int],
        at_once: int | None = None,
    ) -> list[Result]:
        """Call `function` on each task. A result that an earlier run left is marked `reused`.

        `name` is the step's, and after a slash the round's. `identity` stands for all that decides
        the tasks and their results. `sizes` are the bytes that each task works through.
        """
        kept = self.folder.work / name / identity
        with self.timing(name.partition("/")[0]):
            kept.make_folder()
            results = _earlier_results(kept)
            left = [(number, task) for number, task in enumerate(tasks) if number not in results]
            call = functools.partial(_run_task, self.folder, kept, function)
            done = sum(sizes[number] for number in results)
            is_small = sum(sizes) - done <= DRIVER_BYTES
            if not is_small:
                start_ray(self.address)
            with show_progress(name.replace("/", ": "), sum(sizes), "B", lambda: done):
                finished = map(call, left) if is_small else self._on_ray(call, left, at_once)
                for number, result in finished:
                    results[number] = result
                    done += sizes[number]
        return [results[number] for number in range(len(tasks))]

    def _on_ray(self, call: Callable, tasks: list[Any], at_once: int | None) -> Iterator[Any]:
        import ray

        from raytok.distributed.pools import read_capacity

        # Tasks that wait are what makes a cluster grow.
        at_once = at_once or int(min(2 * read_capacity().cpus + 1, MOST_IN_FLIGHT))
        remote = ray.remote(max_retries=LOST_WORKERS)(_run_on_worker)
        shared, waiting = [ray.put(call)], iter(tasks)
        running: list[Any] = []
        try:
            while True:
                more = itertools.islice(waiting, at_once - len(running))
                running += [remote.remote(shared, task) for task in more]
                if not running:
                    return
                ready, running = ray.wait(running, timeout=1)
                yield from ray.get(ready)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def _earlier_results(kept: Location) -> dict[int, Result]:
    def read(name: str) -> Result | None:
        with contextlib.suppress(ValueError):  # its upload was cut short
            return (kept / name).read_json() | {"reused": True}
        return None

    names = kept.names()
    with ThreadPoolExecutor(IO_THREADS) as pool:
        return {
            int(n): found for n, found in zip(names, pool.map(read, names), strict=True) if found
        }


def _run_task(
    folder: Folder, kept: Location, function: Callable[[Any], Result], task: tuple[int, Any]
) -> tuple[int, Result]:
    folder.check_shared()
    result = retried(function)(task[1])
    folder.write_json(kept / str(task[0]), result)
    return task[0], result


def _run_on_worker(shared: list[Any], task: Any) -> Any:
    return _fetch_once(shared[0])(task)


@functools.lru_cache(1)
def _fetch_once(reference: Any) -> Any:
    """A worker keeps a round's function between tasks: it may hold a tokenizer and its cache."""
    import ray

    return ray.get(reference)
