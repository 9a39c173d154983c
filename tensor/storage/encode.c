/* The quantizer. Elements that share a scale first get the line that fits them best by least
 * squares. That line is rounded to what the block can hold, and the integers are chosen for it. */
#include "tensor/storage/encode.h"

#include <float.h>

#define INLINED static inline __attribute__((always_inline))

enum { MOST_RUNS = LONGEST_BLOCK / RUN_LENGTH, LONGEST_SPAN = 2 * RUN_LENGTH, PARTS = 8 };

struct line {
    float scale, offset;
};

/* The elements that share a line, and the integers that they may have. */
struct span {
    const float *values;
    int count;
    float lowest, highest;
};

INLINED float nearest_integer(struct span span, float value) {
    const float shift = 0x1.8p23F; /* adding it rounds */
    value = value > span.lowest ? value : span.lowest;
    return ((value < span.highest ? value : span.highest) + shift) - shift;
}

INLINED float inverse_or_zero(float scale) {
    return fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
}

INLINED float sum_of_parts(const float *parts) {
    float sum = 0;
    for (int i = 0; i < PARTS; i++)
        sum += parts[i];
    return sum;
}

/* Moves the line to the best one for the integers that it gives, and returns that one's squared
 * error, less a constant. Sums are in parts, so that they vectorise. */
INLINED float refit(struct span span, bool has_offset, struct line *line) {
    float inverse = inverse_or_zero(line->scale), parts[4][PARTS] = {{0}};
    for (int first = 0; first < span.count; first += PARTS) {
        for (int i = 0; i < PARTS; i++) {
            float x = span.values[first + i];
            float q = nearest_integer(span, (x - line->offset) * inverse);
            parts[0][i] += q;
            parts[1][i] += x;
            parts[2][i] += q * q;
            parts[3][i] += q * x;
        }
    }
    float q = has_offset ? sum_of_parts(parts[0]) : 0, x = has_offset ? sum_of_parts(parts[1]) : 0;
    float spread = sum_of_parts(parts[2]) - q * q / (float)span.count;
    float overlap = sum_of_parts(parts[3]) - q * x / (float)span.count;
    line->scale = spread > 0 ? overlap / spread : 0;
    line->offset = (x - line->scale * q) / (float)span.count;
    return -overlap * line->scale;
}

/* Starts from the line through the extremes, and from a few that are steeper or flatter. Q4_K and
 * Q5_K have no offsets above 0. */
INLINED struct line fit(struct span span, struct format_traits traits) {
    static const float stretches[] = {0, -0.4F, 0.4F, 0.8F};
    float low = span.values[0], high = low;
    for (int i = 1; i < span.count; i++) {
        low = span.values[i] < low ? span.values[i] : low;
        high = span.values[i] > high ? span.values[i] : high;
    }
    bool has_offset = traits.offset_at >= 0, is_capped = has_offset && traits.factors_at >= 0;
    low = is_capped && low > 0 ? 0 : low;
    float extreme = -low > high ? low : high, least_error = INFINITY;
    struct line best = {0};
    for (int i = 0; i < (traits.bits < 8 ? (int)(sizeof stretches / sizeof *stretches) : 1); i++) {
        struct line start = {extreme / (span.lowest - stretches[i]), 0};
        if (has_offset)
            start = (struct line){(high - low) / (span.highest + stretches[i]), low};
        struct line line = start;
        float error = refit(span, has_offset, &line);
        if (i == 0 || error < least_error) {
            best = is_capped && (line.offset > 0 || line.scale < 0) ? start : line;
            least_error = error;
        }
    }
    return best;
}

/* Returns the value that it has kept. */
INLINED float put_f16(uint8_t *to, float value) {
    uint16_t bits = nearest_f16(value);
    memcpy(to, &bits, sizeof bits);
    return from_f16(bits);
}

/* The inverse of factors_of_run, for the run or the pair of runs that a line serves. */
INLINED void put_factors(neap_format format, uint8_t *at, int line, int scale, int offset) {
    if (format == NEAP_FORMAT_Q6_K) {
        at[line] = (uint8_t)scale;
    } else if (line < 4) {
        at[line] |= (uint8_t)scale;
        at[line + 4] |= (uint8_t)offset;
    } else {
        at[line + 4] = (uint8_t)((scale & 15) | (offset & 15) << 4);
        at[line - 4] |= (uint8_t)(scale >> 4 << 6);
        at[line] |= (uint8_t)(offset >> 4 << 6);
    }
}

/* Writes the lines to the block, and leaves them as it will give them. */
INLINED void put_lines(neap_format format, uint8_t *block, struct line *lines, int count) {
    struct format_traits traits = traits_of(format);
    struct span factors = {.lowest = 0, .highest = 63};
    if (format == NEAP_FORMAT_Q6_K)
        factors = (struct span){.lowest = -127, .highest = 127};
    struct line unit = lines[0];
    if (traits.factors_at >= 0) {
        unit = (struct line){0, 0};
        for (int i = 0; i < count; i++) {
            unit.scale = fmaxf(unit.scale, fabsf(lines[i].scale) / factors.highest);
            unit.offset = fmaxf(unit.offset, -lines[i].offset / factors.highest);
        }
    }
    unit.scale = put_f16(block + traits.scale_at, unit.scale);
    unit.offset = traits.offset_at >= 0 ? put_f16(block + traits.offset_at, unit.offset) : 0;
    if (traits.factors_at < 0) {
        lines[0] = unit;
        return;
    }
    for (int i = 0; i < count; i++) {
        float scale = nearest_integer(factors, lines[i].scale * inverse_or_zero(unit.scale));
        float offset = nearest_integer(factors, -lines[i].offset * inverse_or_zero(unit.offset));
        put_factors(format, block + traits.factors_at, i, (int)scale, (int)offset);
        lines[i] = (struct line){unit.scale * scale, -unit.offset * offset};
    }
}

