"""Starts Ray on this machine alone, or joins a cluster.

Left to its defaults, Ray listens on the machine's routable address, and asks the metadata
addresses of three clouds which one it is on, even with usage statistics off. It skips that only
if `~/ray_bootstrap_config.yaml` exists. So Ray's processes get a home folder with that file and
a link to each entry of the user's own, through which credentials and caches are still found.
"""

import atexit
import contextlib
import functools
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raytok.errors import JobError

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Linux on loopback too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none://off",
}
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
TOKEN_FILE = ".ray/auth_token"


def start_ray(address: str | None = None, **init_options: Any) -> None:
    """Join the cluster at `address` or RAY_ADDRESS; without one, start Ray on loopback.

    Does nothing if Ray is running already. Other arguments go to `ray.init`.
    """
    os.environ.setdefault("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")  # 8 processes otherwise
    import ray

    if ray.is_initialized():
        return
    address = cluster_address(address)
    quiet: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if not logging.getLogger("raytok").isEnabledFor(logging.DEBUG):
        quiet = _quiet_core()
        init_options = {"logging_level": logging.ERROR, "log_to_driver": False} | init_options
    if address:
        try:
            with quiet:
                ray.init(address, **init_options)
        except (OSError, ValueError) as error:
            raise JobError(f"no Ray cluster answers at {address}: {error}") from error
        return
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # it read the variable at import
    os.environ.update(LOOPBACK)  # these stay: Ray Data reads them as it runs
    with quiet, _environment(loopback_environment()):
        ray.init("local", **{"include_dashboard": False, "num_cpus": count_cpus()} | init_options)


def cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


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
    """The NVIDIA GPUs that Ray finds on this machine."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    return NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()


@functools.cache
def loopback_environment() -> dict[str, str]:
    """The variables under which a Ray head contacts nothing but this machine."""
    real, home = Path(os.path.expanduser("~")), Path(tempfile.mkdtemp(prefix="raytok-home-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)  # it removes links, not their targets
    (home / BOOTSTRAP_FILE).write_text("{}")
    token = secrets.token_hex()  # Ray would make one too, and announce it
    with contextlib.suppress(OSError):
        token = (real / TOKEN_FILE).read_text()
    (home / TOKEN_FILE).parent.mkdir(0o700)
    (home / TOKEN_FILE).touch(0o600)
    (home / TOKEN_FILE).write_text(token)
    with contextlib.suppress(OSError):
        for entry in real.iterdir():
            if not (home / entry.name).exists():
                (home / entry.name).symlink_to(entry)
    cache = os.environ.get("XDG_CACHE_HOME") or str(real / ".cache")  # it may not exist yet
    return LOOPBACK | {"HOME": str(home), "XDG_CACHE_HOME": cache}


@contextlib.contextmanager
def _quiet_core() -> Iterator[None]:
    """Every actor pool makes Ray's core print a false alarm, past Python's logging. Raising its
    log level stops that, but is itself announced on standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nothing, _environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}):
            os.dup2(nothing.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
