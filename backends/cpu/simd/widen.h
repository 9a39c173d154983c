/* Widens stored weights into vectors. The format is a constant wherever this is inlined, and so is
 * the place in a unit, which leaves only the arithmetic. */
#ifndef NEAP_BACKENDS_CPU_SIMD_WIDEN_H
#define NEAP_BACKENDS_CPU_SIMD_WIDEN_H

#include "backends/cpu/simd/tuned.h"

/* A unit is a block, or a group of plain or 16-bit floats. */
enum { GROUP_LENGTH = 2 * RUN_LENGTH, GROUP_VECTORS = GROUP_LENGTH / LANES };

VECTOR_INLINE int unit_length(neap_format format) {
    return is_quantized(format) ? traits_of(format).elements : GROUP_LENGTH;
}

VECTOR_INLINE ints integers_at(neap_format format, const uint8_t *block, int place) {
    struct format_traits traits = traits_of(format);
    struct run_layout at = layout_of_run(format, place / RUN_LENGTH);
    int j = place % RUN_LENGTH;
    ints low = load_bytes(block + at.low_at + j, format == NEAP_FORMAT_Q8_0);
    if (format == NEAP_FORMAT_Q8_0)
        return low;
    low = at.low_shift ? low >> 4 : low & 15;
    if (traits.high_at < 0)
        return low;
    if (traits.factors_at < 0)
        return add_where(two_bytes_at(block + at.high_at) >> j, low, 16);
    ints high = load_bytes(block + at.high_at + j, false);
    high = at.high_shift > 4 ? high >> (at.high_shift - 4) : high << (4 - at.high_shift);
    return low | (high & ((1 << traits.bits) - 16));
}

/* The LANES elements from `place` in a unit, as format_element gives them. */
VECTOR_INLINE floats widen_vector(neap_format format, const uint8_t *unit, int place) {
    struct format_traits traits = traits_of(format);
    if (format == NEAP_FORMAT_PLAIN)
        return load(unit + format_bytes(format, place));
    if (!is_quantized(format))
        return load_halves(unit + format_bytes(format, place), format == NEAP_FORMAT_BF16);
    struct run_factors factors = factors_of_run(format, unit, place / RUN_LENGTH);
    floats scale = splat_f16(two_bytes_at(unit + traits.scale_at)) * (float)factors.scale;
    floats integers = to_floats(integers_at(format, unit, place) - zero_of(format));
    if (traits.offset_at < 0)
        return scale * integers;
    floats offset = splat_f16(two_bytes_at(unit + traits.offset_at)) * (float)factors.offset;
    return multiply_add(scale, integers, offset);
}

/* Elements that are stored in a format, counted from the one at `data`, which starts a block. */
struct stored {
    neap_format format;
    const uint8_t *data;
};

/* Writes `count` floats, from any element on. */
void TUNED(widen_elements)(float *to, struct stored from, int64_t first, int64_t count);

#endif
