/* Vectors of the widest kind that this file is being compiled for. Arithmetic and comparisons are
 * the compiler's own operators; all that needs an intrinsic is here.
 *
 * A loop takes its tail with the `up_to` loads and stores and the same arithmetic as its body, so
 * an element's bits never depend on where a vector or a thread's share begins. */
#ifndef NEAP_BACKENDS_CPU_SIMD_VECTOR_H
#define NEAP_BACKENDS_CPU_SIMD_VECTOR_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* PORTABLE_BITS asks for that width in plain C, to check any width's logic on any CPU. */
#if defined(PORTABLE_BITS)
#define VECTOR_BITS PORTABLE_BITS
#elif defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BITS 512
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BITS 256
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
#define VECTOR_BITS 128
#define X86(name) _mm_##name
#elif defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_BITS 128
#define NEON
#else
#define VECTOR_BITS 128
#endif

#ifdef X86
#define X86_BITS VECTOR_BITS
#else
#define X86_BITS 0
#endif

/* A file that is written on `real` is compiled for f32, and again for f64 with REAL_IS_F64. */
#ifdef REAL_IS_F64
#define BY_DTYPE(f32, f64) f64
#else
#define BY_DTYPE(f32, f64) f32
#endif
typedef BY_DTYPE(float, double) real;
typedef BY_DTYPE(int32_t, int64_t) lane_int;
typedef BY_DTYPE(uint32_t, uint64_t) lane_word;
#define REAL_BITS BY_DTYPE(32, 64)
#define REAL_DTYPE BY_DTYPE(NEAP_F32, NEAP_F64)
#define REAL_MAX BY_DTYPE(FLT_MAX, DBL_MAX)
#define X86_REAL(name) BY_DTYPE(X86(name##_ps), X86(name##_pd))

#define VECTOR_INLINE static inline __attribute__((always_inline))

/* For loops whose count is a constant once they are inlined. Given a number, clang would unroll
 * them in part before that, and leave their arrays in memory. Under AddressSanitizer, unrolled
 * loops only take minutes longer to compile. */
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED _Pragma("GCC unroll 1")
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BITS / 8)))
typedef VECTOR_OF(real) reals;
typedef VECTOR_OF(lane_int) ints; /* also what comparisons give: -1 or 0 in each lane */
typedef VECTOR_OF(lane_word) words;
/* Beside f32, these have half as many lanes. */
typedef VECTOR_OF(double) doubles;
typedef VECTOR_OF(uint64_t) wide_words;

/* A quad is 128 bits of neighbouring lanes, within which shuffles are cheap on every CPU. */
enum { LANES = VECTOR_BITS / REAL_BITS, QUADS = VECTOR_BITS / 128, QUAD_LANES = LANES / QUADS };
#if VECTOR_BITS == 512
#define FOR_EACH_QUAD(LIST) LIST(0), LIST(QUAD_LANES), LIST(LANES / 2), LIST(LANES - QUAD_LANES)
#elif VECTOR_BITS == 256
#define FOR_EACH_QUAD(LIST) LIST(0), LIST(QUAD_LANES)
#else
#define FOR_EACH_QUAD(LIST) LIST(0)
#endif

/* For a LIST, from its two halves. A quad of f64 has only the first. */
#ifdef REAL_IS_F64
#define QUAD_OF(a, b, c, d) a, b
#else
#define QUAD_OF(a, b, c, d) a, b, c, d
#endif

#ifdef __clang__
#define SHUFFLE(a, b, LIST) __builtin_shufflevector(a, b, FOR_EACH_QUAD(LIST))
#else
#define SHUFFLE(a, b, LIST) __builtin_shuffle(a, b, (ints){FOR_EACH_QUAD(LIST)})
#endif

#define SIGN_BIT BY_DTYPE(INT32_MIN, INT64_MIN)

/* Chains of arithmetic that a loop keeps going at once, to hide their latency. */
enum { CHAINS = 4, CHAINED_LANES = CHAINS * LANES };

VECTOR_INLINE reals splat(real value) {
    return value - (reals){0}; /* adding would lose the sign of -0 */
}

VECTOR_INLINE ints lane_numbers(void) {
#define NUMBERS(first) QUAD_OF((first), (first) + 1, (first) + 2, (first) + 3)
    return (ints){FOR_EACH_QUAD(NUMBERS)};
#undef NUMBERS
}

VECTOR_INLINE reals choose(ints condition, reals yes, reals no) {
    return (reals)((condition & (ints)yes) | (~condition & (ints)no));
}

