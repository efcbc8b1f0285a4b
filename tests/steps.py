"""Compares a GPU back end's steps with the plain ones, on seeded random shapes."""

import numpy as np
import torch

from raytok.inference.backends.base import Attention, Backend, Bounds
from raytok.inference.layers import Linear, Norm

PLAIN = Backend(torch.device("cpu"), "float32")
# Query heads, key heads, head size, causal, reach, and each row's queries and keys.
ATTENTIONS = {
    "whole": (3, 3, 32, False, None, [1, 2, 64, 131], None),
    "odd head size": (2, 2, 26, False, None, [70, 3], None),
    "local": (2, 2, 64, False, 64, [200, 1, 66], None),
    "shared prefix": (4, 2, 128, True, None, [70, 1, 90], [70, 40, 150]),
    "picked token": (12, 1, 384, False, None, [1, 1, 1], [40, 1, 17]),
}


def random(backend, *shape):
    return torch.randn(*shape).to(backend.float_type)


def assert_near(got, expected, backend):
    tolerance = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}[backend.dtype]
    torch.testing.assert_close(got.float().cpu(), expected, atol=tolerance, rtol=tolerance)


def check_attention(backend, heads, key_heads, size, causal, reach, queries, keys):
    torch.manual_seed(0)
    offsets = [np.cumsum([0, *lengths], dtype=np.int32) for lengths in (queries, keys or queries)]
    asking = random(backend, offsets[0][-1], heads + 1, size)
    asked = random(backend, offsets[1][-1], 2 * key_heads, size)

    def run(on):
        query, key_value = (x.to(on.device, on.float_type) for x in (asking, asked))
        bounds = map(Bounds.of, offsets, on.upload(*offsets))
        attention = Attention(size**-0.5, causal, reach)
        return on.attend(query[:, 1:], *key_value.chunk(2, 1), *bounds, attention)

    assert_near(run(backend), run(PLAIN), backend)


def check_other_steps(backend, tokens, width):
    torch.manual_seed(0)
    values, residual = (random(backend, tokens, width) for _ in range(2))
    wide = Linear(random(backend, 2 * width, width).float() / width**0.5, torch.randn(2 * width))
    square, gain = Linear(wide.weight[:width], None), torch.rand(width) + 0.5
    layer_norm, rms_norm = Norm(gain, None, 1e-5, True), Norm(gain, None, 1e-5, False)
    heads, turns = random(backend, tokens, 5, width), torch.randn(tokens, width).cos()

    def run(on):
        x, carried, h = (
            t.to(on.device, on.float_type, copy=True) for t in (values, residual, heads)
        )
        yield from (on.linear(wide, name, gated=True)(x) for name in ("gelu", "silu", "relu"))
        yield from (on.linear(wide, name)(x) for name in ("gelu", "gelu_tanh"))
        yield from on.normalize(x, layer_norm)
        yield from on.add_norm(square, gain, layer_norm)(x, carried.clone())
        yield from on.add_norm(square, None, rms_norm, keeps_sum=True)(x, carried.float())
        yield on.rotate(h[:, :3], turns.to(on.device), None)
        yield on.rotate(h[:, 3:], turns.to(on.device), rms_norm.to(on.device))

    for got, expected in zip(run(backend), run(PLAIN), strict=True):
        assert_near(got, expected, backend)
