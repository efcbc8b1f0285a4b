"""What the machine offers: huge pages and SIMD."""
cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uintptr_t

from raytok._kernels.pages cimport cpu_level, pages_map, pages_unmap


def simd_level():
    """Return 0, 1 or 2 for the portable, AVX2 or AVX-512 encoder."""
    return cpu_level()


@cython.final
cdef class Pages:
    """A writable buffer on the best kind of page available, up to `best_kind`."""

    cdef void* start
    cdef Py_ssize_t size

    def __cinit__(self, Py_ssize_t size, int best_kind):
        self.size = size
        self.start = pages_map(size, best_kind)
        if self.start == NULL:
            raise MemoryError(f"could not map {size} bytes")

    def __dealloc__(self):
        pages_unmap(self.start, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, 0, flags)

    @property
    def address(self):
        return <uintptr_t>self.start
