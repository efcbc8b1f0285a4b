"""cluster.yaml, and Ray's real autoscaler on local nodes with logical GPUs."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import yaml
from jobs import (
    RAYTOK,
    assert_scored_once,
    committed,
    descendants,
    kill,
    read_output,
    running,
    wait_for,
    write_input,
)
from tiny_models import make_pairs

import raytok
from raytok.distributed import pools
from raytok.distributed.ray_internals import BOOTSTRAP_FILE
from raytok.distributed.start import loopback_environment
from raytok.jobs.folder import Folder
from raytok.jobs.location import Location
from raytok.options import PoolOptions

ROOT = Path(__file__).parents[1]
RAY = [str(Path(sys.executable).with_name("ray"))]
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_cluster_yaml_is_valid_and_has_what_the_stages_ask_for(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(json.loads(json.dumps(CONFIG)))
    validate_config(config)
    types = config["available_node_types"]
    assert types[config["head_node_type"]]["resources"] == {"CPU": 0}
    workers = [types["tokenizer"], types["reranker"]]
    assert all(0 == kind["min_workers"] < kind["max_workers"] for kind in workers)
    assert sum(kind["max_workers"] for kind in workers) == config["max_workers"]
    cpus, gpus = (
        sum(k["max_workers"] * k["resources"].get(r, 0) for k in workers) for r in ("CPU", "GPU")
    )
    tokenizers, scorers = pools.size_reranking(
        PoolOptions(), "cuda", pools.Capacity(cpus, gpus, 0, False)
    )
    node = types["reranker"]["resources"]
    assert (scorers.num_gpus, scorers.least, scorers.most) == (node["GPU"], 1, gpus)
    assert 0 < tokenizers.most * tokenizers.num_cpus + scorers.num_cpus <= node["CPU"] - 1
    commands = " ".join(config["head_setup_commands"] + config["head_start_ray_commands"])
    assert "--dashboard-host=127.0.0.1" in commands
    assert f"ray[data,default]=={pools.ray.__version__}" in commands


def test_a_worker_that_sees_another_folder_refuses(tmp_path):
    with pytest.raises(raytok.JobError, match="does not see the output folder"):
        Folder(Location.parse(tmp_path), "token").check_shared()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster(tmp_path):
    """A head without CPUs whose autoscaler starts nodes as local processes."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as HEAD

    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 6379)) == 0:
            pytest.skip("Ray's local node provider needs port 6379, which is in use")
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    switches = (
        "use_node_id_as_ip",
        "disable_node_updaters",
        "disable_launch_config_check",
        "launch_multiple",
    )
    nodes = {
        "ray.head.default": (0, {"CPU": 0}),
        "tokenizer": (1, {"CPU": 2}),
        "reranker": (2, {"CPU": 2, "GPU": 1}),
    }
    config = {key: [] for key in CONFIG if key.endswith("commands")} | {
        "cluster_name": "local",
        "max_workers": 3,
        "idle_timeout_minutes": 0.15,
        "provider": {"type": "external", "module": provider, "head_node_id": HEAD}
        | dict.fromkeys(switches, True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            name: {"min_workers": 0, "max_workers": most, "resources": resources, "node_config": {}}
            for name, (most, resources) in nodes.items()
        },
        "initialization_commands": [],
        "file_mounts": {},
        "cluster_synced_files": [],
        "auth": {},
    }
    env = loopback_environment.__wrapped__()  # a home of its own, to hold the launcher's file
    launcher_file = Path(env["HOME"], BOOTSTRAP_FILE)
    launcher_file.write_text(yaml.safe_dump(config))
    env, port = env | {"RAY_AUTH_MODE": "token"}, free_port()
    head_env = env | {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
        "RAY_DATA_AUTOSCALING_REQUEST_EXPIRE_TIME_S": "15",
    }
    start = [*RAY, "start", "--head", "--block", "--port=6379", "--num-cpus=0"]
    start += [f"--dashboard-port={port}", "--autoscaling-config", launcher_file]
    log = tmp_path / "head.log"
    with (
        log.open("w") as file,
        running(start, head_env | {"PYTHONUNBUFFERED": "1"}, stdout=file) as head,
    ):
        wait_for(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
        assert head.poll() is None, log.read_text()
        yield head.pid, f"http://127.0.0.1:{port}", env


def worker_nodes(head):
    found = []
    for raylet in descendants(head, "raylet/raylet --"):
        with contextlib.suppress(psutil.Error):
            found += [raylet] * ("RAY_NODE_TYPE_NAME" in raylet.environ())
    return found


def scoring_nodes(head):
    return [node for node in worker_nodes(head) if descendants(node.pid, "(ScoreStage)).submit")]


@pytest.mark.slow
@pytest.mark.timeout(500)
def test_a_job_grows_the_cluster_loses_a_node_and_is_exact(
    cluster, tiny_model, tiny_reranker, tmp_path
):
    head, dashboard, env = cluster
    pairs, out, counts = make_pairs(100, 200, longest=10), tmp_path / "out", []
    source = write_input(tmp_path, pairs)
    # The GPUs are logical, so the scorers that reserve them compute on the CPU.
    refusal = [*RAYTOK, "rerank", source, str(out), "--model", tiny_model, "--scorers", "3"]
    refused = subprocess.run(
        [*refusal, "--address", "127.0.0.1:6379"],
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert "3 scorers can never fit 2 GPUs" in refused.stderr

    model = shutil.copytree(tiny_model, tmp_path / "model")
    # No --working-dir: these nodes share one disk, where a node that ends removes the others' copy.
    submit = [*RAY, "job", "submit", "--address", dashboard, "--", sys.executable]
    submit += [ROOT / "pipelines" / "autoscale_job.py", source, out, "--model", model]
    submit += ["--block-rows", "200"]
    began, ended = time.monotonic(), threading.Event()

    def count():
        while not ended.wait(0.3) and psutil.pid_exists(head):
            counts.append((len(worker_nodes(head)), round(time.monotonic() - began)))

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    with running(submit, env) as job:
        wait_for(lambda: worker_nodes(head) or job.poll() is not None)
        shutil.rmtree(model)  # the nodes must get it from the driver
        # The first scorer stands still, holding blocks, until a second node has written some.
        # Then its own node is lost.
        wait_for(lambda: scoring_nodes(head) or job.poll() is not None)
        assert job.poll() is None, job.communicate()[0]
        (victim,) = scoring_nodes(head)
        descendants(victim.pid, "(ScoreStage)")[0].suspend()
        wait_for(lambda: len(scoring_nodes(head)) == 2)
        wait_for(lambda: committed(out))
        kill([victim, *descendants(victim.pid)])
        log = job.communicate()[0]
    assert job.returncode == 0, log
    assert "Waiting for a GPU node" in log
    assert_scored_once(read_output(out), pairs, tiny_reranker)
    wait_for(lambda: counts[-1][0] == 0, 240)
    ended.set()
    counter.join()
    changes = [next(group) for _, group in itertools.groupby(counts, key=lambda count: count[0])]
    print("nodes over time:", ", ".join(f"{nodes} at {second} s" for nodes, second in changes))
    assert changes[0][0] == 0
    assert max(changes)[0] >= 2
