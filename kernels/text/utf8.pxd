# Strict UTF-8: no overlong forms, no surrogates, nothing above U+10FFFF.
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from raytok._kernels.simd cimport load32
from raytok._kernels.tables cimport ASTRAL


cdef enum:
    RUN = 32  # characters of a str that are encoded together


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


cdef inline int utf8_read_last(const uint8_t* text, Py_ssize_t size, int32_t* point) noexcept nogil:
    """Decode the last code point of at least one byte; return its length, or 0 if invalid."""
    cdef Py_ssize_t start = size - 1
    while start > max(size - 4, 0) and utf8_continues(text[start]):
        start -= 1
    return size - start if utf8_read(text + start, size - start, point) == size - start else 0


cdef inline uint16_t utf8_from(const uint8_t* text) noexcept nogil:
    """The character that starts here, unchecked, or ASTRAL. Without branches, it vectorizes."""
    cdef uint16_t lead = text[0]
    cdef uint16_t two = (lead & 0x1F) << 6 | text[1] & 0x3F
    cdef uint16_t three = two << 6 | text[2] & 0x3F
    cdef uint16_t point = lead if lead < 0x80 else two
    point = three if lead >= 0xE0 else point
    return <uint16_t>ASTRAL if lead >= 0xF0 else point


cdef inline uint16_t utf8_before(const uint8_t* text) noexcept nogil:
    """The same for the character that ends here."""
    cdef uint16_t last = (text - 1)[0], middle = (text - 2)[0], first = (text - 3)[0]
    cdef uint16_t two = (middle & 0x3F) << 6 | last & 0x3F
    cdef uint16_t three = first << 12 | two
    cdef uint16_t point = three if first >= 0xE0 else <uint16_t>ASTRAL
    point = two if middle >= 0xC0 else point
    return last if last < 0x80 else point


cdef inline uint8_t utf8_faulty(const uint8_t* text) noexcept nogil:
    """Whether this byte is out of place, or starts an overlong form of two or three bytes."""
    cdef uint8_t byte = text[0]
    cdef uint8_t due = ((text - 1)[0] >= 0xC0) | ((text - 2)[0] >= 0xE0) | ((text - 3)[0] >= 0xF0)
    cdef uint8_t overlong = (byte & 0xFE == 0xC0) | ((byte == 0xE0) & (text[1] < 0xA0))
    return (due ^ <uint8_t>utf8_continues(byte)) | overlong


cdef inline bint is_surrogate(int32_t point) noexcept nogil:
    return point >> 11 == 0x1B


cdef inline bint utf8_continues(uint8_t byte) noexcept nogil:
    return byte & 0xC0 == 0x80


cdef inline int utf8_length(int32_t point) noexcept nogil:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)


cdef inline uint32_t utf8_pack(uint32_t point) noexcept nogil:
    """The bytes of a code point below U+10000, little-endian. Without branches, it vectorizes."""
    cdef uint32_t two = 0x80C0 | point >> 6 | (point & 0x3F) << 8
    cdef uint32_t three = 0x8080E0 | point >> 12 | (point & 0xFC0) << 2 | (point & 0x3F) << 16
    cdef uint32_t wide = two if point < 0x800 else three
    return point if point < 0x80 else wide


cdef inline int utf8_write(uint32_t point, uint8_t* text) noexcept nogil:
    """Write one code point into room for four bytes; return its length."""
    cdef uint32_t head = utf8_pack(point)
    if point >= 0x10000:
        head = (
            0x808080F0U | point >> 18 | (point & 0x3F000) >> 4 | (point & 0xFC0) << 10
            | (point & 0x3F) << 24
        )
    memcpy(text, &head, 4)
    return utf8_length(point)


cdef inline Py_ssize_t utf8_from_units(
    const unit* units, Py_ssize_t count, uint8_t* text
) noexcept nogil:
    """Encode a str's characters into room for four bytes each; return the size, or -1."""
    cdef uint32_t heads[RUN]
    cdef uint32_t lengths[RUN]
    cdef Py_ssize_t at = 0, size = 0, i
    cdef uint32_t bits, surrogates = 0
    while at < count:
        bits = 0x10000  # a short last run takes the plain loop
        if at + RUN <= count:
            bits = 0
            for i in range(RUN):
                bits |= units[at + i]
        if bits < 0x80:
            for i in range(RUN):
                text[size + i] = <uint8_t>units[at + i]
            size += RUN
        elif bits < 0x10000:
            for i in range(RUN):
                heads[i] = utf8_pack(units[at + i])
                lengths[i] = utf8_length(units[at + i])
                surrogates |= is_surrogate(units[at + i])
            for i in range(RUN):
                memcpy(text + size, heads + i, 4)
                size += lengths[i]
        else:
            for i in range(at, min(at + RUN, count)):
                surrogates |= is_surrogate(units[i])
                size += utf8_write(units[i], text + size)
        at += RUN
    return -1 if surrogates else size
