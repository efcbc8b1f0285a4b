"""Each assumption that raytok/distributed/ray_internals.py makes about Ray."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jobs import descendants
from ray._private.accelerators import NvidiaGPUAcceleratorManager

import raytok
from raytok.distributed import gpus, pools, ray_internals
from raytok.distributed.start import loopback_environment


def test_embedded_ray_stays_on_loopback(ray_here):
    home = Path(ray_here.get(ray_here.remote(lambda: os.environ["HOME"]).remote()))
    assert (home / "ray_bootstrap_config.yaml").read_text() == "{}"
    assert home != Path.home()
    addresses = {
        socket.laddr.ip.removeprefix("::ffff:")
        for process in [psutil.Process(), *descendants(os.getpid(), "ray")]
        if process.is_running()
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    }
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1"}
    assert ray_internals.is_embedded()


def test_rays_home_leads_to_the_users_files_and_to_a_cache_made_later(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    (tmp_path / ".aws").mkdir()
    env = loopback_environment.__wrapped__()
    assert Path(env["HOME"], ".aws").samefile(tmp_path / ".aws")
    assert env["XDG_CACHE_HOME"] == str(tmp_path / ".cache")


def test_a_head_with_the_launchers_file_asks_no_cloud(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(1))
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / ray_internals.BOOTSTRAP_FILE
    path.write_text("max_workers: 3")
    assert usage_lib.get_cluster_config_to_report(str(path)).max_workers == 3
    assert ray_internals.launcher_config() == {"max_workers": 3}
    assert not asked


def test_ray_still_reads_the_variables_and_files_that_raytok_sets():
    import ray

    root = Path(inspect.getfile(ray)).parent
    folders = ("_private", "_common", "dashboard/modules/usage_stats", "data/_internal")
    paths = [root / "_raylet.so", *(p for name in folders for p in (root / name).rglob("*.py"))]
    source = b"".join(path.read_bytes() for path in paths)
    names = [*ray_internals.LOOPBACK, *ray_internals.ONE_FOOTER_READER, *ray_internals.QUIET_CORE]
    names += [ray_internals.BOOTSTRAP_FILE, Path(ray_internals.TOKEN_FILE).name]
    assert [name for name in names if name.encode() not in source] == []


def test_cpus_follow_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert ray_internals.count_cpus() == 1


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 4), ("", 0), ("-1", 0), ("2", 1), ("0,3", 2), ("1,-1,2", 1)]
)
def test_gpus_follow_cuda_visible_devices(visible, count, monkeypatch):
    monkeypatch.setattr(NvidiaGPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert ray_internals.count_gpus() == count


def test_a_gpu_whose_driver_fails_is_an_error(tmp_path, monkeypatch):
    """A simulation: a device file, and NVML failing as after a driver's upgrade."""
    from ray._private.thirdparty import pynvml

    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpus, "DEVICE_FILES", str(tmp_path / "nvidia[0-9]*"))
    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    capacity = pools.Capacity(2, 0, 0, embedded=True)
    with pytest.raises(raytok.JobError, match=r"GPU that cannot be used .*version mismatch"):
        pools.device_kind("auto", capacity)
    assert pools.device_kind("cpu", capacity) == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert pools.device_kind("auto", capacity) == "cpu"


def test_an_actor_can_count_its_restarts(ray_here):
    @ray_here.remote(max_restarts=1, max_task_retries=-1, num_cpus=0)
    class Mortal:
        def history(self):
            found = ray_internals.actor_history(ray_here.get_runtime_context().get_actor_id())
            return found if found[1] else os._exit(1)

    name, restarts, age = ray_here.get(Mortal.remote().history.remote())
    assert (name.endswith("Mortal"), restarts, 0 <= age < 300) == (True, 1, True)


def test_a_copy_of_a_dataset_has_its_own_context(ray_here):
    ds = ray_here.data.from_items([1])
    ray_internals.with_own_context(ds).context.target_max_block_size = 7
    assert ds.context.target_max_block_size != 7


def test_uris_resolve():
    filesystem, path = ray_internals.resolve_uri("file:///a/b%20c/")
    assert (filesystem.type_name, path) == ("local", "/a/b c")
    assert ray_internals.resolve_uri("http://127.0.0.1/a?b=1")[1] == "http://127.0.0.1/a?b=1"


def test_rays_logs_are_quiet_for_a_while_only():
    script = """
import logging, ray.data
from raytok.distributed.start import quiet_ray
loggers = [logging.getLogger(name) for name in ("ray", "ray.data", "ray.data.exceptions")]
with quiet_ray():
    [logger.error("inside") for logger in loggers]
[logger.error("outside") for logger in loggers]
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert (printed.count("inside"), printed.count("outside")) == (0, 3)
