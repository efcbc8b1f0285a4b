# Declarations for simd.h and the compiler's built-ins.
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
    uint16_t* list_bits(uint64_t bits, int first, uint16_t* places)
    void widen_four(int32_t* target, const uint16_t* source)
    void block_blend(void* target, const void* source, const void* mask, char fill)
    void block_copy(void* target, const void* source)
    bint block_equal(const void* a, const void* b)

    uint16_t load16(const uint8_t* source)
    uint32_t load32(const uint8_t* source)
    int lowest_bit(uint64_t bits)
    int highest_bit(uint64_t bits)  # of which there must be one
    int32_t pick(bint flag, int32_t yes, int32_t no)
    bint rarely(bint condition)
    void prefetch "__builtin_prefetch"(const void* address)
