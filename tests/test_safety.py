"""The kernel indexes without checks: bad bytes, threads, forks and signals must not hurt it."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from fuzz import TARGETS, check_enough_compared
from generate import awkward_text
from reference import both

import raytok
from raytok._kernels import SIMD, SIMD_LEVELS, encoder

ROUNDS = {"text": 40, "page_ends": 600, "json": 100, "charsmap": 20, "image": 15}


@pytest.mark.parametrize("target", ROUNDS)
def test_a_little_fuzzing(target, tmp_path):
    seeds = range(ROUNDS[target])
    check_enough_compared([TARGETS[target](random.Random(seed), tmp_path) for seed in seeds])


def test_offsets_that_leave_the_data_are_refused(tokenizer):
    offsets = np.array([0, 2, 2, 3], np.int32)
    array = pa.Array.from_buffers(
        pa.string(), 3, [None, pa.py_buffer(offsets), pa.py_buffer(b"abc")]
    )
    offsets[2] = 900
    with pytest.raises(raytok.InputError, match="row 1: its Arrow offsets"):
        tokenizer.encode_batch(array)


def test_many_threads_share_one_tokenizer():
    tokenizer, oracle = both("mmarco")
    rng = random.Random(0)
    texts = [awkward_text(rng, 200) for _ in range(300)]
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]

    def work(turn):
        if turn % 2:
            return [tokenizer.encode(text).tolist() for text in texts]
        return tokenizer.encode_batch(texts, threads=2).to_arrow().to_pylist()

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(work, range(24))) == [expected] * 24


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_encoding(tokenizer):
    expected = both("mmarco")[1].encode("after the fork").ids
    tokenizer.encode("before the fork")

    def child():
        os._exit(tokenizer.encode("after the fork").tolist() != expected)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.timeout(120, method="thread")
def test_ctrl_c_ends_a_long_call(tokenizer, threads):
    """Uninterrupted, the call would read a terabyte of characters that give no ids."""
    texts = ["\x01\x01\x01\x01\x01\x01 \u200b" * 100_000] * 1_000_000
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            tokenizer.encode_batch(texts, threads=threads)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert tokenizer.encode("tea").tolist() == both("mmarco")[1].encode("tea").ids


@pytest.mark.slow
@pytest.mark.parametrize("level", [level for level in SIMD_LEVELS if level != SIMD])
def test_the_other_simd_builds_are_exact_too(level):
    wanted = "tiny or ((tricky or long_runs) and (mmarco or ms-marco or modernbert))"
    parity = os.path.join(os.path.dirname(__file__), "test_parity.py")
    command = [sys.executable, "-m", "pytest", "-q", parity, "-k", wanted]
    done = subprocess.run(
        command, env=os.environ | {"RAYTOK_SIMD": level}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif("asan" not in os.environ.get("LD_PRELOAD", ""), reason="only in make sanitize")
def test_the_sanitizers_are_in_the_binary_under_test():
    binary = Path(encoder.__file__).read_bytes()
    assert b"__asan_report" in binary
    assert b"__ubsan_handle" in binary
