# Declarations for floats.h, and what is built from them alone.
from libc.stdint cimport uint32_t


cdef extern from "floats.h" nogil:
    # A vector. Declared as a number, it gets + - * and /. Make constants with `splat`.
    ctypedef float floats

    enum:
        WIDTH
        REGISTERS

    floats splat(float value)
    floats splat_bits(uint32_t bits)
    floats magnitude(floats a)
    floats larger_magnitude(floats a, floats b)
    floats signs(uint32_t bits)
    floats if_between(floats x, floats low, floats high, floats yes, floats no)
    float first_lane(floats a)
    float last_lane(floats a)
    floats swap_lanes(floats a, int bit)
    floats zip_lanes "zip"(floats a, floats b, int half)
    floats larger(floats a, floats b)
    floats smaller(floats a, floats b)
    floats fraction(floats x)
    floats times_power(floats a, floats x)
    floats pair_up(floats low, floats high)
    floats add_pair_products(floats total, floats a, floats b)
    floats load_floats(const void* source, size_t most_bytes)
    floats load_halves(const void* source, size_t most_bytes)
    void store_floats(void* target, size_t most_bytes, floats a)
    void store_halves(void* target, size_t most_bytes, floats a)
    void store_quarters(void* target, size_t most_bytes, floats a)


cdef inline Py_ssize_t divide_up(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return (count + step - 1) // step


cdef inline float sum_of_lanes(floats a) noexcept nogil:
    cdef int stage
    for stage in range(4):
        if 1 << stage < WIDTH:
            a = a + swap_lanes(a, 1 << stage)
    return first_lane(a)


cdef inline float largest_of_magnitudes(floats a) noexcept nogil:
    cdef int stage
    for stage in range(4):
        if 1 << stage < WIDTH:
            a = larger_magnitude(a, swap_lanes(a, 1 << stage))
    return first_lane(a)


cdef inline void transpose(floats* square) noexcept nogil:
    """Of WIDTH vectors, in place."""
    cdef floats zipped[WIDTH]
    cdef int stage, i
    for stage in range(4):
        if 1 << stage < WIDTH:
            for i in range(WIDTH):
                zipped[i] = zip_lanes(square[i // 2], square[i // 2 + WIDTH // 2], i % 2)
            for i in range(WIDTH):
                square[i] = zipped[i]
