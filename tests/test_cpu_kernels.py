"""The CPU's kernels give what base.py's torch steps give, on seeded random shapes.

Every build that this CPU runs is tested, also under the sanitizers.
"""

import importlib
import itertools
import random

import numpy as np
import pytest
import torch

from raytok._kernels import SIMD_LEVELS
from raytok.inference.backends.base import ACTIVATIONS, Attention, Backend, Bounds
from raytok.inference.backends.cpu import features, products
from raytok.inference.backends.cpu.fused import CpuBackend
from raytok.inference.backends.cpu.int8 import Int8Backend
from raytok.inference.layers import Linear, Norm

TORCH = Backend(torch.device("cpu"), "float32")
SIZES = (1, 2, 3, 7, 16, 26, 32, 33, 64, 80, 129)
# Of the largest error, over the largest value.
TOLERANCES = {"float32": 4e-6, "bfloat16": 2e-2, "int8": 5e-2}

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN"
)


@pytest.fixture(autouse=True)
def seeded():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=SIMD_LEVELS)
def level(request):
    return request.param


def backend_for(dtype, level):
    if dtype == "bfloat16" and not features.has("avx512_bf16"):
        pytest.skip("this CPU has no bfloat16")
    if dtype == "int8" and not products.int8_is_exact():
        pytest.skip("this CPU has no VNNI")
    if dtype == "int8":
        has_pairs = level == "avx512" and features.has("avx512_bf16")
        return Int8Backend(level, torch.bfloat16 if has_pairs else torch.float32)
    return CpuBackend(dtype, level)


def check(got, expected, dtype, case=None):
    assert got.shape == expected.shape, case
    error = (got.float() - expected).abs().max()
    assert error <= TOLERANCES[dtype] * expected.abs().max().clamp(min=1), case


def bounds(lengths):
    host = np.cumsum([0, *lengths], dtype=np.int32)
    return Bounds.of(host, torch.from_numpy(host))


def heads_of(tokens, heads, size, kind):
    """Perhaps with gaps between heads and tokens, which hold NaN. It ends where its memory does."""
    gap, spare = random.choice([(0, 0), (3, 0), (1, 2)])
    wide = torch.full((tokens, heads + spare, size + gap), torch.nan, dtype=kind)
    return wide[:, spare:, gap:].normal_()


def random_layer(outputs, inputs):
    bias = torch.randn(outputs) if random.random() < 0.7 else None
    return Linear(torch.randn(outputs, inputs) * inputs**-0.5, bias)


def values_of(operand, size, backend):
    """What the next product reads."""
    return backend.linear(Linear(torch.eye(size), None))(operand)


def compare_attention(backend, counts, lengths, shape, attention, filler=0):
    (key_heads, group, size), kind = shape, getattr(torch, backend.dtype)
    query = heads_of(sum(counts) + filler, key_heads * group, size, kind).mul_(3)
    key, value = (heads_of(sum(lengths) + filler, key_heads, size, kind) for _ in range(2))
    rows = bounds(counts), bounds(lengths), attention
    expected = TORCH.attend(query.float(), key.float(), value.float(), *rows)
    got = backend.attend(query, key, value, *rows)
    check(got, expected, backend.dtype, (counts, lengths, shape, attention))


