/* The products of Winograd's method. */
#include "backends/cpu/vision/winograd_products.h"

/* Sizes are constants wherever the functions below are inlined, so that this stays in registers. */
typedef floats tile_sums[2 * TILE_ROWS][TILE_VECTORS];

/* Where each vector of a row of channels lies. */
struct vectors {
    float *at[TILE_VECTORS];
};

VECTOR_INLINE struct vectors vectors_from(float *groups, int64_t stride, int64_t channel,
                                          int count) {
    struct vectors row = {{NULL}};
    UNROLLED
    for (int64_t j = 0; j < count; j++)
        row.at[j] = groups + channel_offset(channel + j * LANES, stride);
    return row;
}

/* Adds a column, whose elements are `down` apart, times the row at `across` + `offset`. */
VECTOR_INLINE void add_products(tile_sums sums, int rows, int vectors, const float *column,
                                int64_t down, struct vectors across, int64_t offset) {
    floats row[TILE_VECTORS];
    UNROLLED
    for (int j = 0; j < vectors; j++)
        row[j] = load(across.at[j] + offset);
    UNROLLED
    for (int64_t i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++)
            sums[i][j] = multiply_add(splat(column[i * down]), row[j], sums[i][j]);
    }
}

VECTOR_INLINE void store_sums(tile_sums sums, int rows, int vectors, struct vectors to, bool adds) {
    UNROLLED
    for (int64_t i = 0; i < rows; i++) {
        UNROLLED
        for (int j = 0; j < vectors; j++) {
            float *at = to.at[j] + i * GROUP;
            store(at, adds ? load(at) + sums[i][j] : sums[i][j]);
        }
    }
}

VECTOR_INLINE struct vectors weights_from(const struct point_product *p, int64_t input,
                                          int64_t output, int count) {
    return vectors_from(p->weight + input * GROUP, p->inputs * GROUP, output, count);
}

VECTOR_INLINE void convolve_outputs(const struct point_product *p, int64_t output, int rows,
                                    int vectors) {
    for (int64_t tile = 0; tile < p->tiles; tile += rows) {
        tile_sums sums = {{{0}}};
        for (int64_t first = 0; first < p->inputs; first += GROUP) {
            const float *in = p->in + point_offset(tile, first);
            struct vectors weight = weights_from(p, first, output, vectors);
#pragma GCC unroll 2
            for (int64_t input = 0; input < GROUP; input++) {
                add_products(sums, rows, vectors, in + input, GROUP, weight, input * GROUP);
            }
        }
        store_sums(sums, rows, vectors,
                   vectors_from(p->out + tile * GROUP, GROUP_FLOATS, output, vectors), false);
    }
}

/* With a single vector of outputs, each multiply-add would need a load of its own, and 512-bit
 * loads are the slower of the two. So inputs are broadcast in pairs, against each half of the
 * outputs with its lanes doubled. The sums' even lanes are for the pair's first input. */
VECTOR_INLINE void add_pair_products(tile_sums sums, int rows, const float *pairs, int64_t down,
                                     floats for_first, floats for_second) {
    floats low = zip_low(for_first, for_second), high = zip_high(for_first, for_second);
    UNROLLED
    for (int64_t i = 0; i < rows; i++) {
        uint64_t both;
        memcpy(&both, pairs + i * down, sizeof both);
        floats pair = (floats)((wide_words){0} + both);
        sums[i][0] = multiply_add(pair, low, sums[i][0]);
        sums[i][1] = multiply_add(pair, high, sums[i][1]);
    }
}

VECTOR_INLINE floats of_first(const floats halves[2]) {
#define EVEN(first) (first), (first) + 2, (first) + LANES, (first) + 2 + LANES
    return SHUFFLE(halves[0], halves[1], EVEN);
#undef EVEN
}

VECTOR_INLINE floats of_second(const floats halves[2]) {
#define ODD(first) (first) + 1, (first) + 3, (first) + 1 + LANES, (first) + 3 + LANES
    return SHUFFLE(halves[0], halves[1], ODD);
#undef ODD
}

