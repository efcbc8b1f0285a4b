/* Vector wrappers. setup.py compiles the encoder once for each instruction set below; the
 * portable branch uses only the compiler's generic vectors, which become SSE2 or NEON. */
#pragma once
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#if defined(RAYTOK_AVX512)
#include <immintrin.h>
#define WIDTH 16
#elif defined(RAYTOK_AVX2)
#include <immintrin.h>
#define WIDTH 8
#else
#define WIDTH 4
#endif

typedef int32_t vec __attribute__((vector_size(4 * WIDTH)));

/* vec_next(a, b) is a's lanes from the second on, then b's first.
 * bytes_equal(p, x, y) has a bit for each of 64 bytes that is x or y, and bytes_with(p, x)
 * for each that shares a bit with x. vec_least(a) is the lowest lane. */
#if defined(RAYTOK_AVX512)
#define vec_max(a, b) (vec) _mm512_max_epi32((__m512i)(a), (__m512i)(b))
#define vec_min(a, b) (vec) _mm512_min_epi32((__m512i)(a), (__m512i)(b))
#define vec_next(a, b) (vec) _mm512_alignr_epi32((__m512i)(b), (__m512i)(a), 1)
#define vec_spread(a) (vec) _mm512_broadcastd_epi32(_mm512_castsi512_si128((__m512i)(a)))
INLINE uint64_t bytes_equal(const uint8_t *p, char x, char y) {
    __m512i v = _mm512_loadu_si512(p);
    return _mm512_cmpeq_epi8_mask(v, _mm512_set1_epi8(x)) |
           _mm512_cmpeq_epi8_mask(v, _mm512_set1_epi8(y));
}
INLINE uint64_t bytes_with(const uint8_t *p, char x) {
    return _mm512_test_epi8_mask(_mm512_loadu_si512(p), _mm512_set1_epi8(x));
}
#define vec_least(a) _mm512_reduce_min_epi32((__m512i)(a))
#elif defined(RAYTOK_AVX2)
#define vec_max(a, b) (vec) _mm256_max_epi32((__m256i)(a), (__m256i)(b))
#define vec_min(a, b) (vec) _mm256_min_epi32((__m256i)(a), (__m256i)(b))
#define vec_next(a, b) \
    (vec) _mm256_alignr_epi8(_mm256_permute2x128_si256((__m256i)(a), (__m256i)(b), 0x21), (__m256i)(a), 4)
#define vec_spread(a) (vec) _mm256_broadcastd_epi32(_mm256_castsi256_si128((__m256i)(a)))
INLINE uint64_t bytes_equal(const uint8_t *p, char x, char y) {
    uint64_t bits = 0;
    for (int i = 0; i < 64; i += 32) {
        __m256i v = _mm256_loadu_si256((const __m256i *)(p + i));
        v = _mm256_cmpeq_epi8(v, _mm256_set1_epi8(x)) | _mm256_cmpeq_epi8(v, _mm256_set1_epi8(y));
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(v) << i;
    }
    return bits;
}
INLINE int32_t vec_least(vec a) {
    __m128i m = _mm_min_epi32(_mm256_castsi256_si128((__m256i)a), _mm256_extracti128_si256((__m256i)a, 1));
    m = _mm_min_epi32(m, _mm_shuffle_epi32(m, 0x4E));
    return _mm_cvtsi128_si32(_mm_min_epi32(m, _mm_shuffle_epi32(m, 0xB1)));
}
#else
INLINE vec vec_max(vec a, vec b) { return b ^ ((a ^ b) & (a > b)); }
INLINE vec vec_min(vec a, vec b) { return a ^ ((a ^ b) & (a > b)); }
#if defined(__clang__)
#define vec_move(a, ...) __builtin_shufflevector(a, (vec){0}, __VA_ARGS__)
#else
#define vec_move(a, ...) __builtin_shuffle(a, (vec){0}, (vec){__VA_ARGS__})
#endif
INLINE vec vec_next(vec a, vec b) { return vec_move(a, 1, 2, 3, 4) | vec_move(b, 4, 4, 4, 0); }
INLINE vec vec_spread(vec a) { return vec_move(a, 0, 0, 0, 0); }
INLINE uint64_t bytes_equal(const uint8_t *p, char x, char y) {
    typedef char chars __attribute__((vector_size(16)));
    uint64_t bits = 0, half[2];
    for (int i = 0; i < 64; i += 16) {
        chars v;
        memcpy(&v, p + i, 16);
        v = (chars)((v == x) | (v == y));
        memcpy(half, &v, 16);
        for (int j = 0; j < 2; j++)
            bits |= ((half[j] & 0x8040201008040201u) * 0x0101010101010101u >> 56) << (i + 8 * j);
    }
    return bits;
}
INLINE int32_t vec_least(vec a) {
    a = vec_min(a, vec_move(a, 2, 3, 0, 1));
    return vec_min(a, vec_move(a, 1, 0, 3, 2))[0];
}
#endif
#if WIDTH < 16
INLINE uint64_t bytes_with(const uint8_t *p, char x) {
    typedef char chars __attribute__((vector_size(4 * WIDTH), aligned(1), may_alias));
    chars kept[16 / WIDTH];
    for (int i = 0; i < 16 / WIDTH; i++) kept[i] = ((const chars *)p)[i] & x;
    return ~bytes_equal((const uint8_t *)kept, 0, 0);
}
#endif

