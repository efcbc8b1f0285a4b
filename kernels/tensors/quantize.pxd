# A vector of any size as bytes with one scale: value = (byte - 128) * scale.
#
# One large value would leave few levels for all others. So each block of 64 values is first mixed
# by Hadamard's matrix, which spreads that value over the block. The matrix is orthogonal, and
# weights are mixed in the same way, so their products with the values stay as they were.
from libc.stdint cimport uint32_t, uint64_t

from raytok._kernels.floats cimport (
    WIDTH, divide_up, floats, larger_magnitude, largest_of_magnitudes, magnitude, signs, splat,
    store_quarters, swap_lanes,
)
from raytok._kernels.view cimport FLOAT32, load


cdef enum:
    MIXED = 64
    MIXING_GAIN = 8  # the square root of that: mixing makes a block so much longer
    ZERO_BYTE = 128


cdef inline void mix(floats* block, const float* factors) noexcept nogil:
    cdef uint64_t second_of_pair = 0xFF00F0F0CCCCAAAAULL  # 16 lanes for each stage
    cdef floats a, b
    cdef floats scaled[MIXED]  # more than are used
    cdef int i, stage, other
    for i in range(MIXED // WIDTH):
        a = block[i] * load(factors, FLOAT32, i, MIXED)
        for stage in range(4):
            if 1 << stage < WIDTH:
                a = a * signs(<uint32_t>(second_of_pair >> 16 * stage)) + swap_lanes(a, 1 << stage)
        scaled[i] = a
    for stage in range(4):
        for i in range(MIXED // WIDTH):
            other = i ^ (1 << stage)
            if i < other < MIXED // WIDTH:
                a, b = scaled[i], scaled[other]
                scaled[i], scaled[other] = a + b, a - b
    for i in range(MIXED // WIDTH):
        block[i] = scaled[i]


cdef inline float quantize(
    floats* values, const float* factors, Py_ssize_t size, char* out
) noexcept nogil:
    """Of `values * factors`. Return the scale. `values` is overwritten."""
    cdef Py_ssize_t vectors = divide_up(size, WIDTH), blocks = size // MIXED, block, i
    cdef floats peak = splat(1e-30)
    for block in range(blocks):
        mix(values + block * (MIXED // WIDTH), factors + block * MIXED)
        for i in range(MIXED // WIDTH):
            peak = larger_magnitude(peak, magnitude(values[block * (MIXED // WIDTH) + i]))
    for i in range(blocks * (MIXED // WIDTH), vectors):
        values[i] = values[i] * load(factors, FLOAT32, i, size) * splat(MIXING_GAIN)
        peak = larger_magnitude(peak, magnitude(values[i]))
    cdef float step = largest_of_magnitudes(peak) / 127
    # After adding 1.5 * 2 ** 23, a float has its nearest integer in its lowest bits.
    cdef floats inverse = splat(1 / step), offset = splat((3 << 22) + ZERO_BYTE)
    for i in range(size // WIDTH):
        store_quarters(out + i * WIDTH, WIDTH, values[i] * inverse + offset)
    for i in range(size // WIDTH, vectors):
        store_quarters(out + i * WIDTH, size - i * WIDTH, values[i] * inverse + offset)
    return step / MIXING_GAIN