static void convolve_one_vector(const struct point_product *p, int64_t output) {
    enum { ROWS = 2 * TILE_ROWS };
    for (int64_t tile = 0; tile < p->tiles; tile += ROWS) {
        tile_sums sums = {{{0}}};
        for (int64_t first = 0; first < p->inputs; first += GROUP) {
            const float *in = p->in + point_offset(tile, first);
            const float *weight = weights_from(p, first, output, 1).at[0];
#pragma GCC unroll 1
            for (int64_t input = 0; input < GROUP; input += 2)
                add_pair_products(sums, ROWS, in + input, GROUP, load(weight + input * GROUP),
                                  load(weight + (input + 1) * GROUP));
        }
        float *out = p->out + point_offset(tile, output);
        UNROLLED
        for (int64_t i = 0; i < ROWS; i++)
            store(out + i * GROUP, of_first(sums[i]) + of_second(sums[i]));
    }
}

/* A tile is narrower than usual only where the usual one is wider than a group. */
static int vectors_at(const struct point_product *product, int64_t output) {
    int64_t left = (product->outputs - output) / LANES;
    if (left >= TILE_VECTORS || TILE_VECTORS * LANES <= GROUP)
        return TILE_VECTORS;
    return left >= 2 ? 2 : 1;
}

void TUNED(convolve_point)(const struct point_product *product) {
    _Static_assert(TILES_PER_BLOCK % (2 * TILE_ROWS) == 0, "a block holds whole register tiles");
    for (int64_t output = 0, vectors; output < product->outputs; output += vectors * LANES) {
        vectors = vectors_at(product, output);
        if (vectors == TILE_VECTORS)
            convolve_outputs(product, output, TILE_ROWS, TILE_VECTORS);
        else if (vectors == 2)
            convolve_outputs(product, output, 2 * TILE_ROWS, 2);
        else
            convolve_one_vector(product, output);
    }
}

VECTOR_INLINE void correlate_channels(const struct point_product *p, int64_t input, int rows,
                                      int64_t output, int vectors) {
    tile_sums sums = {{{0}}};
    const float *in = p->in + point_offset(0, input);
    struct vectors out = vectors_from(p->out, GROUP_FLOATS, output, vectors);
#pragma GCC unroll 2
    for (int64_t at = 0, end = p->tiles * GROUP; at < end; at += GROUP) {
        add_products(sums, rows, vectors, in + at, 1, out, at);
    }
    store_sums(sums, rows, vectors, weights_from(p, input, output, vectors), true);
}

static void correlate_one_vector(const struct point_product *p, int64_t input, int64_t output) {
    enum { ROWS = GROUP / 2 };
    tile_sums sums = {{{0}}};
    const float *in = p->in + point_offset(0, input), *out = p->out + point_offset(0, output);
    for (int64_t at = 0, end = p->tiles * GROUP; at < end; at += GROUP)
        add_pair_products(sums, ROWS, in + at, 2, load(out + at), load(out + at));
    float *weight = weights_from(p, input, output, 1).at[0];
    UNROLLED
    for (int64_t i = 0; i < ROWS; i++, weight += (int64_t)2 * GROUP) {
        store(weight, load(weight) + of_first(sums[i]));
        store(weight + GROUP, load(weight + GROUP) + of_second(sums[i]));
    }
}

void TUNED(correlate_point)(const struct point_product *product) {
    for (int64_t output = 0, vectors; output < product->outputs; output += vectors * LANES) {
        vectors = vectors_at(product, output);
        for (int64_t input = 0; input < product->inputs; input += GROUP) {
            if (vectors == TILE_VECTORS) { /* a group is 6 + 5 + 5 */
                correlate_channels(product, input, 6, output, TILE_VECTORS);
                for (int first = 6; first < GROUP; first += 5)
                    correlate_channels(product, input + first, 5, output, TILE_VECTORS);
            } else if (vectors == 2) {
                for (int first = 0; first < GROUP; first += GROUP / 2)
                    correlate_channels(product, input + first, GROUP / 2, output, 2);
            } else {
                correlate_one_vector(product, input, output);
            }
        }
    }
}
