"""The CUDA path. These need neither Ray nor a network, if RAYTOK_TOKENIZER names an XLM-R file."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from reference import MMARCO
from scores import close, reference
from steps import ATTENTIONS, check_attention, check_other_steps
from tiny_models import as_pairs, make_pairs

import raytok
from benchmarks.shapes import save_random_model
from raytok.inference import model as loading
from raytok.inference.backends import cuda, open_backend
from raytok.inference.families.base import Unpackable

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
PAIRS = as_pairs(make_pairs(20, 30, longest=400))
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
OPTIONS = {"activation": "none", "chat_markup": True}  # the pairs hold control tokens


@pytest.fixture(scope="module", params=["small", "modernbert", "qwen3"])
def model(request, tmp_path_factory):
    tokenizer, folder = os.environ.get("RAYTOK_TOKENIZER", MMARCO), tmp_path_factory.mktemp("model")
    fewer = {} if request.param == "small" else {"num_hidden_layers": 4, "hidden_size": 384}
    return save_random_model(request.param, tokenizer, folder, **fewer)


@pytest.fixture(scope="module")
def exact(model):
    return reference(model, PAIRS, device="cuda", activation_fn=torch.nn.Identity(), batch_size=32)


@pytest.fixture(scope="module")
def reranker(model):
    return raytok.Reranker(model, **OPTIONS)


def without_triton(monkeypatch):
    monkeypatch.setattr(cuda, "_triton_works", lambda device: False)


def without_flash(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 5))


def without_a_family(monkeypatch):
    def refuse(network):
        raise Unpackable("the test asks for the stock pass")

    monkeypatch.setattr(loading, "family_of", refuse)


def submit_without_waiting(reranker):
    rows = reranker.encode(*zip(*PAIRS, strict=True))
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = reranker.scorer.submit(rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return result().values


@pytest.mark.parametrize("change", [None, without_triton, without_flash])
def test_each_step_equals_plain_torch(change, monkeypatch):
    if change:
        change(monkeypatch)
    backend = open_backend("cuda", "float16")
    assert (type(backend).__name__ == "FusedBackend") == (change is None)
    with backend.running():
        check_other_steps(backend, 37, 104)
        for case in ATTENTIONS.values():
            check_attention(backend, *case)
        check_attention(backend, 2, 2, 64, False, 64, [8192, 2], None)


def test_the_default_is_the_packed_pass_in_float16_and_never_waits(reranker, exact):
    scorer = reranker.scorer
    assert (scorer.device.type, scorer.dtype, scorer.path) == ("cuda", "float16", "packed")
    scores = submit_without_waiting(reranker)
    close(scores, exact, TOLERANCES["float16"])
    assert len(set(scores)) > 0.98 * len(PAIRS)


@pytest.mark.parametrize(
    ("dtype", "change"),
    [
        ("float32", None),
        ("bfloat16", None),
        ("float16", without_triton),
        ("float16", without_a_family),
    ],
)
def test_the_other_ways_are_right_and_never_wait(model, exact, dtype, change, monkeypatch):
    if change:
        change(monkeypatch)
    reranker = raytok.Reranker(model, dtype=dtype, **OPTIONS)
    assert reranker.scorer.path == ("stock" if change is without_a_family else "packed"), reranker
    close(submit_without_waiting(reranker), exact, TOLERANCES[dtype])


def test_concurrent_calls_get_their_own_scores(reranker, exact):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(reranker.predict, [PAIRS[start::8] for start in range(8)]))
    for start, scores in enumerate(results):
        close(scores, exact[start::8], TOLERANCES["float16"])


def test_out_of_memory_halves_the_budget(model, exact):
    reranker = raytok.Reranker(model, token_budget=10**6, **OPTIONS)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        close(reranker.predict(PAIRS * 4), np.tile(exact, 4), TOLERANCES["float16"])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert reranker.scorer.token_budget < 10**6
