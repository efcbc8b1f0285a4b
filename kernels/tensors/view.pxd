# A torch tensor as the kernels see it: (tokens, heads, size), or (tokens, size) with one head.
from libc.stdint cimport uintptr_t

from raytok._kernels.floats cimport (
    WIDTH, floats, load_floats, load_halves, store_floats, store_halves,
)


cdef enum:  # a type is known by its size in bytes
    UINT8 = 1
    BFLOAT16 = 2
    FLOAT32 = 4


cdef struct View:
    char* data  # NULL for a tensor that is None
    int type
    Py_ssize_t tokens
    Py_ssize_t heads
    Py_ssize_t size
    Py_ssize_t token_step  # in bytes
    Py_ssize_t head_step


cdef inline View view_of(tensor, int types) except *:
    """`types` are those allowed, joined by |."""
    cdef View view = View(NULL, 0, 0, 0, 0, 0, 0)
    if tensor is None:
        raise ValueError("a tensor is missing")
    name, shape, steps = str(tensor.dtype), tensor.shape, tensor.stride()
    if name == "torch.float32":
        view.type = FLOAT32
    elif name == "torch.bfloat16":
        view.type = BFLOAT16
    elif name == "torch.uint8":
        view.type = UINT8
    cdef Py_ssize_t last = len(shape) - 1
    if not (view.type & types and tensor.is_cpu and 1 <= last <= 2):
        raise ValueError(f"the kernel takes no {name} of {shape} on {tensor.device}")
    view.tokens, view.heads, view.size = shape[0], shape[1] if last == 2 else 1, shape[last]
    if view.size < 1 or view.heads < 1 or (view.size > 1 and steps[last] != 1):
        raise ValueError(f"a tensor of {shape} with the strides {steps} has no contiguous vectors")
    view.token_step, view.head_step = steps[0] * view.type, steps[last - 1] * view.type
    view.data = <char*><uintptr_t>tensor.data_ptr()
    return view


cdef inline View matrix_of(tensor, int types, Py_ssize_t tokens, Py_ssize_t size) except *:
    cdef View view = view_of(tensor, types)
    if view.tokens != tokens or view.heads != 1 or view.size != size:
        raise ValueError(f"a tensor has the shape {tuple(tensor.shape)}, not {(tokens, size)}")
    return view


cdef inline float* numbers_of(tensor, Py_ssize_t count) except? NULL:
    """Of a flat float32 tensor, or NULL for None."""
    if tensor is None:
        return NULL
    is_flat = tensor.shape == (count,) and tensor.is_contiguous()
    if not (is_flat and tensor.is_cpu and str(tensor.dtype) == "torch.float32"):
        raise ValueError(f"a {tensor.dtype} of {tensor.shape} is not {count} float32 in a row")
    return <float*><uintptr_t>tensor.data_ptr()


cdef inline char* view_at(const View* view, Py_ssize_t token, Py_ssize_t head) noexcept nogil:
    return view.data + token * view.token_step + head * view.head_step


cdef inline floats load(
    const void* values, int type, Py_ssize_t vector, Py_ssize_t size
) noexcept nogil:
    """One of the vectors that `size` values make. The last is filled up with zeros."""
    cdef Py_ssize_t at = vector * WIDTH
    if type == BFLOAT16:
        return load_halves(<const char*>values + at * BFLOAT16, (size - at) * BFLOAT16)
    return load_floats(<const char*>values + at * FLOAT32, (size - at) * FLOAT32)


cdef inline void store(
    void* values, int type, Py_ssize_t vector, Py_ssize_t size, floats a
) noexcept nogil:
    cdef Py_ssize_t at = vector * WIDTH
    if type == BFLOAT16:
        store_halves(<char*>values + at * BFLOAT16, (size - at) * BFLOAT16, a)
    else:
        store_floats(<char*>values + at * FLOAT32, (size - at) * FLOAT32, a)
