/* A loop for each usual pair of strides, so that it can be vectorised. Steps of 2 to 4 pick one
 * part of complex numbers, or one colour of pixels. */
#include "backends/cpu/simd/lines.h"

#include "backends/cpu/matmul/multiply.h"

/* Four elements at a time, since the loop's own steps would take longer than a single move. */
VECTOR_INLINE void move_strided(neap_dtype dtype, char *restrict to, int64_t to_stride,
                                const char *restrict from, int64_t from_stride, int64_t count) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        move_element(dtype, to, i * to_stride, from, i * from_stride);
}

/* In two loops, since the compiler can vectorise a step or a reversal, but not both. */
VECTOR_INLINE void move_mirrored(neap_dtype dtype, char *to, const char *from, int64_t step,
                                 int64_t count) {
    enum { PIECE = 256 };
    _Alignas(reals) char forwards[PIECE * sizeof(int64_t)];
    int64_t bytes = (int64_t)element_bytes(dtype);
    for (int64_t done = 0; done < count; done += PIECE) {
        int64_t piece = least(PIECE, count - done);
        move_strided(dtype, forwards, 1, from - (done + piece - 1) * step * bytes, step, piece);
        move_strided(dtype, to + done * bytes, 1, forwards + (piece - 1) * bytes, -1, piece);
    }
}

VECTOR_INLINE void spread_element(neap_dtype dtype, char *to, const char *from, int64_t count) {
    if (dtype == NEAP_U8) {
        memset(to, *from, (size_t)count);
        return;
    }
    uint64_t wide = 0;
    uint32_t narrow = 0;
    memcpy(dtype == NEAP_I64 ? (void *)&wide : (void *)&narrow, from, element_bytes(dtype));
    floats value =
        dtype == NEAP_I64 ? (floats)((wide_words){0} + wide) : (floats)((words){0} + narrow);
    count *= dtype == NEAP_I64 ? 2 : 1;
    if (count < LANES) {
        store_up_to(to, value, count);
        return;
    }
    for (int64_t i = 0; i + LANES < count; i += LANES)
        store(to + i * (int64_t)sizeof(float), value);
    store(to + (count - LANES) * (int64_t)sizeof(float), value);
}

VECTOR_INLINE void move_line(neap_dtype dtype, char *to, int64_t to_stride, const char *from,
                             int64_t from_stride, int64_t count) {
    switch (to_stride == 1 ? from_stride : INT64_MAX) {
    case -2: move_mirrored(dtype, to, from, 2, count); break;
    case -1: move_strided(dtype, to, 1, from, -1, count); break;
    case 1: move_bytes(to, from, count * (int64_t)element_bytes(dtype)); break;
    case 2: move_strided(dtype, to, 1, from, 2, count); break;
    case 3: move_strided(dtype, to, 1, from, 3, count); break;
    case 4: move_strided(dtype, to, 1, from, 4, count); break;
    default: move_strided(dtype, to, to_stride, from, from_stride, count);
    }
}

struct move {
    char *to;
    const char *from;
    const int64_t *to_starts, *from_starts;
    int64_t to_stride, from_stride, count;
};

VECTOR_INLINE void move_short_lines(neap_dtype dtype, struct move move, int64_t length) {
    for (int64_t i = 0; i < move.count; i++) {
        int64_t to_start = move.to_starts[i], from_start = move.from_starts[i];
        UNROLLED
        for (int64_t j = 0; j < length; j++)
            move_element(dtype, move.to, to_start + j * move.to_stride, move.from,
                         from_start + j * move.from_stride);
    }
}

VECTOR_INLINE void move_all(neap_dtype dtype, struct move move, int64_t length) {
    int64_t bytes = (int64_t)element_bytes(dtype);
    if (move.to_stride == 1 && move.from_stride == 0 && length >= SHORT_LINE) {
        for (int64_t i = 0; i < move.count; i++)
            spread_element(dtype, move.to + move.to_starts[i] * bytes,
                           move.from + move.from_starts[i] * bytes, length);
        return;
    }
    _Static_assert(SHORT_LINE == 6, "each short length has a case");
    switch (length) {
    case 2: move_short_lines(dtype, move, 2); break;
    case 3: move_short_lines(dtype, move, 3); break;
    case 4: move_short_lines(dtype, move, 4); break;
    case 5: move_short_lines(dtype, move, 5); break;
    default:
        for (int64_t i = 0; i < move.count; i++)
            move_line(dtype, move.to + move.to_starts[i] * bytes, move.to_stride,
                      move.from + move.from_starts[i] * bytes, move.from_stride, length);
    }
}

void ONCE(move_lines)(char *to, const struct lines *to_lines, char *from,
                      const struct lines *from_lines, int64_t count, int64_t length) {
    struct move move = {
        to,   from, to_lines->starts, from_lines->starts, to_lines->stride, from_lines->stride,
        count};
    int64_t bytes = most(to_lines->element_bytes, from_lines->element_bytes);
    if (from_lines->are_evenly_spaced && bytes > 1 && count >= QUAD_LANES && move.to_stride == 1 &&
        move.from_stride > 1 && move.from_starts[1] == 1)
        (bytes == sizeof(float) ? TUNED(transpose_array) : IN_F64(transpose_array))(
            to, move.to_starts[1], from, move.from_stride, length, count);
    else if (bytes == sizeof(int64_t))
        move_all(NEAP_I64, move, length);
    else if (bytes == sizeof(int32_t))
        move_all(NEAP_I32, move, length);
    else
        move_all(NEAP_U8, move, length);
}
