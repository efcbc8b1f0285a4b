/* Operating system and CPU wrappers. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#ifdef RAYTOK_SANITIZE
#include <sanitizer/asan_interface.h>
#define SANITIZING 1
#define poison ASAN_POISON_MEMORY_REGION
#define unpoison ASAN_UNPOISON_MEMORY_REGION
#else
#define SANITIZING 0
#define poison(p, size) ((void)(p))
#define unpoison(p, size) ((void)(p))
#endif

#define HUGE_PAGE ((size_t)2 << 20)

static inline void *map_anonymous(size_t size, int flags) {
    void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return p == MAP_FAILED ? NULL : p;
}

/* Reserved 2 MB pages, or NULL. */
static inline void *map_hugetlb(size_t size) {
#if defined(MAP_HUGETLB) && defined(MAP_HUGE_SHIFT)
    return map_anonymous(size, MAP_HUGETLB | 21 << MAP_HUGE_SHIFT);
#else
    return NULL;
#endif
}

/* Ask for transparent huge pages, or for none, on the pages that hold this range. */
static inline void advise_huge(void *p, size_t size, int wanted) {
#ifdef MADV_HUGEPAGE
    size_t before = (uintptr_t)p & 4095;
    madvise((char *)p - before, size + before, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

/* 0: portable, 1: AVX2, 2: AVX-512; each with the extensions that setup.py turns on for it. */
static inline int cpu_level(void) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return 0;
    return HAS("avx512f") && HAS("avx512bw") && HAS("avx512vl") ? 2 : 1;
#else
    return 0;
#endif
}
