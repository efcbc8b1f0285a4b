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
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raytok.distributed import ray_internals
from raytok.distributed.ray_internals import BOOTSTRAP_FILE, LOOPBACK, TOKEN_FILE
from raytok.errors import JobError


def start_ray(address: str | None = None, **init_options: Any) -> None:
    """Join the cluster at `address` or RAY_ADDRESS; without one, start Ray on loopback.

    Does nothing if Ray is running already. Other arguments go to `ray.init`. Ray then prints only
    its errors, unless `logging_level` is given or the logger "raytok" is at DEBUG.
    """
    for name, value in ray_internals.ONE_FOOTER_READER.items():
        os.environ.setdefault(name, value)
    import ray

    if ray.is_initialized():
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(_own_sigterm_handler())
        if not is_verbose() and "logging_level" not in init_options:
            ray_internals.set_console_level(logging.ERROR)
            stack.enter_context(_quiet_core())
            init_options = {"logging_level": logging.ERROR, "log_to_driver": False} | init_options
        if address := cluster_address(address):
            try:
                ray.init(address, **init_options)
            except (OSError, ValueError) as error:
                raise JobError(f"no Ray cluster answers at {address}: {error}") from error
            return
        ray_internals.stay_on_loopback()
        stack.enter_context(_environment(loopback_environment()))
        resources = {"num_cpus": ray_internals.count_cpus(), "num_gpus": ray_internals.count_gpus()}
        ray.init("local", **{"include_dashboard": False} | resources | init_options)


def is_verbose() -> bool:
    return logging.getLogger("raytok").isEnabledFor(logging.DEBUG)


@contextlib.contextmanager
def quiet_ray() -> Iterator[None]:
    """For this block alone, Ray's messages go only to its log files, unless raytok is verbose."""
    with ray_internals.log_levels_restored():
        if not is_verbose():
            ray_internals.set_console_level(logging.CRITICAL)
        yield


def cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address or None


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
def _own_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs a handler, in place of the program's."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(before) and signal.getsignal(signal.SIGTERM) is not before:
            signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _quiet_core() -> Iterator[None]:
    """Raise the log level of Ray's core, which announces that on standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nothing, _environment(ray_internals.QUIET_CORE):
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
