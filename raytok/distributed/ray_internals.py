"""All that leans on Ray's private names or undocumented behaviour.

tests/test_ray_internals.py tests each assumption: run it first when raising Ray's version.
"""

import contextlib
import itertools
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Linux on loopback too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none://off",
}
# In the home folder. The launcher leaves the cluster's configuration there, and a head that finds
# the file does not ask the clouds' metadata addresses where it is.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
TOKEN_FILE = ".ray/auth_token"
ONE_FOOTER_READER = {"RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1"}  # 8 processes otherwise
# Every actor pool makes Ray's core print a false alarm, past Python's logging.
QUIET_CORE = {"RAY_BACKEND_LOG_LEVEL": "fatal"}


def stay_on_loopback() -> None:
    """Make the next Ray that this process starts listen on 127.0.0.1 alone."""
    import ray

    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # it read the variable at import
    os.environ.update(LOOPBACK)  # these stay: Ray Data reads them as it runs


def launcher_config() -> dict[str, Any]:
    """The cluster's configuration, if this is a head that Ray's launcher started."""
    path = Path(os.path.expanduser("~"), BOOTSTRAP_FILE)
    return (yaml.safe_load(path.read_bytes()) if path.exists() else None) or {}


def is_embedded() -> bool:
    """Whether this process started the Ray that it uses, which therefore cannot grow."""
    import ray

    node = ray._private.worker._global_node
    return node is not None and node.is_head()


def count_cpus() -> int:
    """The cores that this process may use. Ray heeds a container's quota, but not affinity."""
    import ray

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return min(filter(None, (allowed, ray._private.utils.get_num_cpus())))


def count_gpus() -> int:
    """The NVIDIA GPUs that Ray finds on this machine, and that this process may use."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Manager

    return visible_gpus(Manager.get_current_node_num_accelerators())


def visible_gpus(present: int) -> int:
    """How many of them CUDA_VISIBLE_DEVICES leaves. CUDA reads it up to an id such as -1."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Manager

    ids = Manager.get_current_process_visible_accelerator_ids()
    if ids is None:
        return present
    return min(present, len(list(itertools.takewhile(lambda id: not id.startswith("-"), ids))))


def gpu_driver_error() -> str | None:
    """Why NVIDIA's driver does not answer. Ray takes any such error for a machine without GPUs."""
    from ray._private.thirdparty import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    pynvml.nvmlShutdown()
    return None


def actor_history(actor_id: str) -> tuple[str, int, float]:
    """An actor's class, its restarts so far, and its age in seconds."""
    import ray

    record = ray._private.state.actors(actor_id)
    age = time.time() - record["StartTime"] / 1000 if record["StartTime"] else 0
    return record["ActorClassName"], record["NumRestarts"], age


def with_own_context(ds: Any) -> Any:
    """A copy of a Dataset whose `context` can change while the caller's stays as it is."""
    return type(ds).copy(ds, _deep_copy=True)


def resolve_uri(uri: str) -> tuple[Any, str]:
    """The Arrow file system and the path that Ray Data would read a URI with."""
    from ray.data.datasource import path_util

    filesystem, path = path_util._resolve_single_path_with_fallback(uri)
    if path_util._is_http_filesystem(filesystem):
        return filesystem, path
    return filesystem, filesystem.normalize_path(path_util._unwrap_protocol(path)).rstrip("/")


def set_console_level(level: int) -> None:
    """Print nothing below `level`. Ray and Ray Data have a handler each; log files keep all."""
    for handler in _console_handlers():
        handler.setLevel(max(handler.level, level))


@contextlib.contextmanager
def log_levels_restored() -> Iterator[None]:
    changing: list[Any] = [logging.getLogger("ray"), *_console_handlers()]
    levels = [item.level for item in changing]
    try:
        yield
    finally:
        for item, level in zip(changing, levels, strict=True):
            item.setLevel(level)


def _console_handlers() -> list[logging.Handler]:
    import ray.data  # noqa: F401  (it adds its handlers when imported)

    handlers = (h for name in ("ray", "ray.data") for h in logging.getLogger(name).handlers)
    return [handler for handler in handlers if isinstance(handler, logging.StreamHandler)]
