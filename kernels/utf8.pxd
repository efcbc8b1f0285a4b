# Strict UTF-8: no overlong forms, no surrogates, nothing above U+10FFFF.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from raytok._kernels.simd cimport load32


ctypedef fused unit:  # how CPython stores a str
    uint8_t
    uint16_t
    uint32_t


cdef inline int utf8_unpack(uint32_t head, int32_t* point) noexcept nogil:
    """Decode from four little-endian bytes; return the length, or 0. Surrogates pass."""
    if not head & 0x80:
        point[0] = head & 0x7F
        return 1
    if head & 0xC0C0F0 == 0x8080E0:
        point[0] = (head & 0xF) << 12 | (head & 0x3F00) >> 2 | (head >> 16) & 0x3F
        return 3 if point[0] >= 0x800 else 0
    if head & 0xC0E0 == 0x80C0:
        point[0] = (head & 0x1F) << 6 | (head >> 8) & 0x3F
        return 2 if point[0] >= 0x80 else 0
    point[0] = (
        (head & 7) << 18 | (head & 0x3F00) << 4 | (head >> 10) & 0xFC0 | (head >> 24) & 0x3F
    )
    return 4 if head & 0xC0C0C0F8U == 0x808080F0U and 0x10000 <= point[0] <= 0x10FFFF else 0


cdef inline int utf8_read(const uint8_t* text, Py_ssize_t left, int32_t* point) noexcept nogil:
    """Decode one code point from at most `left` bytes; return its length, or 0 if invalid."""
    cdef uint32_t head = 0
    cdef int i
    if left >= 4:
        head = load32(text)
    else:
        for i in range(left):
            head |= <uint32_t>text[i] << 8 * i
    cdef int length = utf8_unpack(head, point)
    return 0 if is_surrogate(point[0]) else length


cdef inline bint is_surrogate(int32_t point) noexcept nogil:
    return point >> 11 == 0x1B


cdef inline bint utf8_continues(uint8_t byte) noexcept nogil:
    return byte & 0xC0 == 0x80


cdef inline int utf8_length(int32_t point) noexcept nogil:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)


cdef inline int utf8_write(uint32_t point, uint8_t* text) noexcept nogil:
    """Write one code point into room for four bytes; return its length."""
    cdef uint32_t head
    cdef int length = 3
    if point < 0x800:  # without a branch: Greek and Cyrillic alternate with ASCII at each space
        length = 1 + (point >= 0x80)
        head = point ^ ((point ^ (0x80C0 | point >> 6 | (point & 0x3F) << 8)) & (1 - length))
    elif point < 0x10000:
        head = 0x8080E0 | point >> 12 | (point & 0xFC0) << 2 | (point & 0x3F) << 16
    else:
        length = 4
        head = (
            0x808080F0U | point >> 18 | (point & 0x3F000) >> 4 | (point & 0xFC0) << 10
            | (point & 0x3F) << 24
        )
    memcpy(text, &head, 4)
    return length


cdef inline Py_ssize_t utf8_from_units(
    const unit* units, Py_ssize_t count, uint8_t* text
) noexcept nogil:
    """Encode a str's characters into room for four bytes each; return the size, or -1."""
    cdef Py_ssize_t i = 0, size = 0, j
    cdef uint32_t bits
    cdef uint64_t surrogates = 0
    while i < count:
        if i + 8 <= count:
            bits = 0
            for j in range(8):
                bits |= units[i + j]
            if bits < 0x80:
                for j in range(8):
                    text[size + j] = <uint8_t>units[i + j]
                size += 8
                i += 8
                continue
        for j in range(i, min(i + 8, count)):
            surrogates |= is_surrogate(units[j])
            size += utf8_write(units[j], text + size)
        i += 8
    return -1 if surrogates else size