def compare_random_attention(backend):
    lengths = random.choices([1, 2, 5, 16, 17, 48, 49, 127, 129, 300], k=random.randint(1, 4))
    counts = random.choice([lengths, [random.randint(1, length) for length in lengths]])
    shape = random.randint(1, 3), random.choice([1, 1, 2, 3, 7]), random.choice(SIZES)
    reach = random.choice([None, None, 0, 1, 9, 64, 200])
    attention = Attention(shape[2] ** -0.5, random.random() < 0.5, reach)
    compare_attention(backend, counts, lengths, shape, attention, random.choice([0, 5]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention(dtype, level):
    backend = backend_for(dtype, level)
    for _ in range(40):
        compare_random_attention(backend)
    compare_attention(backend, [1, 2], [1, 2], (2, 1, 32), Attention(0.2))
    compare_attention(backend, [1, 1], [70, 3], (1, 12, 384), Attention(0.05))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "attention", [Attention(0.3), Attention(0.3, True), Attention(0.3, False, 64)]
)
def test_attention_to_8192_keys(dtype, level, attention):
    compare_attention(backend_for(dtype, level), [100, 1], [8192, 2], (1, 2, 8), attention)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_of_8192_queries(dtype):
    backend = backend_for(dtype, SIMD_LEVELS[-1])
    compare_attention(backend, [8192], [8192], (1, 1, 8), Attention(0.3))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_takes_scores_of_any_size(dtype, level):
    """Each query picks the last key, whose score lies far above the others', and far below 0."""
    backend, rows = backend_for(dtype, level), bounds([300])
    query, value = torch.full((300, 1, 4), 1e3), torch.randn(300, 1, 4)
    key = torch.full((300, 1, 4), -1e3).index_fill_(0, torch.tensor(299), -900)
    tensors = (x.to(getattr(torch, backend.dtype)) for x in (query, key, value))
    check(backend.attend(*tensors, rows, rows, Attention(1.0)), value[-1].expand_as(value), dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_linear_layers(dtype, level):
    backend = backend_for(dtype, level)
    cases = [(None, False), *itertools.product(ACTIVATIONS, [False, True])]
    for (activation, gated), tokens in zip(cases * 2, itertools.cycle([1, 2, 16, 37])):
        inputs, size = random.choices(SIZES, k=2)
        layer, states = random_layer(size * (1 + gated), inputs), 3 * torch.randn(tokens, inputs)
        got = backend.linear(layer, activation, gated)(states)
        expected = TORCH.linear(layer, activation, gated)(states)
        case = activation, gated, inputs, size
        check(values_of(got, size, backend), expected, dtype, case)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("kind", "most"), [(torch.float32, 1e-6), (torch.bfloat16, 5e-3)])
def test_activations_over_their_whole_range(activation, kind, most, level):
    backend_for(str(kind).removeprefix("torch."), level)
    kernels = importlib.import_module(f"raytok._kernels.tensors_{level}")
    far = torch.tensor([-1e30, -1e4, -100, 100, 1e4, 1e30, torch.nan])
    values = torch.cat([torch.linspace(-12, 12, 4001), far])[None].to(kind)
    out = torch.empty_like(values)
    kernels.finish((values, None, None), activation, False, out, 1)
    expected = ACTIVATIONS[activation](values.double())
    finite = values > -1e29  # there, a sigmoid's floor shows
    torch.testing.assert_close(out[finite].double(), expected[finite], rtol=most, atol=most)
    assert out[0, -1].isnan()


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_norms(dtype, level):
    backend = backend_for(dtype, level)
    for centered, keeps_sum, has_gain in list(itertools.product([False, True], repeat=3)) * 2:
        tokens, inputs = random.choice([1, 2, 16, 37]), random.choice(SIZES)
        size = random.choice(SIZES[3:])
        norm = Norm(torch.ones(size), None, random.choice([1e-12, 0.1]), centered)
        layer, gain = random_layer(size, inputs), torch.randn(size) if has_gain else None
        operand, states = torch.randn(tokens, inputs), torch.randn(tokens, size) + 2
        streams = [
            (
                each.normalize(states, norm, keeps_sum),
                each.add_norm(layer, gain, norm, keeps_sum)(operand, states.clone()),
            )
            for each in (backend, TORCH)
        ]
        for got, expected in zip(*streams, strict=True):
            assert got.residual.dtype == torch.float32
            check(got.residual, expected.residual, dtype, (size, norm.centered))
            check(values_of(got.normed, size, backend), expected.normed, dtype, size)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rotation(dtype, level):
    backend = backend_for(dtype, level)
    for half, has_norm in itertools.product(SIZES, [False, True]):
        tokens, size = random.choice([1, 2, 37]), 2 * half
        heads = heads_of(tokens, random.randint(1, 3), size, getattr(torch, backend.dtype))
        norm = Norm(torch.randn(size), None, 1e-2, False) if has_norm else None
        turns = torch.randn(tokens, size)
        expected = TORCH.rotate(heads.float(), turns, norm)
        check(backend.rotate(heads, turns, norm), expected, dtype, size)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_8192_tokens_through_a_feed_forward(dtype):
    backend, states = backend_for(dtype, SIMD_LEVELS[-1]), torch.randn(8192, 24)
    widen, narrow = random_layer(140, 24), random_layer(24, 70)
    norm = Norm(torch.ones(24), None, 1e-5, True)
    got, expected = (
        each.add_norm(narrow, None, norm)(each.linear(widen, "gelu", True)(states), states.clone())
        for each in (backend, TORCH)
    )
    check(got.residual, expected.residual, dtype)


def test_int8_keeps_small_values_beside_an_outlier(level):
    """Without mixing, all values but the outlier would round to 0 or 1 steps."""
    backend, states = backend_for("int8", level), torch.randn(16, 128)
    states[:, 5] = 200
    assert (values_of(states, 128, backend) - states).std() < 0.25  # a plain scale gives 0.45


def test_int8_keeps_zeros_and_nan(level):
    backend, states = backend_for("int8", level), torch.zeros(2, 70)
    states[1, 3] = torch.nan
    got = values_of(states, 70, backend)
    assert (got[0] == 0).all()
    assert got[1].isnan().all()


def test_threads_change_no_result():
    backend, rows = backend_for("float32", SIMD_LEVELS[-1]), bounds([300])
    states, norm = torch.randn(300, 32), Norm(torch.ones(32), None, 1e-5, True)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        heads = backend.normalize(states, norm).normed.unflatten(1, (2, 16))
        heads = backend.rotate(heads, states[:, :16], None)
        results.append(backend.attend(heads, heads, heads, rows, rows, Attention(0.2, True)))
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keys": bounds([9])}, "end after the last token"),
        ({"keys": bounds([7])}, "more queries than keys"),
        ({"keys": bounds([4, 4])}, "same number of rows"),
        ({"value": torch.zeros(7, 2, 4)}, "differ in shape"),
        ({"query": torch.zeros(8, 3, 4)}, "do not fit"),
        ({"key": torch.zeros(8, 2, 4).double()}, "takes no torch.float64"),
        ({"key": torch.zeros(8, 2, 8)[:, :, ::2]}, "no contiguous vectors"),
        ({"attention": Attention(0.0)}, "cannot have the scale"),
    ],
)
def test_attention_refuses_what_it_would_misread(changes, message):
    heads, rows = torch.zeros(8, 2, 4), bounds([8])
    good = {"query": heads, "key": heads, "value": heads, "queries": rows, "keys": rows}
    with pytest.raises(ValueError, match=message):
        backend_for("float32", "portable").attend(**good | {"attention": Attention(1.0)} | changes)


def test_the_other_kernels_refuse_what_they_would_misread():
    backend, norm = backend_for("float32", "portable"), Norm(torch.ones(4), None, 1e-5, True)
    with pytest.raises(ValueError, match=r"the shape \(2, 4\), not \(3, 4\)"):
        backend.add_norm(random_layer(4, 4), None, norm)(torch.zeros(2, 4), torch.zeros(3, 4))
    with pytest.raises(ValueError, match="is not 4 float32"):
        backend.add_norm(random_layer(4, 4), torch.ones(3), norm)(*torch.zeros(2, 2, 4))
    with pytest.raises(ValueError, match="no two halves"):
        backend.rotate(torch.zeros(2, 1, 3), torch.zeros(2, 3), None)