VECTOR_INLINE ints choose_ints(ints condition, ints yes, ints no) {
    return (ints)choose(condition, (reals)yes, (reals)no);
}

VECTOR_INLINE reals zero_unless(ints condition, reals value) {
    return (reals)(condition & (ints)value);
}

VECTOR_INLINE reals zero_if_below(reals x, real limit, reals value) {
#if X86_BITS == 512
    return X86_REAL(maskz_mov)(
        BY_DTYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(x, splat(limit), _CMP_NLT_UQ), value);
#else
    return zero_unless(~(x < splat(limit)), value);
#endif
}

/* Replaces the lanes from `count` on with those of `rest`. */
VECTOR_INLINE reals keep_up_to(reals value, int64_t count, reals rest) {
    return count >= LANES ? value : choose(lane_numbers() < (lane_int)count, value, rest);
}

VECTOR_INLINE reals absolute(reals x) {
    return (reals)((ints)x & ~SIGN_BIT);
}

/* For a magnitude whose sign bit is clear. */
VECTOR_INLINE reals with_sign_of(reals x, reals magnitude) {
    return (reals)((ints)magnitude | ((ints)x & SIGN_BIT));
}

VECTOR_INLINE ints is_nan(reals x) {
    return (ints)absolute(x) > (ints)splat(INFINITY);
}

/* In each quad, the lower lanes of a and b by turns. */
VECTOR_INLINE reals zip_low(reals a, reals b) {
#define LOW(first) QUAD_OF((first), (first) + LANES, (first) + 1, (first) + 1 + LANES)
    return SHUFFLE(a, b, LOW);
#undef LOW
}

/* The upper ones. */
VECTOR_INLINE reals zip_high(reals a, reals b) {
#define HIGH(first)                                                                  \
    QUAD_OF((first) + QUAD_LANES / 2, (first) + QUAD_LANES / 2 + LANES, (first) + 3, \
            (first) + 3 + LANES)
    return SHUFFLE(a, b, HIGH);
#undef HIGH
}

VECTOR_INLINE reals load(const void *from) {
    reals value;
    memcpy(&value, from, sizeof value);
    return value;
}

VECTOR_INLINE void store(void *to, reals value) {
    memcpy(to, &value, sizeof value);
}

/* For a loop over more than the caches hold. The address may be past the array's end. */
VECTOR_INLINE void fetch_ahead(const void *from) {
    enum { DISTANCE = 4096 };
    __builtin_prefetch((const void *)((uintptr_t)from + DISTANCE)); /* NOLINT(*-int-to-ptr) */
}

typedef lane_word __attribute__((may_alias, aligned(1))) any_word;

/* Reads at most `count` elements, and gives zeros for the rest. */
VECTOR_INLINE reals load_up_to(const void *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if X86_BITS == 512
    return X86_REAL(maskz_loadu)((BY_DTYPE(__mmask16, __mmask8))((1U << count) - 1), from);
#elif X86_BITS == 256
    return X86_REAL(maskload)(from, (__m256i)(lane_numbers() < (lane_int)count));
#else
    words value = {0};
    for (int lane = 0; lane < LANES - 1; lane++)
        value[lane] = lane < count ? ((const any_word *)from)[lane] : 0;
    return (reals)value;
#endif
}

VECTOR_INLINE void store_up_to(void *to, reals value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if X86_BITS == 512
    X86_REAL(mask_storeu)(to, (BY_DTYPE(__mmask16, __mmask8))((1U << count) - 1), value);
#elif X86_BITS == 256
    X86_REAL(maskstore)(to, (__m256i)(lane_numbers() < (lane_int)count), value);
#else
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            ((any_word *)to)[lane] = ((words)value)[lane];
#endif
}

/* As load_up_to, for elements that lie `step` apart. It reads nothing past the last. */
VECTOR_INLINE reals load_stepped(const real *from, int64_t step, int64_t count) {
    if (step == 1)
        return load_up_to(from, count);
    if (step == 2) {
        int64_t rest = 2 * count - LANES;
        reals upper = rest > 1 ? load_up_to(from + LANES - 1, rest) : splat(0);
#define EVEN(lane) (2 * (lane) + (2 * (lane) >= LANES))
#define EVENS(first) QUAD_OF(EVEN(first), EVEN((first) + 1), EVEN((first) + 2), EVEN((first) + 3))
        return SHUFFLE(load_up_to(from, 2 * count - 1), upper, EVENS);
#undef EVENS
#undef EVEN
    }
    reals value = {0};
    UNROLLED
    for (int64_t lane = 0; lane < LANES; lane++)
        value[lane] = lane < count ? from[lane * step] : 0;
    return value;
}

