/* The transforms of Winograd's F(4x4, 3x3), which convolves a tile of 6 by 6 inputs into 4 by 4
 * outputs with 36 products in place of 144:
 *
 *     y = A' [(G w G') * (B' x B)] A        dw = G' [(A dy A') * (B' x B)] G
 *
 * Each transform is one rule for a line, applied down and then across, to a vector of channels. The
 * polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. These points are exact in binary, and
 * round several times less than the textbook's 1 and 2. */
#ifndef NEAP_BACKENDS_CPU_VISION_WINOGRAD_TILE_H
#define NEAP_BACKENDS_CPU_VISION_WINOGRAD_TILE_H

#include "backends/cpu/simd/tuned.h"

enum { WINDOW_SIDE = 3, OUT_SIDE = 4, IN_SIDE = OUT_SIDE + WINDOW_SIDE - 1 };
enum { TAPS = WINDOW_SIDE * WINDOW_SIDE, POINTS = IN_SIDE * IN_SIDE };

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Lagrange's weights for the points. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

typedef void line_rule(floats *to, const floats *from);

/* base + factor * term */
VECTOR_INLINE floats plus(floats base, float factor, floats term) {
    return multiply_add(splat(factor), term, base);
}

/* A polynomial at a point and at its opposite, from its even and odd parts. */
VECTOR_INLINE void at_both_signs(floats to[2], floats even, float point, floats odd) {
    to[0] = plus(even, point, odd);
    to[1] = plus(even, -point, odd);
}

/* B' */
VECTOR_INLINE void input_to_points(floats *to, const floats *x) {
    to[0] = plus(plus(x[4], -(NEAR2 + FAR2), x[2]), NEAR2 * FAR2, x[0]);
    at_both_signs(to + 1, plus(x[4], -FAR2, x[2]), NEAR, plus(x[3], -FAR2, x[1]));
    at_both_signs(to + 3, plus(x[4], -NEAR2, x[2]), FAR, plus(x[3], -NEAR2, x[1]));
    to[5] = plus(plus(x[5], -(NEAR2 + FAR2), x[3]), NEAR2 * FAR2, x[1]);
}

/* G */
VECTOR_INLINE void window_to_points(floats *to, const floats *w) {
    to[0] = w[0] * AT_ZERO;
    at_both_signs(to + 1, plus(w[0], NEAR2, w[2]) * AT_NEAR, NEAR * AT_NEAR, w[1]);
    at_both_signs(to + 3, plus(w[0], FAR2, w[2]) * AT_FAR, FAR * AT_FAR, w[1]);
    to[5] = w[2];
}

/* A */
VECTOR_INLINE void output_to_points(floats *to, const floats *y) {
    to[0] = y[0];
    at_both_signs(to + 1, plus(y[0], NEAR2, y[2]), NEAR, plus(y[1], NEAR2, y[3]));
    at_both_signs(to + 3, plus(y[0], FAR2, y[2]), FAR, plus(y[1], FAR2, y[3]));
    to[5] = y[3];
}

/* A' */
VECTOR_INLINE void points_to_output(floats *y, const floats *at) {
    floats near_even = at[1] + at[2], near_odd = at[1] - at[2];
    floats far_even = at[3] + at[4], far_odd = at[3] - at[4];
    y[0] = at[0] + near_even + far_even;
    y[1] = plus(near_odd * NEAR, FAR, far_odd);
    y[2] = plus(near_even * NEAR2, FAR2, far_even);
    y[3] = plus(plus(at[5], NEAR * NEAR2, near_odd), FAR * FAR2, far_odd);
}

/* G' */
VECTOR_INLINE void points_to_window(floats *w, const floats *at) {
    floats near_even = (at[1] + at[2]) * AT_NEAR, far_even = (at[3] + at[4]) * AT_FAR;
    w[0] = plus(near_even + far_even, AT_ZERO, at[0]);
    w[1] = plus((at[1] - at[2]) * (NEAR * AT_NEAR), FAR * AT_FAR, at[3] - at[4]);
    w[2] = plus(plus(at[5], NEAR2, near_even), FAR2, far_even);
}

/* A square of `side` by `side` runs of channels. */
struct square {
    float *data;
    int64_t down, across;
    int side;
};

/* The points of a tile, each in a matrix of its own. */
static inline struct square points_from(float *first, int64_t matrix_floats) {
    return (struct square){first, IN_SIDE * matrix_floats, matrix_floats, IN_SIDE};
}

/* The rule and the sides are constants wherever this is inlined. */
VECTOR_INLINE void transform(line_rule *rule, struct square to, struct square from,
                             int64_t channels) {
    for (int64_t channel = 0; channel < channels; channel += LANES) {
        floats halfway[IN_SIDE][IN_SIDE], line[IN_SIDE], result[IN_SIDE];
        UNROLLED
        for (int j = 0; j < from.side; j++) {
            UNROLLED
            for (int i = 0; i < from.side; i++)
                line[i] = load(from.data + channel + i * from.down + j * from.across);
            rule(halfway[j], line);
        }
        UNROLLED
        for (int i = 0; i < to.side; i++) {
            UNROLLED
            for (int j = 0; j < from.side; j++)
                line[j] = halfway[j][i];
            rule(result, line);
            UNROLLED
            for (int j = 0; j < to.side; j++)
                store(to.data + channel + i * to.down + j * to.across, result[j]);
        }
    }
}

#endif
