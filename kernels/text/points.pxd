# Arrays of code points, and the steps on them that several normalizers share.
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memset

from raytok._kernels.ints cimport Ints, ints_extend, ints_put, ints_reserve
from raytok._kernels.tables cimport SPACED, STARTER, Char, Tables, char_of


cdef struct Points:
    const int32_t* data
    Py_ssize_t size


cdef inline Points points_slice(Points text, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    return Points(text.data + start, end - start)


cdef inline int put_mapping(const Tables* t, uint32_t mapping, Ints* out) except -1 nogil:
    return ints_extend(out, t.mappings + mapping + 1, t.mappings[mapping])


cdef inline int map_point(const Tables* t, int32_t point, Ints* out) except -1 nogil:
    """Append what a character becomes by itself."""
    cdef const Char* char = char_of(t, point)
    ints_reserve(out, 3 + t.mappings[char.mapping])
    if char.flags & SPACED:
        ints_put(out, 32)
    if char.mapping:
        put_mapping(t, char.mapping, out)
    else:
        ints_put(out, point)
    if char.flags & SPACED:
        ints_put(out, 32)
    return 0


cdef inline uint32_t find_cluster(const Tables* t, uint64_t key) noexcept nogil:
    """Return the mapping of a key of several characters, or 0."""
    cdef Py_ssize_t low = 0, high = t.cluster_count, middle
    while low < high:
        middle = (low + high) // 2
        if t.cluster_keys[middle] == key:
            return t.cluster_mappings[middle]
        if t.cluster_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return 0


cdef inline int order_marks(const Tables* t, Points text, Ints* out) except -1 nogil:
    """Sort each run of combining marks by class, as NFD does, and drop the STARTER signs."""
    cdef Py_ssize_t places[256]
    cdef Py_ssize_t start = 0, end, i
    cdef int kind
    while start < text.size:
        end = start
        while end < text.size and char_of(t, text.data[end]).kind:
            end += 1
        if end - start < 2:
            if text.data[start] != STARTER:
                ints_put(out, text.data[start])
            start += 1
            continue
        memset(places, 0, sizeof(places))
        for i in range(start, end):
            places[char_of(t, text.data[i]).kind] += 1
        for kind in range(256):
            places[kind], out.size = out.size, out.size + places[kind]
        for i in range(start, end):
            kind = char_of(t, text.data[i]).kind
            out.data[places[kind]] = text.data[i]
            places[kind] += 1
        start = end
    return 0
