# The steps that treat each token alone. A token's values are read once, stay in the first cache
# as float32, and are written once, in the type that the next product reads.
from libc.math cimport sqrtf

from raytok._kernels.curves cimport GELU, IDENTITY, Activation, activate
from raytok._kernels.floats cimport WIDTH, divide_up, floats, splat, sum_of_lanes
from raytok._kernels.quantize cimport quantize
from raytok._kernels.view cimport BFLOAT16, FLOAT32, UINT8, View, load, store, view_at


cdef enum:
    TOKENS_IN_ITEM = 16


cdef struct Product:  # stands for values * scales[token] + bias
    View values
    const float* scales  # or NULL
    const float* bias  # or NULL


cdef struct Finishing:
    Product product
    Activation activation
    bint gated
    View out
    float* scales  # these two are for an output of UINT8
    const float* factors


cdef struct Normalizing:
    Product product
    View out  # without data, nothing is written
    View residual
    bint adds_residual
    const float* gain  # of the residual, or NULL
    float epsilon
    bint centered
    bint keeps_sum


cdef struct Rotating:
    View heads
    View turns
    const float* gain  # of each head's RMSNorm; NULL for no norm
    float epsilon


cdef inline floats product_load(
    const Product* product, Py_ssize_t token, Py_ssize_t start, Py_ssize_t count, int type
) noexcept nogil:
    """A vector of at most `count` values, from `start` on."""
    cdef floats a = load(view_at(&product.values, token, 0) + start * type, type, 0, count)
    cdef floats scale = splat(1 if product.scales == NULL else product.scales[token])
    if product.bias == NULL:
        return a * scale
    return a * scale + load(product.bias + start, FLOAT32, 0, count)


cdef inline void view_write(View view, Py_ssize_t token, const floats* values) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(divide_up(view.size, WIDTH)):
        store(view_at(&view, token, 0), view.type, i, view.size, values[i])


cdef inline floats finish_vector(
    const Finishing* job, Py_ssize_t token, Py_ssize_t start, Py_ssize_t count,
    Activation activation, bint gated, int type,
) noexcept nogil:
    cdef floats a = product_load(&job.product, token, start, count, type)
    a = activate(a, activation, type == BFLOAT16)
    if gated:
        a = a * product_load(&job.product, token, job.out.size + start, count, type)
    return a


cdef inline void finish_token(
    const Finishing* job, Py_ssize_t token, floats* values, Activation activation, bint gated,
    int type,
) noexcept nogil:
    cdef Py_ssize_t whole = job.out.size // WIDTH, rest = job.out.size % WIDTH, i
    for i in range(whole):
        values[i] = finish_vector(job, token, i * WIDTH, WIDTH, activation, gated, type)
    if rest:
        values[whole] = finish_vector(job, token, whole * WIDTH, rest, activation, gated, type)


cdef inline void finish_item(const void* shared, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Finishing job = (<const Finishing*>shared)[0]
    cdef floats* values = <floats*>scratch
    cdef Py_ssize_t first = item * TOKENS_IN_ITEM, token
    cdef int type = job.product.values.type
    cdef char* out
    for token in range(first, min(first + TOKENS_IN_ITEM, job.out.tokens)):
        # With constant arguments, int8's commonest cases get loops of their own.
        if type == BFLOAT16 and not job.gated and job.activation == IDENTITY:
            finish_token(&job, token, values, IDENTITY, False, BFLOAT16)
        elif type == BFLOAT16 and not job.gated and job.activation == GELU:
            finish_token(&job, token, values, GELU, False, BFLOAT16)
        else:
            finish_token(&job, token, values, job.activation, job.gated, type)
        if job.out.type == UINT8:
            out = view_at(&job.out, token, 0)
            job.scales[token] = quantize(values, job.factors, job.out.size, out)
        else:
            view_write(job.out, token, values)


cdef inline void standardize(
    floats* values, Py_ssize_t size, float mean, float epsilon
) noexcept nogil:
    cdef Py_ssize_t vectors = divide_up(size, WIDTH), i
    cdef floats squares = splat(0)
    for i in range(size, vectors * WIDTH):  # spare lanes end as zeros
        (<float*>values)[i] = mean
    for i in range(vectors):
        squares = squares + (values[i] - splat(mean)) * (values[i] - splat(mean))
    cdef floats factor = splat(1 / sqrtf(sum_of_lanes(squares) / size + epsilon))
    for i in range(vectors):
        values[i] = (values[i] - splat(mean)) * factor


cdef inline void normalize_item(const void* shared, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Normalizing job = (<const Normalizing*>shared)[0]
    cdef floats* values = <floats*>scratch
    cdef Py_ssize_t size = job.residual.size, first = item * TOKENS_IN_ITEM, token, i
    cdef int type = job.product.values.type
    cdef floats a, residual, total
    for token in range(first, min(first + TOKENS_IN_ITEM, job.residual.tokens)):
        total = splat(0)
        for i in range(divide_up(size, WIDTH)):
            a = product_load(&job.product, token, i * WIDTH, size - i * WIDTH, type)
            if job.adds_residual:
                residual = load(view_at(&job.residual, token, 0), FLOAT32, i, size)
                if job.gain != NULL:
                    residual = residual * load(job.gain, FLOAT32, i, size)
                a = a + residual
            values[i] = a
            total = total + a
        if job.keeps_sum:
            view_write(job.residual, token, values)
        standardize(values, size, sum_of_lanes(total) / size if job.centered else 0, job.epsilon)
        if not job.keeps_sum:
            view_write(job.residual, token, values)
        if job.out.data != NULL:
            view_write(job.out, token, values)


cdef inline void rotate_head(const Rotating* job, char* head, const float* turns) noexcept nogil:
    cdef int type = job.heads.type
    cdef Py_ssize_t size = job.heads.size, half = size // 2, i
    cdef floats first, second, cos, sin, squares = splat(0), factor = splat(1)
    if job.gain != NULL:
        for i in range(divide_up(size, WIDTH)):
            first = load(head, type, i, size)
            squares = squares + first * first
        factor = splat(1 / sqrtf(sum_of_lanes(squares) / size + job.epsilon))
    for i in range(divide_up(half, WIDTH)):
        first, second = load(head, type, i, half), load(head + half * type, type, i, half)
        if job.gain != NULL:
            first = first * factor * load(job.gain, FLOAT32, i, half)
            second = second * factor * load(job.gain + half, FLOAT32, i, half)
        cos, sin = load(turns, FLOAT32, i, half), load(turns + half, FLOAT32, i, half)
        store(head, type, i, half, first * cos - second * sin)
        store(head + half * type, type, i, half, second * cos + first * sin)


cdef inline void rotate_item(const void* shared, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Rotating job = (<const Rotating*>shared)[0]
    cdef Py_ssize_t first = item * TOKENS_IN_ITEM, token, head
    cdef const float* turns
    for token in range(first, min(first + TOKENS_IN_ITEM, job.heads.tokens)):
        turns = <const float*>view_at(&job.turns, token, 0)
        for head in range(job.heads.heads):
            rotate_head(&job, view_at(&job.heads, token, head), turns)
