# A growable array of int32. It keeps its memory, so a warm encoder allocates nothing.
from libc.stdint cimport int32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from raytok._kernels.pages cimport HUGE_PAGE, advise_huge


cdef enum:
    SLACK = 16  # values past the reserved ones that a vector copy may touch
    KEPT = 1 << 20  # capacity that stays allocated between calls


cdef struct Ints:
    int32_t* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline int out_of_memory() except -1 with gil:
    raise MemoryError("the tokenizer ran out of memory")


cdef inline int ints_grow(Ints* ints, Py_ssize_t needed) except -1 nogil:
    cdef Py_ssize_t capacity = max(needed, 2 * ints.capacity)
    cdef void* data = realloc(ints.data, capacity * sizeof(int32_t))
    if data == NULL:
        return out_of_memory()
    if capacity * sizeof(int32_t) >= 2 * HUGE_PAGE:
        advise_huge(data, capacity * sizeof(int32_t), True)
    ints.data = <int32_t*>data
    ints.capacity = capacity
    return 0


cdef inline int ints_reserve(Ints* ints, Py_ssize_t more) except -1 nogil:
    if ints.size + more + SLACK > ints.capacity:
        ints_grow(ints, ints.size + more + SLACK)
    return 0


cdef inline int ints_reset(Ints* ints, Py_ssize_t room) except -1 nogil:
    ints.size = 0
    return ints_reserve(ints, room)


cdef inline void ints_put(Ints* ints, int32_t value) noexcept nogil:
    """Append to room that was reserved."""
    ints.data[ints.size] = value
    ints.size += 1


cdef inline int ints_extend(Ints* ints, const int32_t* values, Py_ssize_t count) except -1 nogil:
    if count:
        ints_reserve(ints, count)
        memcpy(ints.data + ints.size, values, count * sizeof(int32_t))
        ints.size += count
    return 0


cdef inline void ints_trim(Ints* ints, Py_ssize_t kept) noexcept nogil:
    """Empty the array, and free it if its capacity is above `kept`."""
    ints.size = 0
    if ints.capacity > kept:
        free(ints.data)
        ints.data = NULL
        ints.capacity = 0