/* Stores the chosen lanes side by side, and returns their number. It may write a whole vector. */
VECTOR_INLINE int store_chosen(lane_int *to, ints is_chosen, ints x) {
#if X86_BITS == 512
    unsigned mask = BY_DTYPE(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)is_chosen);
    store(to, X86_REAL(maskz_compress)((BY_DTYPE(__mmask16, __mmask8))mask, (reals)x));
    return __builtin_popcount(mask);
#else
    int count = 0;
    for (int lane = 0; lane < LANES; count -= (int)is_chosen[lane++])
        to[count] = x[lane];
    return count;
#endif
}

/* Quad q comes from from[q * stride]. */
VECTOR_INLINE reals load_quads(const real *from, int64_t stride) {
#define QUAD_AT(quad) _mm_loadu_ps((const void *)(from + (quad)*stride))
#if X86_BITS == 512
    __m512 value = _mm512_insertf32x4(_mm512_castps128_ps512(QUAD_AT(0)), QUAD_AT(1), 1);
    return (reals)_mm512_insertf32x4(_mm512_insertf32x4(value, QUAD_AT(2), 2), QUAD_AT(3), 3);
#elif X86_BITS == 256
    return (reals)_mm256_insertf128_ps(_mm256_castps128_ps256(QUAD_AT(0)), QUAD_AT(1), 1);
#else
    real lanes[QUADS][QUAD_LANES];
    for (int64_t quad = 0; quad < QUADS; quad++)
        memcpy(lanes[quad], from + quad * stride, sizeof lanes[quad]);
    return load(lanes);
#endif
#undef QUAD_AT
}

/* In each quad, lane j of vector i changes places with lane i of vector j. */
VECTOR_INLINE void transpose_in_quads(reals rows[QUAD_LANES]) {
    UNROLLED
    for (int round = 0; round < QUAD_LANES / 2; round++) {
        reals zipped[QUAD_LANES];
        UNROLLED
        for (int64_t i = 0; i < QUAD_LANES / 2; i++) {
            zipped[2 * i] = zip_low(rows[i], rows[i + QUAD_LANES / 2]);
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + QUAD_LANES / 2]);
        }
        UNROLLED
        for (int i = 0; i < QUAD_LANES; i++)
            rows[i] = zipped[i];
    }
}

VECTOR_INLINE bool any_lane(ints condition) {
#if X86_BITS == 512
    return _mm512_test_epi32_mask((__m512i)condition, (__m512i)condition) != 0;
#elif X86_BITS > 0
    return X86_REAL(movemask)((reals)condition) != 0;
#else
    lane_int any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= condition[lane];
    return any != 0;
#endif
}

#if X86_BITS >= 256 || defined(NEON)
enum { HAS_FMA = true };
#else
enum { HAS_FMA = false };
#endif

/* a * b + c, rounded once wherever the instruction set can do that. */
VECTOR_INLINE reals multiply_add(reals a, reals b, reals c) {
#if X86_BITS >= 256
    return X86_REAL(fmadd)(a, b, c);
#elif defined(NEON)
    typedef BY_DTYPE(float32x4_t, float64x2_t) operand;
    return (reals)BY_DTYPE(vfmaq_f32, vfmaq_f64)((operand)c, (operand)a, (operand)b);
#else
    return a * b + c;
#endif
}

/* These two give b if either is NaN. */
VECTOR_INLINE reals larger(reals a, reals b) {
#ifdef X86
    return X86_REAL(max)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

VECTOR_INLINE reals smaller(reals a, reals b) {
#ifdef X86
    return X86_REAL(min)(a, b);
#else
    return choose(a < b, a, b);
#endif
}

VECTOR_INLINE ints larger_ints(ints a, ints b) {
#if X86_BITS == 512
    return (ints)BY_DTYPE(_mm512_max_epi32, _mm512_max_epi64)((__m512i)a, (__m512i)b);
#else
    return choose_ints(a > b, a, b);
#endif
}

VECTOR_INLINE reals square_root(reals x) {
#ifdef X86
    return X86_REAL(sqrt)(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = BY_DTYPE(sqrtf, sqrt)(x[lane]);
    return x;
#endif
}

#ifndef REAL_IS_F64
#include "backends/cpu/simd/vector_f32.h"
#endif

#endif