/* Sixteen int32 values in as many registers as that takes. */
#define PARTS (16 / WIDTH)
typedef struct { vec part[PARTS]; } lanes;
typedef vec loose_vec __attribute__((aligned(1), may_alias));
#define EACH(value) \
    lanes r; \
    _Pragma("GCC unroll 4") for (int i = 0; i < PARTS; i++) r.part[i] = value; \
    return r

INLINE lanes lanes_fill(int32_t x) { EACH((vec){0} + x); }
INLINE lanes lanes_load(const int32_t *p) { EACH(((const loose_vec *)p)[i]); }
INLINE lanes lanes_max(lanes a, lanes b) { EACH(vec_max(a.part[i], b.part[i])); }
INLINE lanes lanes_min(lanes a, lanes b) { EACH(vec_min(a.part[i], b.part[i])); }
INLINE lanes lanes_sub(lanes a, lanes b) { EACH(a.part[i] - b.part[i]); }
INLINE lanes lanes_and(lanes a, int32_t x) { EACH(a.part[i] & x); }
INLINE lanes lanes_spread(lanes a) { EACH(vec_spread(a.part[0])); }
INLINE lanes lanes_shift(lanes a, int32_t last) {
    EACH(vec_next(a.part[i], i + 1 < PARTS ? a.part[(i + 1) % PARTS] : (vec){0} + last));
}
INLINE int32_t lanes_first(lanes a) { return a.part[0][0]; }
INLINE int32_t lanes_least(lanes a) {
    _Pragma("GCC unroll 4") for (int i = 1; i < PARTS; i++) a.part[0] = vec_min(a.part[0], a.part[i]);
    return vec_least(a.part[0]);
}
INLINE void lanes_store(int32_t *p, lanes a) {
    _Pragma("GCC unroll 4") for (int i = 0; i < PARTS; i++) ((loose_vec *)p)[i] = a.part[i];
}

/* Append first + the number of each set bit, and return the new end. It may write 64 values. */
#if defined(RAYTOK_AVX512)
INLINE uint16_t *list_bits(uint64_t bits, int first, uint16_t *places) {
    vec numbers = (vec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first;
    _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++, bits >>= 16, numbers += 16) {
        __m512i kept = _mm512_mask_compress_epi32((__m512i)numbers, bits, (__m512i)numbers);
        _mm256_storeu_si256((__m256i *)places, _mm512_cvtepi32_epi16(kept));
        places += __builtin_popcount((uint16_t)bits);
    }
    return places;
}
#else
typedef uint16_t shorts __attribute__((vector_size(16), aligned(1), may_alias));
static uint16_t BIT_NUMBERS[256][8] __attribute__((aligned(64)));
static uint8_t BIT_COUNTS[256];
__attribute__((constructor)) static void fill_bit_numbers(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0; bit < 8; bit++)
            if (byte >> bit & 1) BIT_NUMBERS[byte][BIT_COUNTS[byte]++] = bit;
}
INLINE uint16_t *list_bits(uint64_t bits, int first, uint16_t *places) {
    shorts base = (shorts){0} + (uint16_t)first;
    _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++, bits >>= 8, base += 8) {
        *(shorts *)places = *(const shorts *)BIT_NUMBERS[bits & 255] + base;
        places += BIT_COUNTS[bits & 255];
    }
    return places;
}
#endif

INLINE void widen_four(int32_t *to, const uint16_t *from) {
#if WIDTH > 4
    _mm_storeu_si128((__m128i *)to, _mm_cvtepu16_epi32(_mm_loadl_epi64((const __m128i *)from)));
#else
    for (int i = 0; i < 4; i++) to[i] = from[i];
#endif
}

/* Thirty-two bytes at a time: to = (from where mask is set, else fill), and a comparison. */
typedef uint64_t block __attribute__((vector_size(32), aligned(1), may_alias));
INLINE void block_blend(void *to, const void *from, const void *mask, char fill) {
    typedef char chars __attribute__((vector_size(32), aligned(1), may_alias));
    *(chars *)to = ((*(const chars *)from ^ fill) & *(const chars *)mask) ^ fill;
}
INLINE void block_copy(void *to, const void *from) { *(block *)to = *(const block *)from; }
INLINE int block_equal(const void *a, const void *b) {
    block x = *(const block *)a ^ *(const block *)b;
#if WIDTH > 4
    return _mm256_testz_si256((__m256i)x, (__m256i)x);
#else
    return !(x[0] | x[1] | x[2] | x[3]);
#endif
}

INLINE uint16_t load16(const uint8_t *p) { uint16_t x; memcpy(&x, p, 2); return x; }
INLINE uint32_t load32(const uint8_t *p) { uint32_t x; memcpy(&x, p, 4); return x; }
INLINE int lowest_bit(uint64_t x) {
#if WIDTH > 4
    return (int)_tzcnt_u64(x);
#else
    return x ? __builtin_ctzll(x) : 64;
#endif
}
INLINE int highest_bit(uint64_t x) { return 63 ^ __builtin_clzll(x); }
/* A choice that the compiler must not turn into a branch. */
INLINE int32_t pick(int32_t flag, int32_t yes, int32_t no) {
    __asm__("" : "+r"(yes), "+r"(no));
    return __builtin_expect_with_probability(flag, 1, 0.5) ? yes : no;
}
/* A pointer that the compiler cannot see through: a function called by it is not inlined, and has
 * all registers to itself. */
#define opaque(f) ({ __typeof__(&*(f)) p = (f); __asm__("" : "+r"(p)); p; })
#define rarely(x) __builtin_expect(!!(x), 0)
