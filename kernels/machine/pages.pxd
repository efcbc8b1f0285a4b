# Zeroed memory on the largest pages that the system grants without privileges.
from libc.stdint cimport uintptr_t
from posix.mman cimport munmap

from raytok._kernels.codes cimport HUGETLB, ORDINARY


cdef extern from "system.h" nogil:
    const size_t HUGE_PAGE
    void* map_anonymous(size_t size, int flags)
    void* map_hugetlb(size_t size)
    void advise_huge(void* address, size_t size, bint wanted)
    int cpu_level()
    const bint SANITIZING
    void poison(void* address, size_t size)
    void unpoison(void* address, size_t size)


cdef inline size_t pages_round(size_t size) noexcept nogil:
    return (size + HUGE_PAGE - 1) & ~(HUGE_PAGE - 1)


cdef inline void* pages_map(size_t size, int best_kind) noexcept nogil:
    """Map `size` bytes at a 2 MB boundary, on `best_kind` of page or a lesser one; NULL if full."""
    size = pages_round(size)
    cdef char* start = <char*>map_hugetlb(size) if best_kind == HUGETLB else NULL
    if start != NULL:
        return start
    start = <char*>map_anonymous(size + HUGE_PAGE, 0)
    if start == NULL:
        return NULL
    cdef size_t before = pages_round(<uintptr_t>start) - <uintptr_t>start
    if before:
        munmap(start, before)
    munmap(start + before + size, HUGE_PAGE - before)
    advise_huge(start + before, size, best_kind != ORDINARY)
    return start + before


cdef inline void pages_unmap(void* start, size_t size) noexcept nogil:
    if start != NULL:
        unpoison(start, size)
        munmap(start, pages_round(size))
