"""The CUDA path. These need neither Ray nor a network, if RAYTOK_TOKENIZER names an XLM-R file."""

import os

import numpy as np
import pytest
import torch
from reference import MMARCO
from tiny_models import as_pairs, make_pairs

import raytok
from benchmarks.shapes import save_random_model

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
PAIRS = as_pairs(make_pairs(20, 30, longest=400))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = os.environ.get("RAYTOK_TOKENIZER", MMARCO)
    return save_random_model("small", tokenizer, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def exact(model):
    return raytok.Reranker(model, device="cuda", dtype="float32", activation="none").predict(PAIRS)


def test_fp32_equals_the_cpu(model, exact):
    on_cpu = raytok.Reranker(model, device="cpu", activation="none").predict(PAIRS[:40])
    np.testing.assert_allclose(exact[:40], on_cpu, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("auto", 2e-2), ("bfloat16", 1e-1)])
def test_half_precision_packed_against_stock_and_fp32(model, exact, dtype, tolerance):
    reranker = raytok.Reranker(model, dtype=dtype, activation="none")
    assert reranker.scorer.path == "packed", reranker
    packed = reranker.predict(PAIRS)
    reranker.scorer.path = "stock"
    np.testing.assert_allclose(packed, reranker.predict(PAIRS), atol=tolerance)
    np.testing.assert_allclose(packed, exact, atol=tolerance)
    assert len(set(packed)) > 0.98 * len(PAIRS)


def test_out_of_memory_halves_the_budget(model, exact):
    reranker = raytok.Reranker(model, token_budget=10**6, activation="none")
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_allclose(reranker.predict(PAIRS), exact, atol=2e-2)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert reranker.scorer.token_budget < 10**6
