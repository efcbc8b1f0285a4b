"""Nothing lost and nothing twice, with real kills by process id."""

import json
import os
import signal
import subprocess
import threading

import pyarrow.parquet as pq
import pytest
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
from tiny_models import as_pairs, best_of, make_pairs, ranking_in

import raytok

pytestmark = pytest.mark.slow
PAIRS = make_pairs(20, 200)


def test_ctrl_c_then_a_kill_then_the_end(tiny_model, tiny_reranker, tmp_path):
    """The second run has one core, where default reservations would hang."""
    out = tmp_path / "out"
    command = [*RAYTOK, "rerank", write_input(tmp_path, PAIRS, row_group_size=700), str(out)]
    command += ["--model", tiny_model, "--top-k", "5", "--block-rows", "50"]
    with running(command, start_new_session=True) as job:
        wait_for(lambda: len(committed(out)) >= 10 or job.poll() is not None)
        second = subprocess.run(command, capture_output=True, text=True)
        assert "another raytok job is writing" in second.stderr
        os.killpg(job.pid, signal.SIGINT)
        assert "interrupted; the same command resumes" in job.communicate()[0]
        assert job.returncode == 130
    done = len(committed(out))
    with running(["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]) as job:
        wait_for(lambda: len(committed(out)) >= done + 10)
        children = descendants(job.pid)
        job.kill()
        job.wait()
    done = len(committed(out))
    assert done < 80
    assert not (out / "_SUCCESS").exists()
    assert len(pq.read_table(out)) == 0

    last = subprocess.run(command)
    kill(children)  # some of the killed Ray's processes take a minute to notice
    assert last.returncode == 0
    # A write that was in flight at the kill may still have been committed.
    assert done * 50 <= json.loads((out / "_report.json").read_text())["resumed_rows"] < len(PAIRS)
    expected = best_of(PAIRS, tiny_reranker.predict(as_pairs(PAIRS)), 5)
    assert ranking_in(read_output(out).to_pylist()) == expected


def test_killed_actors_cost_only_their_blocks(ray_here, tiny_model, tiny_reranker, tmp_path):
    killed = []

    def kill_both():
        wait_for(lambda: len(committed(tmp_path / "out")) >= 3)
        killed.extend(
            p
            for stage in ("Tokenize", "Score")
            for p in descendants(os.getpid(), f"({stage}Stage)")
        )
        kill(killed)

    thread = threading.Thread(target=kill_both)
    thread.start()
    report = raytok.run_job(
        "rerank", write_input(tmp_path, PAIRS), tmp_path / "out", model=tiny_model
    )
    thread.join()
    assert (len(killed), report["rows"]) == (2, len(PAIRS))
    assert_scored_once(read_output(tmp_path / "out"), PAIRS, tiny_reranker)


def test_a_crash_that_repeats_fails_the_job(ray_here, tiny_model, tmp_path):
    class Crashing(raytok.ScoreStage):
        def load_scorer(self, *arguments):
            return None

        def __call__(self, batch):
            os.kill(os.getpid(), signal.SIGKILL)

    source = write_input(tmp_path, PAIRS[:10])
    with pytest.raises(raytok.JobError, match=r"Crashing.* was killed 5 times"):
        raytok.run_job("rerank", source, tmp_path / "out", model=tiny_model, score_stage=Crashing)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_the_job_resumes(
    ray_here, small_disk, tiny_model, tiny_reranker, tmp_path
):
    source, out = write_input(tmp_path, PAIRS), small_disk / "out"
    with pytest.raises(raytok.JobError, match="the disk is full"):
        raytok.run_job("rerank", source, out, model=tiny_model)
    assert 0 < len(pq.read_table(out)) < len(PAIRS)
    subprocess.run(["mount", "-o", "remount,size=50m", small_disk], check=True)
    # What a kill can leave too: a part without its checkpoint, and a checkpoint without its part.
    first, second, *rest = sorted(committed(out))
    first.unlink()
    (out / second.name).unlink()
    assert (
        raytok.run_job("rerank", source, out, model=tiny_model)["resumed_rows"]
        >= 64 * len(rest)
        > 0
    )
    assert_scored_once(read_output(out), PAIRS, tiny_reranker)
