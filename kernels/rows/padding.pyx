"""Flat ids to the rectangular arrays that a model takes."""
from libc.stdint cimport int32_t, int64_t

ctypedef fused integer:
    int32_t
    int64_t


def pad_rows(
    const int32_t[::1] ids not None, const int32_t[::1] offsets not None,
    integer[:, ::1] out not None, integer[:, ::1] mask not None, int32_t fill,
):
    """Copy each row's ids to `out`, then `fill`; `mask` gets 1 for an id and 0 for padding."""
    cdef Py_ssize_t rows = len(offsets) - 1, width = out.shape[1], row, i, start, size
    if not out.shape[0] == mask.shape[0] == rows or mask.shape[1] != width:
        raise ValueError("the arrays do not match")
    for row in range(rows):
        start = offsets[row]
        if not 0 <= start <= offsets[row + 1] <= min(len(ids), start + width):
            raise ValueError(f"row {row} has bad offsets or is longer than {width}")
    with nogil:
        for row in range(rows):
            start = offsets[row]
            size = offsets[row + 1] - start
            for i in range(size):
                out[row, i] = ids[start + i]
                mask[row, i] = 1
            for i in range(size, width):
                out[row, i] = fill
                mask[row, i] = 0
