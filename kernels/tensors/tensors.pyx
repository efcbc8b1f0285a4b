"""What lies between a model's matrix products, on torch's CPU tensors.

Each function checks its shapes, and then works without the GIL on up to `threads` threads.
A product is (values, scales, bias), and stands for `values * scales[:, None] + bias`; the last two
may be None. In the AVX-512 build, bfloat16 needs a CPU with the BF16 extension.
"""
from libc.math cimport M_LOG2E
from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memset

from raytok._kernels.attention cimport Attending, attend_item, attention_scratch_bytes
from raytok._kernels.curves cimport GELU, GELU_TANH, IDENTITY, RELU, SILU
from raytok._kernels.floats cimport WIDTH, divide_up, floats
from raytok._kernels.quantize cimport ZERO_BYTE
from raytok._kernels.team cimport Task, team_run
from raytok._kernels.tokenwise cimport (
    TOKENS_IN_ITEM, Finishing, Normalizing, Product, Rotating, finish_item,
    normalize_item, rotate_item,
)
from raytok._kernels.view cimport (
    BFLOAT16, FLOAT32, UINT8, View, matrix_of, numbers_of, view_at, view_of,
)


cdef enum:
    FLOATS = FLOAT32 | BFLOAT16
    ITEMS_FOR_THREAD = 4  # at least, so that the threads end together
    MOST_KEYS = 1 << 24  # in a row: their places must be exact in float32

ZERO_POINT = ZERO_BYTE
cdef dict ACTIVATIONS = {
    None: IDENTITY, "gelu": GELU, "gelu_tanh": GELU_TANH, "relu": RELU, "silu": SILU
}


cdef Product product_of(product, Py_ssize_t tokens, Py_ssize_t size) except *:
    values, scales, bias = product
    return Product(
        matrix_of(values, FLOATS, tokens, size), numbers_of(scales, tokens), numbers_of(bias, size)
    )


cdef int run_on_tokens(Task task, const void* job, const View* view, int threads) except -1:
    cdef size_t scratch_bytes = divide_up(view.size, WIDTH) * sizeof(floats)
    return team_run(task, job, divide_up(view.tokens, TOKENS_IN_ITEM), scratch_bytes, threads)


cdef int run_finishing(Finishing* job, product, activation, bint gated, int threads) except -1:
    job.activation, job.gated = ACTIVATIONS[activation], gated
    job.product = product_of(product, job.out.tokens, job.out.size * (2 if gated else 1))
    return run_on_tokens(finish_item, job, &job.out, threads)


def finish(product, activation, bint gated, out, int threads):
    """Activate the product. `out` is half as wide if it is `gated`; else it may be its values."""
    cdef Finishing job
    job.out, job.scales, job.factors = view_of(out, FLOATS), NULL, NULL
    run_finishing(&job, product, activation, gated, threads)


def quantize(product, activation, bint gated, factors not None, out, scales not None, int threads):
    """As `finish`; but each feature is multiplied by its factor, and each token becomes bytes."""
    cdef Finishing job
    job.out = view_of(out, UINT8)
    job.scales, job.factors = numbers_of(scales, job.out.tokens), numbers_of(factors, job.out.size)
    run_finishing(&job, product, activation, gated, threads)


def normalize(
    product, residual, out, *, bint adds_residual, gain, float epsilon,
    bint centered, bint keeps_sum, int threads,
):
    """Normalize the product, after adding `residual * gain` if it `adds_residual`.

    The result goes to `out`, if there is one. `residual` gets the sum if it `keeps_sum`,
    and otherwise the result.
    """
    cdef Normalizing job
    memset(&job, 0, sizeof(job))
    job.residual = view_of(residual, FLOAT32)
    job.product = product_of(product, job.residual.tokens, job.residual.size)
    if out is not None:
        job.out = matrix_of(out, FLOATS, job.residual.tokens, job.residual.size)
    job.adds_residual, job.gain = adds_residual, numbers_of(gain, job.residual.size)
    job.epsilon, job.centered, job.keeps_sum = epsilon, centered, keeps_sum
    run_on_tokens(normalize_item, &job, &job.residual, threads)


def rotate(heads, turns, gain, float epsilon, int threads):
    """Rotary positions in place, after each head's RMSNorm if there is a `gain`."""
    cdef Rotating job
    job.heads = view_of(heads, FLOATS)
    if job.heads.size % 2:
        raise ValueError(f"a head of {job.heads.size} features has no two halves")
    job.turns = matrix_of(turns, FLOAT32, job.heads.tokens, job.heads.size)
    job.gain, job.epsilon = numbers_of(gain, job.heads.size), epsilon
    run_on_tokens(rotate_item, &job, &job.heads, threads)


cdef Py_ssize_t check_rows(const Attending* job, Py_ssize_t rows) except -1:
    """Return the most keys in a row."""
    cdef const int32_t* queries = job.query_bounds
    cdef const int32_t* keys = job.key_bounds
    cdef Py_ssize_t longest = 0, row, length
    if queries[0] or keys[0] or queries[rows] > job.query.tokens or keys[rows] > job.key.tokens:
        raise ValueError("the rows do not start at 0, or end after the last token")
    for row in range(rows):
        length = <Py_ssize_t>keys[row + 1] - keys[row]
        if not 0 <= <Py_ssize_t>queries[row + 1] - queries[row] <= length <= MOST_KEYS:
            raise ValueError(f"row {row} has bad bounds, or more queries than keys")
        longest = max(longest, length)
    return longest


def attend(
    query, key, value, out, const int32_t[::1] query_bounds not None,
    const int32_t[::1] key_bounds not None, float scale, bint causal, reach, int threads,
):
    """As `Backend.attend`. All four tensors have one type. Filler gets zeros."""
    cdef Attending job
    job.query = view_of(query, FLOATS)
    job.key, job.value = view_of(key, job.query.type), view_of(value, job.query.type)
    job.out = view_of(out, job.query.type)
    if key.shape != value.shape or query.shape != out.shape:
        raise ValueError("the keys and values, or the queries and output, differ in shape")
    if job.query.size != job.key.size or job.query.heads % job.key.heads:
        raise ValueError(f"queries of {query.shape} do not fit keys of {key.shape}")
    cdef Py_ssize_t rows = len(key_bounds) - 1, token, head
    if rows < 1 or len(query_bounds) != rows + 1:
        raise ValueError("the queries and the keys need the same number of rows, at least one")
    job.before = INT32_MAX if reach is None else min(reach, INT32_MAX)
    if not scale > 0 or job.before < 0:
        raise ValueError(f"attention cannot have the scale {scale} and the reach {reach}")
    job.after, job.scale = 0 if causal else job.before, scale * M_LOG2E
    job.query_bounds, job.key_bounds = &query_bounds[0], &key_bounds[0]
    job.longest = check_rows(&job, rows)
    job.parts = divide_up(ITEMS_FOR_THREAD * threads, rows * job.key.heads) if threads > 1 else 1
    for token in range(query_bounds[rows], job.out.tokens):
        for head in range(job.out.heads):
            memset(view_at(&job.out, token, head), 0, job.out.size * job.out.type)
    cdef Py_ssize_t items = rows * job.key.heads * job.parts
    team_run(attend_item, &job, items, attention_scratch_bytes(&job), threads)
