/* Wrappers for vectors of float32, and for pairs of bfloat16 in the same 32-bit lanes. */
#pragma once
#include "simd.h"

/* A tile stays in registers only if the functions that pass it around are inlined. */
#ifndef RAYTOK_SANITIZE
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

typedef float floats __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t words __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t halves __attribute__((vector_size(2 * WIDTH)));
typedef uint8_t quarters __attribute__((vector_size(WIDTH)));

#define REGISTERS (WIDTH == 16 ? 32 : 16)
#define EACH_LANE _Pragma("GCC unroll 16") for (int i = 0; i < WIDTH; i++)

INLINE vec lane_numbers(void) { vec r = {0}; EACH_LANE r[i] = i; return r; }
INLINE floats splat(float x) { return x - (floats){0}; }
INLINE floats splat_bits(uint32_t x) { return (floats)((words){0} + x); }
INLINE floats blend(vec flags, floats yes, floats no) {
    return (floats)((flags & (vec)yes) | (~flags & (vec)no));
}
INLINE floats magnitude(floats a) { return (floats)((vec)a & 0x7fffffff); }
/* Of two magnitudes; NaN counts as the largest. */
INLINE floats larger_magnitude(floats a, floats b) { return (floats)vec_max((vec)a, (vec)b); }
/* -1 in each lane whose bit is set, and 1 in the others. */
INLINE floats signs(uint32_t bits) {
    return (floats)(((words){0} + bits) >> (words)lane_numbers() << 31 | (words)splat(1));
}
INLINE floats if_between(floats x, floats low, floats high, floats yes, floats no) {
    return blend((low <= x) & (x <= high), yes, no);
}
INLINE float first_lane(floats a) { return a[0]; }
INLINE float last_lane(floats a) { return a[WIDTH - 1]; }

#if defined(__clang__)
INLINE floats shuffle(floats a, floats b, vec from) {
    floats r;
    EACH_LANE r[i] = from[i] < WIDTH ? a[from[i]] : b[from[i] - WIDTH];
    return r;
}
#else
#define shuffle __builtin_shuffle
#endif
/* Each lane changes places with the one whose number differs in `bit`. */
INLINE floats swap_lanes(floats a, int bit) { return shuffle(a, a, lane_numbers() ^ bit); }
/* The lanes of a and b in turns, from their first or second half. */
INLINE floats zip(floats a, floats b, int half) {
    return shuffle(a, b, (lane_numbers() >> 1) + (lane_numbers() & 1) * WIDTH + half * WIDTH / 2);
}

/* larger and smaller give b if either is NaN. fraction(x) is x - floor(x), and times_power(a, x)
 * is a * 2 ** floor(x), for x from -126 to 126. */
#if defined(RAYTOK_AVX512)
#define larger _mm512_max_ps
#define smaller _mm512_min_ps
#define fraction(x) _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
#define times_power _mm512_scalef_ps
#else
#if defined(RAYTOK_AVX2)
#define larger _mm256_max_ps
#define smaller _mm256_min_ps
#define rounded_down _mm256_floor_ps
#else
INLINE floats larger(floats a, floats b) { return blend(a > b, a, b); }
INLINE floats smaller(floats a, floats b) { return blend(a < b, a, b); }
INLINE floats rounded_down(floats x) {
    floats nearest = x + 0x1.8p23f - 0x1.8p23f;
    return blend(nearest > x, nearest - 1, nearest);
}
#endif
INLINE floats fraction(floats x) { return x - rounded_down(x); }
INLINE floats times_power(floats a, floats x) {
    return a * (floats)((words)(rounded_down(x) + (0x1.8p23f + 127)) << 23);
}
#endif

/* pair_up rounds two vectors to bfloat16, and puts `low` and `high` side by side in each lane.
 * add_pair_products adds a.low * b.low + a.high * b.high to each lane of `sum`.
 * With AVX-512 these need the BF16 extension, which the compiler uses nowhere else. */
#if defined(RAYTOK_AVX512)
INLINE halves to_halves(floats a) { return (halves)_mm512_cvtneps_pbh(a); }
INLINE floats from_halves(halves a) { return (floats)((words)_mm512_cvtepu16_epi32((__m256i)a) << 16); }
INLINE floats pair_up(floats low, floats high) {
    __m512i places = (__m512i)(lane_numbers() * 0x10001 + (16 << 16));
    return (floats)_mm512_permutexvar_epi16(places, (__m512i)_mm512_cvtne2ps_pbh(high, low));
}
INLINE floats add_pair_products(floats sum, floats a, floats b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#else
INLINE words half_bits(floats a) {
    words even = (words)a + 0x7fff + ((words)a >> 16 & 1);
    return (words)blend(a == a, (floats)even, splat_bits(0x7fc00000)) >> 16;
}
INLINE halves to_halves(floats a) { return __builtin_convertvector(half_bits(a), halves); }
INLINE floats from_halves(halves a) { return (floats)(__builtin_convertvector(a, words) << 16); }
INLINE floats pair_up(floats low, floats high) { return (floats)(half_bits(low) | half_bits(high) << 16); }
INLINE floats add_pair_products(floats sum, floats a, floats b) {
    return sum + (floats)((words)a << 16) * (floats)((words)b << 16) +
           (floats)((words)a & 0xffff0000) * (floats)((words)b & 0xffff0000);
}
#endif

INLINE quarters lowest_bytes(floats a) {
#if defined(RAYTOK_AVX512)
    return (quarters)_mm512_cvtepi32_epi8((__m512i)a);
#elif defined(RAYTOK_AVX2)
    __m256i halves = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));
    return (quarters)_mm256_permutevar8x32_epi32(halves, _mm256_set1_epi64x(4LL << 32))[0];
#else
    return __builtin_convertvector((words)a, quarters);
#endif
}

/* Loads and stores touch at most `bytes`, which is positive. A load gives zeros for the rest. */
INLINE void copy_short(void *to, const void *from, size_t bytes) {
#if defined(RAYTOK_AVX512)
    __mmask64 mask = _bzhi_u64(-1, bytes);
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
#else
    memcpy(to, from, bytes);
#endif
}
#define LOAD(type) ({ \
    type v; \
    if (rarely(bytes < sizeof v)) { char part[64] = {0}; copy_short(part, p, bytes); memcpy(&v, part, sizeof v); } \
    else memcpy(&v, p, sizeof v); \
    v; })
#define STORE(type, value) \
    type v = value; \
    if (rarely(bytes < sizeof v)) { char part[64]; memcpy(part, &v, sizeof v); copy_short(p, part, bytes); } \
    else memcpy(p, &v, sizeof v)

INLINE floats load_floats(const void *p, size_t bytes) { return LOAD(floats); }
INLINE floats load_halves(const void *p, size_t bytes) { return from_halves(LOAD(halves)); }
INLINE void store_floats(void *p, size_t bytes, floats a) { STORE(floats, a); }
INLINE void store_halves(void *p, size_t bytes, floats a) { STORE(halves, to_halves(a)); }
INLINE void store_quarters(void *p, size_t bytes, floats a) { STORE(quarters, lowest_bytes(a)); }
