/* Vectors of the widest kind that this file is being compiled for. Arithmetic and comparisons are
 * the compiler's own operators; all that needs an intrinsic is here.
 *
 * A loop takes its tail with the `up_to` loads and stores and the same arithmetic as its body, so
 * an element's bits never depend on where a vector or a thread's share begins. */
#ifndef NEAP_BACKENDS_CPU_SIMD_VECTOR_H
#define NEAP_BACKENDS_CPU_SIMD_VECTOR_H

#include "backends/kernels/math/f16.h"

/* PORTABLE_LANES asks for that many lanes in plain C, to check any width's logic on any CPU. */
#if defined(PORTABLE_LANES)
#define LANES PORTABLE_LANES
#elif defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
#define LANES 4
#define X86(name) _mm_##name
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES 4
#define NEON
#else
#define LANES 4
#endif

#ifdef X86
#define X86_LANES LANES
#else
#define X86_LANES 0
#endif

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

#define VECTOR_OF(type) type __attribute__((vector_size(LANES * 4)))
typedef VECTOR_OF(float) floats;
typedef VECTOR_OF(int32_t) ints; /* also what comparisons give: -1 or 0 in each lane */
typedef VECTOR_OF(uint32_t) words;
/* These have half as many lanes. */
typedef VECTOR_OF(double) doubles;
typedef VECTOR_OF(uint64_t) wide_words;

/* A quad is four neighbouring lanes, within which shuffles are cheap on every CPU. */
#define QUADS (LANES / 4)
#if LANES == 16
#define FOR_EACH_QUAD(LIST) LIST(0), LIST(4), LIST(8), LIST(12)
#elif LANES == 8
#define FOR_EACH_QUAD(LIST) LIST(0), LIST(4)
#else
#define FOR_EACH_QUAD(LIST) LIST(0)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, LIST) __builtin_shufflevector(a, b, FOR_EACH_QUAD(LIST))
#else
#define SHUFFLE(a, b, LIST) __builtin_shuffle(a, b, (ints){FOR_EACH_QUAD(LIST)})
#endif

#define SIGN_BIT INT32_MIN

/* Chains of arithmetic that a loop keeps going at once, to hide their latency. */
enum { CHAINS = 4, CHAINED_LANES = CHAINS * LANES };

VECTOR_INLINE floats splat(float value) {
    return value - (floats){0}; /* adding would lose the sign of -0 */
}

VECTOR_INLINE ints lane_numbers(void) {
#define NUMBERS(first) (first), (first) + 1, (first) + 2, (first) + 3
    return (ints){FOR_EACH_QUAD(NUMBERS)};
#undef NUMBERS
}

VECTOR_INLINE floats choose(ints condition, floats yes, floats no) {
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

VECTOR_INLINE floats zero_unless(ints condition, floats value) {
    return (floats)(condition & (ints)value);
}

VECTOR_INLINE floats zero_if_below(floats x, float limit, floats value) {
#if X86_LANES == 16
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, splat(limit), _CMP_NLT_UQ), value);
#else
    return zero_unless(~(x < splat(limit)), value);
#endif
}

/* Replaces the lanes from `count` on with those of `rest`. */
VECTOR_INLINE floats keep_up_to(floats value, int64_t count, floats rest) {
    return count >= LANES ? value : choose(lane_numbers() < (int32_t)count, value, rest);
}

VECTOR_INLINE floats absolute(floats x) {
    return (floats)((ints)x & ~SIGN_BIT);
}

/* For a magnitude whose sign bit is clear. */
VECTOR_INLINE floats with_sign_of(floats x, floats magnitude) {
    return (floats)((ints)magnitude | ((ints)x & SIGN_BIT));
}

VECTOR_INLINE ints is_nan(floats x) {
    return (ints)absolute(x) > (ints)splat(INFINITY);
}

VECTOR_INLINE floats to_floats(ints x) {
    return __builtin_convertvector(x, floats);
}

