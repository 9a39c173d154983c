/* The conversions between vectors of f32 and lanes of other widths. vector.h includes this. */
#ifndef NEAP_BACKENDS_CPU_SIMD_VECTOR_F32_H
#define NEAP_BACKENDS_CPU_SIMD_VECTOR_F32_H

#include "backends/kernels/math/f16.h"

typedef reals floats;

VECTOR_INLINE floats to_floats(ints x) {
    return __builtin_convertvector(x, floats);
}

/* The lower or the upper half of the lanes. */
VECTOR_INLINE doubles widen_half(floats x, int upper) {
#if X86_BITS == 512
    return _mm512_cvtps_pd(upper ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif X86_BITS == 256
    return _mm256_cvtps_pd(upper ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#else
    doubles wide;
    for (int lane = 0; lane < LANES / 2; lane++)
        wide[lane] = x[upper * LANES / 2 + lane];
    return wide;
#endif
}

VECTOR_INLINE floats narrow_halves(doubles lower, doubles upper) {
#if X86_BITS == 512
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(lower)),
                              _mm512_cvtpd_ps(upper), 1);
#elif X86_BITS == 256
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

/* A byte, or two, for each lane. */
VECTOR_INLINE ints load_bytes(const uint8_t *from, bool is_signed) {
#if X86_BITS >= 256
    __m128i bytes =
        X86_BITS == 512 ? _mm_loadu_si128((const void *)from) : _mm_loadl_epi64((const void *)from);
    return (ints)(is_signed ? X86(cvtepi8_epi32)(bytes) : X86(cvtepu8_epi32)(bytes));
#else
    ints value;
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = is_signed ? (from[lane] ^ 0x80) - 0x80 : from[lane];
    return value;
#endif
}

VECTOR_INLINE floats load_halves(const uint8_t *from, bool are_bf16) {
#if X86_BITS == 512
    __m256i halves = _mm256_loadu_si256((const void *)from);
#elif X86_BITS == 256
    __m128i halves = _mm_loadu_si128((const void *)from);
#endif
#if X86_BITS >= 256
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
#if X86_BITS == 512
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)bits));
#elif X86_BITS == 256
    return _mm256_cvtph_ps(_mm_set1_epi16((short)bits));
#else
    return splat(from_f16(bits));
#endif
}

/* x + addend in the lanes whose bits are set, and x in the others. */
VECTOR_INLINE ints add_where(uint16_t bits, ints x, int32_t addend) {
#if X86_BITS == 512
    return (ints)_mm512_mask_add_epi32((__m512i)x, bits, (__m512i)x, _mm512_set1_epi32(addend));
#else
    ints own = 1 << lane_numbers();
    return x + (((own & bits) == own) & addend);
#endif
}

/* Quad q goes to to[q * stride]. */
VECTOR_INLINE void store_quads(float *to, int64_t stride, floats value) {
#if X86_BITS == 512
    _mm_storeu_ps(to, _mm512_castps512_ps128(value));
    _mm_storeu_ps(to + stride, _mm512_extractf32x4_ps(value, 1));
    _mm_storeu_ps(to + 2 * stride, _mm512_extractf32x4_ps(value, 2));
    _mm_storeu_ps(to + 3 * stride, _mm512_extractf32x4_ps(value, 3));
#elif X86_BITS == 256
    _mm_storeu_ps(to, _mm256_castps256_ps128(value));
    _mm_storeu_ps(to + stride, _mm256_extractf128_ps(value, 1));
#else
    float lanes[QUADS][4];
    store(lanes, value);
    for (int64_t quad = 0; quad < QUADS; quad++)
        memcpy(to + quad * stride, lanes[quad], sizeof lanes[quad]);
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
