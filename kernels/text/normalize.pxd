# The normalizers, each from one array of code points to another.
from libc.stdint cimport uint32_t, uint64_t

from raytok._kernels.grapheme cimport cluster_end
from raytok._kernels.ints cimport Ints, ints_put, ints_reserve, ints_reset
from raytok._kernels.nfc cimport nfc_text
from raytok._kernels.points cimport (
    Points,
    find_cluster,
    map_point,
    order_marks,
    points_slice,
    put_mapping,
)
from raytok._kernels.tables cimport (
    CLUSTER_BYTES,
    COMPOSE,
    MAP_CLUSTERS,
    MAP_POINTS,
    ORDER_MARKS,
    STRIP_LEFT,
    STRIP_RIGHT,
    WHITESPACE,
    Step,
    Tables,
    char_of,
    has_flag,
)
from raytok._kernels.utf8 cimport utf8_length
from raytok._kernels.workspace cimport Workspace


cdef inline Py_ssize_t whitespace_end(const Tables* t, Points text, Py_ssize_t at) noexcept nogil:
    while at < text.size and has_flag(t, text.data[at], WHITESPACE):
        at += 1
    return at


cdef inline Py_ssize_t whitespace_start(
    const Tables* t, Points text, Py_ssize_t at, Py_ssize_t lowest
) noexcept nogil:
    while at > lowest and has_flag(t, text.data[at - 1], WHITESPACE):
        at -= 1
    return at


cdef inline uint32_t cluster_mapping(const Tables* t, Points cluster) noexcept nogil:
    """Return the mapping of the shortest key that a small cluster starts with, or 0."""
    cdef Py_ssize_t i, size = 0
    cdef uint32_t mapping
    for i in range(cluster.size):
        size += utf8_length(cluster.data[i])
    if size > CLUSTER_BYTES:
        return 0
    if char_of(t, cluster.data[0]).mapping:
        return char_of(t, cluster.data[0]).mapping
    cdef uint64_t key = <uint64_t>cluster.data[0] << 42
    for i in range(1, min(cluster.size, 3)):
        key |= <uint64_t>cluster.data[i] << (42 - 21 * i)
        mapping = find_cluster(t, key)
        if mapping:
            return mapping
    return 0


cdef inline int map_text(const Tables* t, Points text, bint clusters, Ints* out) except -1 nogil:
    cdef Py_ssize_t start = 0, end, i
    cdef uint32_t mapping
    while start < text.size:
        end = cluster_end(t, text.data, start, text.size) if clusters else start + 1
        mapping = cluster_mapping(t, points_slice(text, start, end)) if end > start + 1 else 0
        if mapping:
            put_mapping(t, mapping, out)
        else:
            for i in range(start, end):
                map_point(t, text.data[i], out)
        start = end
    return 0


cdef inline int collapse_spaces(
    const Tables* t, Points text, uint32_t mapping, Ints* out
) except -1 nogil:
    cdef Py_ssize_t start = 0, end
    while start < text.size:
        end = start + 1
        while text.data[start] == 32 and end < text.size and text.data[end] == 32:
            end += 1
        if end > start + 1:
            put_mapping(t, mapping, out)
            ints_reserve(out, text.size - end)
        else:
            ints_put(out, text.data[start])
        start = end
    return 0


cdef inline int normalize(const Tables* t, Workspace* w, Points* text) except -1 nogil:
    """Run every step on `text`, which then points into the workspace or at part of itself."""
    cdef Step step
    cdef int i
    for i in range(t.step_count):
        step = t.steps[i]
        if step.kind == STRIP_LEFT:
            text[0] = points_slice(text[0], whitespace_end(t, text[0], 0), text.size)
        elif step.kind == STRIP_RIGHT:
            text.size = whitespace_start(t, text[0], text.size, 0)
        else:
            w.normal, w.spare = w.spare, w.normal
            ints_reset(&w.normal, text.size)
            if step.kind in (MAP_CLUSTERS, MAP_POINTS):
                map_text(t, text[0], step.kind == MAP_CLUSTERS, &w.normal)
            elif step.kind == ORDER_MARKS:
                order_marks(t, text[0], &w.normal)
            elif step.kind == COMPOSE:
                nfc_text(t, text[0], &w.decomposed, &w.normal)
            else:
                collapse_spaces(t, text[0], step.mapping, &w.normal)
            text[0] = Points(w.normal.data, w.normal.size)
    return 0