INLINED void put_run(neap_format format, uint8_t *block, int run, struct span span,
                     struct line line) {
    struct format_traits traits = traits_of(format);
    struct run_layout at = layout_of_run(format, run);
    float inverse = inverse_or_zero(line.scale);
    uint8_t integers[RUN_LENGTH];
    for (int j = 0; j < RUN_LENGTH; j++)
        integers[j] =
            (uint8_t)((int)nearest_integer(span, (span.values[j] - line.offset) * inverse) +
                      zero_of(format));
    for (int j = 0; j < RUN_LENGTH; j++)
        block[at.low_at + j] |= format == NEAP_FORMAT_Q8_0
                                    ? integers[j]
                                    : (uint8_t)((integers[j] & 15) << at.low_shift);
    for (int j = 0; traits.high_at >= 0 && j < RUN_LENGTH; j++) {
        if (traits.factors_at >= 0)
            block[at.high_at + j] |= (uint8_t)(integers[j] >> 4 << at.high_shift);
        else
            block[at.high_at + j / 8] |= (uint8_t)(integers[j] >> 4 << j % 8);
    }
}

INLINED bool are_in_range(const float *values, int count) {
    bool is_good = true;
    for (int i = 0; i < count; i++)
        is_good &= fabsf(values[i]) <= 0x1p40F; /* far past any scale, and its square is finite */
    return is_good;
}

INLINED void encode_block(neap_format format, uint8_t *block, const float *values) {
    struct format_traits traits = traits_of(format);
    struct span span = {values, format == NEAP_FORMAT_Q6_K ? RUN_LENGTH : LONGEST_SPAN,
                        (float)-zero_of(format), (float)((1 << traits.bits) - 1 - zero_of(format))};
    if (format == NEAP_FORMAT_Q8_0) /* llama.cpp's kernels cannot negate -128 */
        span = (struct span){values, LONGEST_SPAN, -127, 127};
    memset(block, 0, (size_t)traits.bytes);
    if (!are_in_range(values, traits.elements)) {
        put_f16(block + traits.scale_at, INFINITY);
        return;
    }
    struct line lines[MOST_RUNS] = {{0}};
    int count = traits.elements / span.count;
    for (int i = 0; i < count; i++, span.values += span.count)
        lines[i] = fit(span, traits);
    put_lines(format, block, lines, count);
    span.values = values;
    for (int run = 0; run < traits.elements / RUN_LENGTH; run++, span.values += RUN_LENGTH)
        put_run(format, block, run, span, lines[run * RUN_LENGTH / span.count]);
}

INLINED void encode_in(neap_format format, uint8_t *to, const float *from, int64_t count) {
    struct format_traits traits = traits_of(format);
    for (int64_t i = 0; i < count; i += traits.elements, to += traits.bytes) {
        if (is_quantized(format))
            encode_block(format, to, from + i);
        else if (format == NEAP_FORMAT_F16)
            put_f16(to, from[i]);
        else if (format == NEAP_FORMAT_BF16)
            memcpy(to, &(uint16_t){nearest_bf16(from[i])}, sizeof(uint16_t));
        else
            memcpy(to, from + i, sizeof(float));
    }
}

void encode_elements(neap_format format, void *to, const float *from, int64_t count) {
#define ENCODE_CASE(NAME, ...) \
    case NEAP_FORMAT_##NAME: encode_in(NEAP_FORMAT_##NAME, to, from, count); break;
    switch (format) { FOR_EACH_FORMAT(ENCODE_CASE) }
#undef ENCODE_CASE
}

void decode_elements(neap_format format, float *to, const void *from, int64_t count) {
#define DECODE_CASE(NAME, ...)                                   \
    case NEAP_FORMAT_##NAME:                                     \
        for (int64_t i = 0; i < count; i++)                      \
            to[i] = format_element(NEAP_FORMAT_##NAME, from, i); \
        break;
    switch (format) { FOR_EACH_FORMAT(DECODE_CASE) }
#undef DECODE_CASE
}

/* Looks at the two bytes that have an exponent, in each of `count` items that lie `step` apart. */
INLINED int64_t find_full_exponent(const uint8_t *data, int64_t count, int64_t step,
                                   uint16_t exponent) {
    uint16_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits = two_bytes_at(data + i * step) & exponent;
        largest = bits > largest ? bits : largest;
    }
    for (int64_t i = 0; largest == exponent; i++)
        if ((two_bytes_at(data + i * step) & exponent) == exponent)
            return i;
    return -1;
}

int64_t find_bad_block(neap_format format, const void *data, int64_t count) {
    enum { BF16_EXPONENT = 0x7F80 };
    struct format_traits traits = traits_of(format);
    const uint8_t *bytes = data;
    if (format == NEAP_FORMAT_PLAIN)
        return find_full_exponent(bytes + 2, count, 4, BF16_EXPONENT);
    if (!is_quantized(format))
        return find_full_exponent(bytes, count, 2,
                                  format == NEAP_FORMAT_F16 ? F16_EXPONENT : BF16_EXPONENT);
    count /= traits.elements;
    int64_t bad = find_full_exponent(bytes + traits.scale_at, count, traits.bytes, F16_EXPONENT);
    if (bad < 0 && traits.offset_at >= 0)
        bad = find_full_exponent(bytes + traits.offset_at, count, traits.bytes, F16_EXPONENT);
    return bad < 0 ? bad : bad * traits.elements;
}