/* The lower or the upper half of the lanes. */
VECTOR_INLINE doubles widen_half(floats x, int upper) {
#if X86_LANES == 16
    return _mm512_cvtps_pd(upper ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif X86_LANES == 8
    return _mm256_cvtps_pd(upper ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#else
    doubles wide;
    for (int lane = 0; lane < LANES / 2; lane++)
        wide[lane] = x[upper * LANES / 2 + lane];
    return wide;
#endif
}

VECTOR_INLINE floats narrow_halves(doubles lower, doubles upper) {
#if X86_LANES == 16
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(lower)),
                              _mm512_cvtpd_ps(upper), 1);
#elif X86_LANES == 8
    return _mm256_set_m128(_mm256_cvtpd_ps(upper), _mm256_cvtpd_ps(lower));
#else
    floats narrow;
    for (int lane = 0; lane < LANES / 2; lane++) {
        narrow[lane] = (float)lower[lane];
        narrow[LANES / 2 + lane] = (float)upper[lane];
    }
    return narrow;
#endif
}

/* In each quad, a0 b0 a1 b1. */
VECTOR_INLINE floats zip_low(floats a, floats b) {
#define LOW(first) (first), (first) + LANES, (first) + 1, (first) + 1 + LANES
    return SHUFFLE(a, b, LOW);
#undef LOW
}

/* In each quad, a2 b2 a3 b3. */
VECTOR_INLINE floats zip_high(floats a, floats b) {
#define HIGH(first) (first) + 2, (first) + 2 + LANES, (first) + 3, (first) + 3 + LANES
    return SHUFFLE(a, b, HIGH);
#undef HIGH
}

VECTOR_INLINE floats load(const void *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

VECTOR_INLINE void store(void *to, floats value) {
    memcpy(to, &value, sizeof value);
}

/* A byte, or two, for each lane. */
VECTOR_INLINE ints load_bytes(const uint8_t *from, bool is_signed) {
#if X86_LANES >= 8
    __m128i bytes =
        X86_LANES == 16 ? _mm_loadu_si128((const void *)from) : _mm_loadl_epi64((const void *)from);
    return (ints)(is_signed ? X86(cvtepi8_epi32)(bytes) : X86(cvtepu8_epi32)(bytes));
#else
    ints value;
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = is_signed ? (from[lane] ^ 0x80) - 0x80 : from[lane];
    return value;
#endif
}

VECTOR_INLINE floats load_halves(const uint8_t *from, bool are_bf16) {
#if X86_LANES == 16
    __m256i halves = _mm256_loadu_si256((const void *)from);
#elif X86_LANES == 8
    __m128i halves = _mm_loadu_si128((const void *)from);
#endif
#if X86_LANES >= 8
    if (are_bf16)
        return (floats)((words)X86(cvtepu16_epi32)(halves) << BF16_CUT);
    return X86(cvtph_ps)(halves);
#else
    uint16_t bits[LANES];
    memcpy(bits, from, sizeof bits);
    floats value;
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = are_bf16 ? from_bf16(bits[lane]) : from_f16(bits[lane]);
    return value;
#endif
}

VECTOR_INLINE floats splat_f16(uint16_t bits) {
#if X86_LANES == 16
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)bits));
#elif X86_LANES == 8
    return _mm256_cvtph_ps(_mm_set1_epi16((short)bits));
#else
    return splat(from_f16(bits));
#endif
}

/* x + addend in the lanes whose bits are set, and x in the others. */
VECTOR_INLINE ints add_where(uint16_t bits, ints x, int32_t addend) {
#if X86_LANES == 16
    return (ints)_mm512_mask_add_epi32((__m512i)x, bits, (__m512i)x, _mm512_set1_epi32(addend));
#else
    ints own = 1 << lane_numbers();
    return x + (((own & bits) == own) & addend);
#endif
}

