"""Running jobs, reading their output, and finding their processes."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pyarrow.parquet as pq
from tiny_models import as_pairs

RAYTOK = [sys.executable, "-m", "raytok"]


def write_input(folder, table, name="pairs.parquet", **options):
    pq.write_table(table, folder / name, **options)
    return str(folder / name)


def read_output(folder):
    return pq.read_table(folder).sort_by("raytok_row")


def assert_scored_once(output, pairs, reranker):
    assert output["raytok_row"].to_pylist() == list(range(len(pairs)))
    assert output.select(pairs.column_names) == pairs
    np.testing.assert_allclose(output["score"], reranker.predict(as_pairs(pairs)), atol=1e-4)


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def committed(folder):
    return [p for p in folder.glob("_raytok/*/checkpoints/*") if ".pending" not in p.name]


def descendants(pid, title=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


@contextlib.contextmanager
def running(command, env=None, **options):
    """A process whose whole tree is ended, by process id, on the way out."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    # A background job inherits an ignored SIGINT, and Python then never raises KeyboardInterrupt.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env=os.environ | (env or {}), text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill([psutil.Process(process.pid), *descendants(process.pid)])
