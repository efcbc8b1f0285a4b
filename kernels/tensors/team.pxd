# Shares out numbered items among the OpenMP threads that torch has already.
#
# The runtime is looked up, not linked: a second one would have threads of its own, and each
# team's idle spinning would take the cores from the other. Without one, the caller works alone.
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc


cdef extern from "<dlfcn.h>" nogil:
    void* RTLD_DEFAULT
    void* dlsym(void* library, const char* name)


cdef extern from * nogil:
    const int RELAXED "__ATOMIC_RELAXED"
    Py_ssize_t fetch_add "__atomic_fetch_add"(Py_ssize_t* counter, Py_ssize_t step, int order)


cdef enum:
    CACHE_LINE = 64

ctypedef void (*Task)(const void* job, Py_ssize_t item, void* scratch) noexcept nogil
ctypedef void (*Member)(void* team) noexcept nogil
ctypedef void (*Parallel)(Member member, void* team, unsigned threads, unsigned) noexcept nogil


cdef struct Team:
    Task task
    const void* job
    Py_ssize_t items
    Py_ssize_t taken
    size_t scratch_bytes


cdef inline void team_member(void* shared) noexcept nogil:
    """A member that gets no scratch memory takes no item."""
    cdef Team* team = <Team*>shared
    cdef char* memory = <char*>malloc(team.scratch_bytes + CACHE_LINE)
    if memory == NULL:
        return
    cdef char* scratch = memory + CACHE_LINE - <uintptr_t>memory % CACHE_LINE
    cdef Py_ssize_t item = fetch_add(&team.taken, 1, RELAXED)
    while item < team.items:
        team.task(team.job, item, scratch)
        item = fetch_add(&team.taken, 1, RELAXED)
    free(memory)


cdef inline int team_run(
    Task task, const void* job, Py_ssize_t items, size_t scratch_bytes, int threads
) except -1:
    cdef Team team = Team(task, job, items, 0, scratch_bytes)
    cdef Parallel parallel = NULL
    if threads > 1 and items > 1:
        parallel = <Parallel>dlsym(RTLD_DEFAULT, "GOMP_parallel")
    with nogil:
        if parallel == NULL:
            team_member(&team)
        else:
            parallel(team_member, &team, threads, 0)
    if team.taken < items:
        raise MemoryError(f"could not allocate {scratch_bytes} bytes for scoring")
    return 0