/* Reads at most `count` elements, and gives zeros for the rest. */
VECTOR_INLINE floats load_up_to(const void *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if X86_LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif X86_LANES == 8
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int32_t)count));
#else
    floats value = {0};
    memcpy(&value, from, (size_t)count * sizeof(float));
    return value;
#endif
}

VECTOR_INLINE void store_up_to(void *to, floats value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if X86_LANES == 16
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif X86_LANES == 8
    _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < (int32_t)count), value);
#else
    memcpy(to, &value, (size_t)count * sizeof(float));
#endif
}

/* Quad q comes from from[q * stride]. */
VECTOR_INLINE floats load_quads(const float *from, int64_t stride) {
#if X86_LANES == 16
    __m512 value = _mm512_castps128_ps512(_mm_loadu_ps(from));
    value = _mm512_insertf32x4(value, _mm_loadu_ps(from + stride), 1);
    value = _mm512_insertf32x4(value, _mm_loadu_ps(from + 2 * stride), 2);
    return _mm512_insertf32x4(value, _mm_loadu_ps(from + 3 * stride), 3);
#elif X86_LANES == 8
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from)),
                                _mm_loadu_ps(from + stride), 1);
#else
    float lanes[QUADS][4];
    for (int64_t quad = 0; quad < QUADS; quad++)
        memcpy(lanes[quad], from + quad * stride, sizeof lanes[quad]);
    return load(lanes);
#endif
}

/* Quad q goes to to[q * stride]. */
VECTOR_INLINE void store_quads(float *to, int64_t stride, floats value) {
#if X86_LANES == 16
    _mm_storeu_ps(to, _mm512_castps512_ps128(value));
    _mm_storeu_ps(to + stride, _mm512_extractf32x4_ps(value, 1));
    _mm_storeu_ps(to + 2 * stride, _mm512_extractf32x4_ps(value, 2));
    _mm_storeu_ps(to + 3 * stride, _mm512_extractf32x4_ps(value, 3));
#elif X86_LANES == 8
    _mm_storeu_ps(to, _mm256_castps256_ps128(value));
    _mm_storeu_ps(to + stride, _mm256_extractf128_ps(value, 1));
#else
    float lanes[QUADS][4];
    store(lanes, value);
    for (int64_t quad = 0; quad < QUADS; quad++)
        memcpy(to + quad * stride, lanes[quad], sizeof lanes[quad]);
#endif
}

/* In each quad, lane j of vector i changes places with lane i of vector j. */
VECTOR_INLINE void transpose_in_quads(floats four[4]) {
    floats even_low = zip_low(four[0], four[2]), even_high = zip_high(four[0], four[2]);
    floats odd_low = zip_low(four[1], four[3]), odd_high = zip_high(four[1], four[3]);
    four[0] = zip_low(even_low, odd_low);
    four[1] = zip_high(even_low, odd_low);
    four[2] = zip_low(even_high, odd_high);
    four[3] = zip_high(even_high, odd_high);
}

/* a * b + c, rounded once wherever the instruction set can do that. */
VECTOR_INLINE floats multiply_add(floats a, floats b, floats c) {
#if X86_LANES >= 8
    return X86(fmadd_ps)(a, b, c);
#elif defined(NEON)
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

/* These two give b if either is NaN. */
VECTOR_INLINE floats larger(floats a, floats b) {
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

VECTOR_INLINE floats smaller(floats a, floats b) {
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return choose(a < b, a, b);
#endif
}

VECTOR_INLINE floats square_root(floats x) {
#ifdef X86
    return X86(sqrt_ps)(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

/* The full products of the lanes' low halves. */
VECTOR_INLINE wide_words multiply_low_halves(wide_words a, wide_words b) {
#ifdef X86
    typedef VECTOR_OF(long long) operand;
    return (wide_words)X86(mul_epu32)((operand)a, (operand)b);
#else
    return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

#endif
