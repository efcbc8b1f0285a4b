"""Whole models on a CPU: each precision, the choice of a back end, and the refusals."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from reference import MMARCO, MS_MARCO
from scores import PAIRS, close
from tiny_models import as_pairs, make_pairs, save_tiny_model

import raytok
from raytok.inference import model, runner
from raytok.inference.backends import cpu, open_backend
from raytok.inference.backends.base import Backend
from raytok.inference.backends.cpu import features, products
from raytok.inference.backends.cpu.fused import CpuBackend
from raytok.inference.backends.cpu.int8 import Int8Backend

MANY = as_pairs(make_pairs(4, 6)) + PAIRS
HAS_ONEDNN = torch.backends.mkldnn.is_available()
HAS_INT8 = HAS_ONEDNN and features.has("avx2") and products.int8_is_exact()
needs_int8 = pytest.mark.skipif(not HAS_INT8, reason="this CPU has no VNNI")
LOW_PRECISIONS = ["bfloat16", pytest.param("int8", marks=needs_int8)]
pytestmark = pytest.mark.filterwarnings("ignore:this CPU has no bfloat16")


def load(name, dtype, **options):
    return raytok.Reranker(name, device="cpu", dtype=dtype, activation="none", **options)


def pretend(monkeypatch, simd, *extensions):
    monkeypatch.setattr(features, "SIMD", simd)
    monkeypatch.setattr(features, "has", lambda name: name in extensions)


@pytest.fixture(scope="module")
def stock_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("stock"), "electra", "ms-marco")


@pytest.mark.parametrize("dtype", LOW_PRECISIONS)
@pytest.mark.parametrize(
    "name",
    [
        MS_MARCO,
        pytest.param(MMARCO, marks=pytest.mark.slow),
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.slow),
    ],
)
def test_real_models_stay_near_float32(name, dtype):
    exact, reranker = (load(name, each, max_length=160) for each in ("float32", dtype))
    assert (reranker.scorer.path, reranker.scorer.dtype) == ("packed", dtype)
    errors = np.abs(reranker.predict(PAIRS) - exact.predict(PAIRS))
    assert 0 < errors.mean() < (0.3 if "Smol" in name else 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", LOW_PRECISIONS)
def test_embeddings_stay_near_float32(dtype):
    texts = [document for _, document in PAIRS]
    exact, vectors = (
        raytok.Embedder(device="cpu", dtype=each).encode(texts) for each in ("float32", dtype)
    )
    errors = np.linalg.norm(vectors - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert 0 < errors.max() < 0.05


@pytest.mark.parametrize("dtype", LOW_PRECISIONS)
def test_a_score_does_not_depend_on_its_batch(dtype, tiny_model):
    reranker = load(tiny_model, dtype)
    alone = [reranker.predict([pair])[0] for pair in MANY]
    close(reranker.predict(MANY), alone, 1e-2)
    assert np.std(alone) > 0.1


@pytest.mark.skipif(not HAS_ONEDNN, reason="this torch has no oneDNN")
def test_onednn_meets_few_shapes(tiny_model, tiny_reranker, monkeypatch):
    def linear(rows, *rest):
        lengths.add(len(rows))
        return real(rows, *rest)

    real, lengths = torch.ops.mkldnn._linear_pointwise.default, set()
    monkeypatch.setattr(torch.ops.mkldnn._linear_pointwise, "default", linear)
    monkeypatch.setattr(runner, "open_backend", lambda *_: CpuBackend("float32", "portable"))
    reranker = raytok.Reranker(tiny_model, token_budget=1)
    close(reranker.predict(MANY), tiny_reranker.predict(MANY))
    assert {length % 16 for length in lengths} == {0}


def test_the_usual_counts_are_few_and_waste_little():
    counts = {tokens: products.usual_count(tokens) for tokens in range(1, 16_385)}
    assert len(set(counts.values())) == 168
    assert all(0 <= usual - tokens < max(32, tokens / 32) for tokens, usual in counts.items())
    assert all(counts[usual] == usual for usual in counts.values())


@pytest.mark.skipif(not features.has("avx2") or not HAS_ONEDNN, reason="it needs the x86 builds")
@pytest.mark.parametrize(
    ("simd", "extensions", "dtype", "kind"),
    [
        ("avx512", ["fma3", "avx512_dq", "avx512_bf16"], "bfloat16", CpuBackend),
        ("avx512", ["fma3", "avx512_dq", "avx512_bf16"], "float16", Backend),
        ("avx2", ["fma3", "avx512_bf16"], "bfloat16", Backend),
        ("avx2", ["fma3"], "auto", CpuBackend),
        ("avx2", [], "float32", Backend),
        ("portable", ["fma3"], "float32", Backend),
    ],
)
def test_torch_is_used_where_ours_is_not_faster(simd, extensions, dtype, kind, monkeypatch):
    pretend(monkeypatch, simd, *extensions)
    assert type(open_backend("cpu", dtype)) is kind


def test_plain_torch_gives_the_same_scores(tiny_model, tiny_reranker, monkeypatch):
    pretend(monkeypatch, "portable")
    close(raytok.Reranker(tiny_model, device="cpu").predict(MANY), tiny_reranker.predict(MANY))


def test_a_cpu_that_lacks_a_precision_says_so(monkeypatch):
    pretend(monkeypatch, "avx2", "fma3")
    with pytest.warns(cpu.SlowPrecisionWarning, match="float32 is faster"):
        open_backend("cpu", "bfloat16")
    with pytest.raises(raytok.InputError, match="int8 needs an x86 CPU with VNNI"):
        open_backend("cpu", "int8")


@needs_int8
def test_int8_is_refused_if_onednn_may_not_use_vnni():
    code = "from raytok.inference.backends import open_backend; open_backend('cpu', 'int8')"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"InputError: dtype int8 needs an x86 CPU with VNNI" in done.stderr


@needs_int8
def test_int8_works_without_bfloat16(tiny_model, monkeypatch):
    expected = load(tiny_model, "float32").predict(MANY)
    pretend(monkeypatch, "avx2", "fma3", "avx_vnni")
    close(load(tiny_model, "int8").predict(MANY), expected, 0.2)


def test_int8_is_refused_on_a_gpu(tiny_model, monkeypatch):
    monkeypatch.setattr(runner, "open_backend", lambda *_: Backend(torch.device("cuda:0"), "int8"))
    with pytest.raises(raytok.InputError, match="int8 needs device cpu; on cuda:0"):
        raytok.Reranker(tiny_model, dtype="int8")


@needs_int8
def test_int8_is_refused_for_the_stock_pass(stock_model):
    with pytest.raises(raytok.ModelError, match="in int8: there is no packed pass for Electra"):
        load(stock_model, "int8")


@needs_int8
def test_int8_is_refused_if_it_spoils_a_model(tiny_model, monkeypatch):
    real = Int8Backend.attend
    monkeypatch.setattr(Int8Backend, "attend", lambda *arguments: -real(*arguments))
    with pytest.raises(raytok.ModelError, match=r"in int8: the packed pass is off by .* float32"):
        load(tiny_model, "int8")


def test_bfloat16_is_refused_if_it_spoils_a_model(tiny_model, stock_model, monkeypatch):
    assert load(stock_model, "bfloat16").scorer.path == "stock"
    monkeypatch.setitem(model.TOLERANCES, "bfloat16", 1e-6)
    with pytest.raises(raytok.ModelError, match="in bfloat16: the stock pass is off by"):
        load(stock_model, "bfloat16")
    with pytest.warns(model.PackedPassWarning), pytest.raises(raytok.ModelError, match="bfloat16"):
        load(tiny_model, "bfloat16")
