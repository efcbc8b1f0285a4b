"""Triton kernels for what lies between a GPU's matrix products. All arithmetic is float32.

A `width` or `size` is the real one; a `span` is the next power of two, which Triton needs.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["count"])
def add_norm(
    update: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    total: tl.tensor,
    normed: tl.tensor,
    count: tl.int32,
    epsilon: tl.float32,
    width: tl.constexpr,
    span: tl.constexpr,
    block: tl.constexpr,
    centered: tl.constexpr,
) -> None:
    """`normed = normalize(update + residual * gain)`, for `block` tokens a program.

    `residual`, `gain` and `total` (the sum itself) may each be None.
    """
    tokens = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)[:, None]
    columns = tl.arange(0, span)[None, :]
    places, real = tokens * width + columns, (tokens < count) & (columns < width)
    values = tl.load(update + places, real, 0.0).to(tl.float32)
    if residual is not None:
        carried = tl.load(residual + places, real, 0.0).to(tl.float32)
        if gain is not None:
            carried *= tl.load(gain + columns, columns < width, 0.0)
        values += carried
    if total is not None:
        tl.store(total + places, values, real)
    if centered:
        values = tl.where(real, values - tl.sum(values, 1)[:, None] / width, 0.0)
    scale = tl.rsqrt(tl.sum(values * values, 1) / width + epsilon)
    tl.store(normed + places, values * scale[:, None], real)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    """A fit within 3e-5 of the exact function, at a third of the cost of erf."""
    square = tl.minimum(x * x, 36.0)
    return x * tl.sigmoid(x * (1.5950158 + square * (0.0740113 - square * 0.000703)))


@triton.jit
def activate(
    values: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
    silu: tl.constexpr,
    gated: tl.constexpr,
) -> None:
    """SiLU or GELU of a token's first `width` values; if `gated`, times the rest."""
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    source, real = values + token * (2 * width if gated else width) + columns, columns < width
    x = tl.load(source, real).to(tl.float32)
    x = x * tl.sigmoid(x) if silu else gelu(x)
    if gated:
        x *= tl.load(source + width, real)
    tl.store(out + token * width + columns, x, real)


@triton.jit
def rotate(
    values: tl.tensor,
    turns: tl.tensor,
    gain: tl.tensor,
    epsilon: tl.float32,
    stride: tl.constexpr,
    heads: tl.constexpr,
    heads_span: tl.constexpr,
    half: tl.constexpr,
    half_span: tl.constexpr,
) -> None:
    """Rotary positions in place, for one token a program; with a `gain`, after RMSNorm."""
    token = tl.program_id(0).to(tl.int64)
    head, column = tl.arange(0, heads_span)[:, None], tl.arange(0, half_span)[None, :]
    in_half = column < half
    first_at, real = values + token * stride + head * 2 * half + column, (head < heads) & in_half
    first = tl.load(first_at, real, 0.0).to(tl.float32)
    second = tl.load(first_at + half, real, 0.0).to(tl.float32)
    if gain is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * half) + epsilon)[:, None]
        first *= scale * tl.load(gain + column, in_half)
        second *= scale * tl.load(gain + half + column, in_half)
    cos = tl.load(turns + token * 2 * half + column, in_half)
    sin = tl.load(turns + token * 2 * half + half + column, in_half)
    tl.store(first_at, first * cos - second * sin, real)
    tl.store(first_at + half, second * cos + first * sin, real)


@triton.jit(do_not_specialize=["blocks"])
def attend(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    out: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    scale: tl.float32,
    blocks: tl.int32,
    query_stride: tl.constexpr,
    key_stride: tl.constexpr,
    value_stride: tl.constexpr,
    heads: tl.constexpr,
    group: tl.constexpr,
    size: tl.constexpr,
    span: tl.constexpr,
    causal: tl.constexpr,
    reach: tl.constexpr,
    query_block: tl.constexpr,
    key_block: tl.constexpr,
) -> None:
    """One program takes a block of one head's queries in one row, and keeps a running softmax
    over the keys. The longest row has `blocks` blocks; a `reach` below 0 is no limit."""
    program = tl.program_id(0)
    block, head, row = program % blocks, program // blocks % heads, program // (blocks * heads)
    query_start, key_start = tl.load(query_offsets + row), tl.load(key_offsets + row)
    queries = tl.load(query_offsets + row + 1) - query_start
    keys = tl.load(key_offsets + row + 1) - key_start
    first = block * query_block
    if first >= queries:
        return
    asking, columns = first + tl.arange(0, query_block), tl.arange(0, span)[None, :]
    real = (asking[:, None] < queries) & (columns < size)
    tokens = (query_start + asking[:, None]).to(tl.int64)
    q = tl.load(query + tokens * query_stride + head * size + columns, real, 0.0)
    key += key_start.to(tl.int64) * key_stride + head // group * size
    value += key_start.to(tl.int64) * value_stride + head // group * size

    shift = keys - queries  # a query's place among the keys is its own plus this
    low, high = 0, keys
    if reach >= 0:
        low = tl.maximum(first + shift - reach, 0)
        high = tl.minimum(first + shift + query_block + reach, keys)
    if causal:
        high = tl.minimum(first + shift + query_block, keys)
    most = tl.full([query_block], -1e30, tl.float32)
    total = tl.zeros([query_block], tl.float32)
    mixed = tl.zeros([query_block, span], tl.float32)
    for start in range(low, high, key_block):
        asked = start + tl.arange(0, key_block)
        present = (asked[:, None] < keys) & (columns < size)
        k = tl.load(key + asked[:, None] * key_stride + columns, present, 0.0)
        seen = asked[None, :] < keys
        distances = (asking + shift)[:, None] - asked[None, :]
        if causal:
            seen &= distances >= 0
        if reach >= 0:
            seen &= tl.abs(distances) <= reach
        scores = tl.where(seen, tl.dot(q, tl.trans(k)), -float("inf"))
        new_most = tl.maximum(most, tl.max(scores, 1) * (scale * LOG2_E))
        weights = tl.exp2(scores * (scale * LOG2_E) - new_most[:, None])
        fading = tl.exp2(most - new_most)
        v = tl.load(value + asked[:, None] * value_stride + columns, present, 0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fading[:, None])
        total, most = total * fading + tl.sum(weights, 1), new_most
    tl.store(out + (tokens * heads + head) * size + columns, mixed / total[:, None], real)
