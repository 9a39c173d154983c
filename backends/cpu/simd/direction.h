/* Sines and cosines on vectors of f64, to about 1e-15 plus the rounding of the angle. */
#ifndef NEAP_BACKENDS_CPU_SIMD_DIRECTION_H
#define NEAP_BACKENDS_CPU_SIMD_DIRECTION_H

#include "backends/cpu/simd/vector.h"

struct direction {
    doubles cosine, sine;
};

/* Taylor's series for cos(x) if `last` is even, and for sin(x) / x if it is odd. */
VECTOR_INLINE doubles taylor_series(doubles square, int last) {
    doubles sum = (doubles){0} + 1;
    UNROLLED
    for (int n = last; n > 1; n -= 2)
        sum = 1 - sum * (square * (1.0 / (n * (n - 1))));
    return sum;
}

/* x - whole * pi / 2. All parts of that constant but the last are so short that their products are
 * exact. */
VECTOR_INLINE doubles less_quarter_turns(doubles x, doubles whole) {
    x -= whole * 0x1.921fb544p0;
    return BY_DTYPE(x - whole * 0x1.0b4611a626331p-34,
                    x - whole * 0x1.0b4611a6p-34 - whole * 0x1.3198a2e037073p-69);
}

/* `whole` is the nearest number of quarter turns, and `quarters` has its two lowest bits. */
VECTOR_INLINE struct direction direction_near(doubles radians, doubles whole, wide_words quarters) {
    doubles rest = less_quarter_turns(radians, whole);
    wide_words cosine = (wide_words)taylor_series(rest * rest, 16);
    wide_words sine = (wide_words)(rest * taylor_series(rest * rest, 15));
    /* Each quarter turn swaps the two and negates the new cosine. */
    wide_words swap = (cosine ^ sine) & -(quarters & 1);
    return (struct direction){(doubles)(cosine ^ swap ^ ((quarters + 1) >> 1 << 63)),
                              (doubles)(sine ^ swap ^ (quarters >> 1 << 63))};
}

/* For an angle below 2^51 in size. */
VECTOR_INLINE struct direction direction_at(doubles radians) {
    const double rounder = 0x1.8p52; /* leaves the nearest integer in a sum's low bits */
    doubles shifted = radians * M_2_PI + rounder;
    return direction_near(radians, shifted - rounder, (wide_words)shifted);
}

#endif
