"""As much of the CUDA path as runs without a GPU. These are simulations; test_gpu.py is not.

On meta tensors, which have shapes but no values, the real back end shows a wrong shape, dtype or
device, and any wait for the device. On the CPU it shows wrong arithmetic. Neither shows a race, the
real kernels' rounding, a lack of memory, or speed.
"""

import contextlib
import importlib.util
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import steps
import torch
from modern_models import save_decoder, save_modernbert
from scores import PAIRS, close
from tiny_models import save_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import raytok
from raytok.cli.doctor import diagnose
from raytok.inference import runner
from raytok.inference.backends import cuda
from raytok.inference.backends.base import Attention, Bounds
from raytok.inference.batch import Batch
from raytok.inference.families import family_of
from raytok.inference.model import Loader
from raytok.inference.network import load_network
from raytok.options import TokenOptions
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.token_rows import TokenRows

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")


def on_host(kind, device, dtype, has_flash=True):
    class OnHost(kind):
        def _pinned(self, shape, dtype):
            return torch.empty(shape, dtype=dtype)

        def _current_device(self):
            return contextlib.nullcontext()

        def download(self, tensor):
            return tensor.numpy

    return OnHost(torch.device(device), dtype, has_flash)


class AsStrictAsCuda(TorchDispatchMode):
    """Meta tensors already refuse to give a value, which on a GPU would be a wait."""

    def __init__(self):
        super().__init__()
        self.flash_calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0]
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim]
        result = func(*args, **kwargs)
        assert len({x.device for x in tensors}) <= 1, f"{name} mixes devices"
        if name in ("to", "_to_copy") and args[0].is_cpu and result.is_meta:
            assert kwargs.get("non_blocking") or any(a is True for a in args), "a blocking copy"
        if name in ("linear", "matmul", "addmm", "mm", "bmm"):
            assert len({x.dtype for x in tensors}) == 1, f"{name} mixes dtypes"
        if name == "_varlen_attn":
            self.check_flash(
                **dict(zip((a.name for a in func._schema.arguments), args, strict=False))
            )
        if name == "scaled_dot_product_attention":
            assert not torch.backends.cuda.cudnn_sdp_enabled()
        return result

    def check_flash(self, query, key, value, cu_seq_q, cu_seq_k, num_splits=None, **_):
        assert query.dtype == key.dtype == value.dtype != torch.float32
        assert cu_seq_q.dtype == cu_seq_k.dtype == torch.int32
        assert query.stride(2) == key.stride(2) == value.stride(2) == num_splits == 1
        assert query.shape[2] in range(8, 257, 8)
        self.flash_calls += 1


