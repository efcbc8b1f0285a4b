# Declarations for simd.h and the compiler's built-ins, and the step from a mask to a list.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    ctypedef struct lanes:
        pass

    lanes lanes_fill(int32_t value)
    lanes lanes_load(const int32_t* source)
    lanes lanes_max(lanes a, lanes b)
    lanes lanes_min(lanes a, lanes b)
    lanes lanes_sub(lanes a, lanes b)
    lanes lanes_and(lanes a, int32_t mask)
    lanes lanes_spread(lanes a)
    lanes lanes_shift(lanes a, int32_t last)
    int32_t lanes_first(lanes a)
    int32_t lanes_least(lanes a)
    void lanes_store(int32_t* target, lanes a)

    uint64_t bytes_equal(const uint8_t* source, char x, char y)
    uint64_t bytes_with(const uint8_t* source, char bits)
    void block_blend(void* target, const void* source, const void* mask, char fill)
    void block_copy(void* target, const void* source)
    bint block_equal(const void* a, const void* b)

    uint16_t load16(const uint8_t* source)
    uint32_t load32(const uint8_t* source)
    int lowest_bit(uint64_t bits)
    int highest_bit(uint64_t bits)  # of which there must be one
    int32_t pick(bint flag, int32_t yes, int32_t no)
    bint rarely(bint condition)
    int count_bits "__builtin_popcountll"(uint64_t bits)
    void prefetch "__builtin_prefetch"(const void* address)


cdef inline uint16_t* list_bits(uint64_t bits, Py_ssize_t first, uint16_t* places) noexcept nogil:
    """Append `first` + each set bit's number; return the new end. It may write 64 values."""
    cdef Py_ssize_t count = count_bits(bits), i, j
    for i in range(0, count, 16):  # in fixed runs, as the count is hard to predict
        for j in range(16):
            places[i + j] = first + lowest_bit(bits)
            bits &= bits - 1
    return places + count
