# The small matrix product inside attention, a tile of registers at a time.
#
# It works on 32-bit cells. A cell is one float32, or a pair of bfloat16 whose products are added.
from libc.stdint cimport uint32_t

from raytok._kernels.floats cimport REGISTERS, add_pair_products, floats, splat, splat_bits
from raytok._kernels.view cimport BFLOAT16, FLOAT32


cdef enum:
    STRIP = 3  # vectors
    TILE = REGISTERS // 4  # a tile of TILE by STRIP sums takes three quarters of the registers


# sums[i] = sums[i] * kept + the sum over d of cells[i * across + d * along] * strips[d]
cdef struct Tiles:
    floats* sums  # [count * TILE][STRIP]
    const floats* kept  # [STRIP], or NULL to start from zero
    const uint32_t* cells
    Py_ssize_t across
    Py_ssize_t along
    const floats* strips  # [depth][STRIP]
    Py_ssize_t depth  # at least 1
    Py_ssize_t count


ctypedef void (*Multiply)(const Tiles* tiles, int vectors, int type) noexcept nogil


cdef extern from "simd.h" nogil:
    Multiply not_inlined "opaque"(Multiply function)


cdef inline floats add_products(floats total, floats a, floats b, int type) noexcept nogil:
    return add_pair_products(total, a, b) if type == BFLOAT16 else total + a * b


cdef inline void multiply_tile(
    const Tiles* tiles, Py_ssize_t first, int vectors, int type
) noexcept nogil:
    cdef floats tile[TILE][STRIP]
    cdef floats* sums = tiles.sums + first * STRIP
    cdef const uint32_t* cells = tiles.cells + first * tiles.across
    cdef const floats* strip = tiles.strips
    cdef const floats* end = strip + tiles.depth * STRIP
    cdef floats cell
    cdef int t, v
    for t in range(TILE):
        for v in range(vectors):
            tile[t][v] = splat(0)
    while True:
        for t in range(TILE):
            cell = splat_bits(cells[t * tiles.across])
            for v in range(vectors):
                tile[t][v] = add_products(tile[t][v], cell, strip[v], type)
        cells += tiles.along
        strip += STRIP
        if strip == end:
            break
    if tiles.kept != NULL:
        for t in range(TILE):
            for v in range(vectors):
                tile[t][v] = tile[t][v] + sums[t * STRIP + v] * tiles.kept[v]
    for t in range(TILE):
        for v in range(vectors):
            sums[t * STRIP + v] = tile[t][v]


cdef inline void multiply_each(const Tiles* shared, int vectors, int type) noexcept nogil:
    cdef Tiles tiles = shared[0]
    cdef Py_ssize_t i
    for i in range(tiles.count):
        if vectors == 3:  # constants, so that each case is unrolled
            multiply_tile(&tiles, i * TILE, 3, type)
        elif vectors == 2:
            multiply_tile(&tiles, i * TILE, 2, type)
        else:
            multiply_tile(&tiles, i * TILE, 1, type)


cdef inline void multiply_any(const Tiles* tiles, int vectors, int type) noexcept nogil:
    if type == BFLOAT16:
        multiply_each(tiles, vectors, BFLOAT16)
    else:
        multiply_each(tiles, vectors, FLOAT32)


cdef inline void tiles_multiply(const Tiles* tiles, int vectors, int type) noexcept nogil:
    """Of a strip's first `vectors`. Inlined, it would have to share the registers."""
    not_inlined(multiply_any)(tiles, vectors, type)