@pytest.fixture(scope="module", params=["bert", "modernbert", "llama"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param == "bert":  # heads of 26, as TinyBERT's; and too wide for FlashAttention
        sizes = {"hidden_size": 312, "num_attention_heads": 12, "initializer_range": 0.05}
        return save_tiny_model(folder, "bert", "ms-marco", **sizes)
    if request.param == "modernbert":
        return save_modernbert(folder, classifier_pooling="mean")
    return save_decoder(folder)


@pytest.mark.parametrize(
    ("path", "dtype"), [("packed", "float16"), ("packed", "float32"), ("stock", "bfloat16")]
)
def test_shapes_dtypes_and_devices_fit_and_nothing_waits(path, dtype, model):
    fitter = Fitter(model, None, TokenOptions())
    files, backend = fitter.tokenizer.files, on_host(cuda.CudaBackend, "meta", dtype)
    loader, network = (
        Loader(fitter, files, backend, False),
        load_network(files, backend.network_type, False),
    )
    if path == "packed":
        forward = loader.packed_pass(network, family_of(network))
    else:
        forward = loader.stock_pass(network)
    rows = TokenRows.from_batch(fitter.encode(*zip(*PAIRS, strict=True)))
    with backend.running(), AsStrictAsCuda() as mode:
        logits = forward(Batch.of(rows, fitter, True))
    assert (logits.shape, logits.dtype, logits.is_meta) == ((len(PAIRS), 1), torch.float32, True)
    assert bool(mode.flash_calls) == (dtype == "float16")


def test_the_strict_mode_sees_a_wait_and_a_blocking_copy():
    with AsStrictAsCuda():
        with pytest.raises(AssertionError, match="blocking copy"):
            torch.ones(2).to("meta")
        with pytest.raises(RuntimeError, match="meta"):
            bool(torch.ones(2, device="meta").all())


def test_half_precision_spares_rotary_frequencies(tmp_path):
    files = raytok.Tokenizer.from_pretrained(save_decoder(tmp_path)).files
    network = load_network(files, torch.float16, False)
    assert (network.dtype, network.model.rotary_emb.inv_freq.dtype) == (
        torch.float16,
        torch.float32,
    )


def plain_varlen(query, key, value, asking, asked, most_asking, most_asked, **options):
    """What torch documents of varlen_attn."""
    bounds = [Bounds.of(offsets.numpy(), offsets) for offsets in (asking, asked)]
    assert [each.longest for each in bounds] == [most_asking, most_asked]
    left, right = options["window_size"]
    attention = Attention(options["scale"], right == 0, None if left < 0 else left)
    return steps.PLAIN.attend(query, key, value, *bounds, attention)


@pytest.mark.parametrize("has_flash", [True, False])
@pytest.mark.parametrize("case", steps.ATTENTIONS)
def test_attention_without_triton(case, has_flash, monkeypatch):
    monkeypatch.setattr(cuda, "varlen_attn", plain_varlen)
    backend = on_host(cuda.CudaBackend, "cpu", "float16", has_flash)
    steps.check_attention(backend, *steps.ATTENTIONS[case])


def test_scores_through_the_cuda_back_end(model, monkeypatch):
    expected = raytok.Reranker(model, device="cpu").predict(PAIRS)
    monkeypatch.setattr(
        runner, "open_backend", lambda *_: on_host(cuda.CudaBackend, "cpu", "float32")
    )
    reranker = raytok.Reranker(model)
    assert reranker.scorer.path == "packed"
    close(reranker.predict(PAIRS), expected)


def run_fused_steps():
    from raytok.inference.backends.cuda_fused import FusedBackend

    backend = on_host(FusedBackend, "cpu", "float16")
    steps.check_other_steps(backend, 7, 24)
    for case in steps.ATTENTIONS.values():
        steps.check_attention(backend, *case)


@needs_triton
@pytest.mark.slow
def test_the_triton_kernels_in_its_interpreter():
    code = f"import {__name__} as tests; tests.run_fused_steps()"
    env = {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, check=True, cwd=Path(__file__).parent
    )


@needs_triton
@pytest.mark.slow
def test_the_triton_kernels_compile_for_an_l4_and_fit_it(monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    def compile_only(kernel, *arguments, grid, warmup, **options):
        shared.append(run(kernel, *arguments, grid=grid, warmup=True, **options).metadata.shared)

    l4 = types.SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 89, 32),
    )
    run, shared = JITFunction.run, []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(driver, "_active", l4)
    monkeypatch.setattr(JITFunction, "run", compile_only)
    monkeypatch.setattr(steps, "assert_near", lambda *_: None)  # nothing is computed
    monkeypatch.setitem(steps.ATTENTIONS, "widest", (16, 1, 1024, False, None, [1], [30]))
    run_fused_steps()
    assert len(shared) > 10
    assert max(shared) <= 99 * 1024


def test_which_errors_mean_a_lack_of_memory():
    backend = on_host(cuda.CudaBackend, "cpu", "float16")
    assert backend.lacks_memory(torch.OutOfMemoryError())
    assert backend.lacks_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))
    assert backend.lacks_memory(
        RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")
    )
    assert not backend.lacks_memory(RuntimeError("CUDA error: an illegal memory access"))


def test_a_gpu_that_cannot_be_used_is_an_error_with_its_cause(tiny_model, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", too_old)
    for device in ("auto", "cuda"):
        with pytest.raises(raytok.InputError, match=r"has a GPU, but .* driver .* is too old"):
            raytok.Reranker(tiny_model, device=device)
    assert "is too old" in diagnose(tiny_model)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert raytok.Reranker(tiny_model).scorer.device.type == "cpu"
