/* What batch norm and group norm do with one plane. */
#ifndef NEAP_BACKENDS_CPU_VISION_NORM_PLANES_H
#define NEAP_BACKENDS_CPU_VISION_NORM_PLANES_H

#include "backends/cpu/simd/row.h"

/* For one plane: the sums of a weight w, and of w times x's deviation from a centre. The weight is
 * the deviation itself going forward, and dy going backward. */
struct moments {
    double plain, product;
};

/* What a plane goes through: (x - centre) * gain + shift, and perhaps a ReLU. */
struct map {
    real centre, gain, shift;
    bool relu;
};

VECTOR_INLINE reals affine(struct map map, reals deviation) {
    return multiply_add(deviation, splat(map.gain), splat(map.shift));
}

VECTOR_INLINE reals affine_gradient(struct map map, reals deviation, reals dy) {
    return map.relu ? zero_unless(affine(map, deviation) > 0, dy) : dy;
}

VECTOR_INLINE void add_terms(reals sums[2], const real *x, const real *dy, struct map map,
                             int64_t at, int64_t count) {
    fetch_ahead(x + at);
    if (dy)
        fetch_ahead(dy + at);
    reals deviation = keep_up_to(load_up_to(x + at, count) - map.centre, count, splat(0));
    reals weight = dy ? affine_gradient(map, deviation, load_up_to(dy + at, count)) : deviation;
    sums[0] += weight;
    sums[1] = multiply_add(weight, deviation, sums[1]);
}

VECTOR_INLINE struct moments moments_of(const real *x, const real *dy, struct map map,
                                        int64_t plane) {
    struct moments total = {0, 0};
    for (int64_t j = 0; j < plane;) {
        int64_t end = least(plane, j + (int64_t)TERMS_IN_F32 * CHAINED_LANES);
        reals sums[CHAINS][2] = {{{0}}};
        for (; j + CHAINED_LANES <= end; j += CHAINED_LANES) {
            UNROLLED
            for (int64_t chain = 0; chain < CHAINS; chain++)
                add_terms(sums[chain], x, dy, map, j + chain * LANES, LANES);
        }
        for (; j < end; j += LANES)
            add_terms(sums[0], x, dy, map, j, end - j);
        total.plain += sum_of_lanes((sums[0][0] + sums[1][0]) + (sums[2][0] + sums[3][0]));
        total.product += sum_of_lanes((sums[0][1] + sums[1][1]) + (sums[2][1] + sums[3][1]));
    }
    return total;
}

VECTOR_INLINE void add_moments(struct moments *sum, struct moments part) {
    sum->plain += part.plain;
    sum->product += part.product;
}

/* Where measuring starts from: the mean of a set's first plane. */
static inline real first_centre(const struct channel_norm_args *args, int64_t plane) {
    return (real)(row_sum(plain_term, (const real *)args->x + plane * args->plane, args->plane) /
                  (double)args->plane);
}

/* From the moments about the centre that is in the set's mean. They are accurate if that is within
 * about a deviation of the mean, and otherwise this returns false to ask for a second pass. */
static inline bool write_statistics(const struct channel_norm_args *args, int64_t set,
                                    struct moments total, int64_t planes) {
    double count = (double)(planes * args->plane), offset = total.plain / count;
    double variance = total.product / count - offset * offset;
    real *mean = (real *)args->mean + set;
    *mean = (real)(*mean + offset);
    ((real *)args->variance)[set] = variance < 0 ? 0 : (real)variance;
    return !(offset * offset > variance);
}

static inline real rstd_of(const struct channel_norm_args *args, int64_t set) {
    return (real)(1 / sqrt(((const real *)args->variance)[set] + args->eps));
}

static inline real scale_of(const struct channel_norm_args *args, int64_t channel) {
    return args->scale ? ((const real *)args->scale)[channel] : 1;
}

VECTOR_INLINE struct map map_of(const struct channel_norm_args *args, int64_t set, int64_t channel,
                                real rstd) {
    return (struct map){((const real *)args->mean)[set], rstd * scale_of(args, channel),
                        args->shift ? ((const real *)args->shift)[channel] : 0, args->relu};
}

VECTOR_INLINE struct moments measure_plane(const struct channel_norm_args *args, int64_t plane,
                                           real centre) {
    return moments_of((const real *)args->x + plane * args->plane, NULL,
                      (struct map){.centre = centre}, args->plane);
}

VECTOR_INLINE void normalise_plane(const struct channel_norm_args *args, int64_t plane,
                                   struct map map) {
    const real *x = (const real *)args->x + plane * args->plane;
    real *y = (real *)args->y + plane * args->plane;
    reals lowest = splat(map.relu ? 0 : -INFINITY);
    for (int64_t j = 0, left = args->plane; left > 0; j += LANES, left -= LANES) {
        fetch_ahead(x + j);
        fetch_ahead(y + j);
        store_up_to(y + j, larger(lowest, affine(map, load_up_to(x + j, left) - map.centre)), left);
    }
}

VECTOR_INLINE struct moments weigh_plane(const struct channel_norm_args *args, int64_t plane,
                                         struct map map) {
    int64_t at = plane * args->plane;
    return moments_of((const real *)args->x + at, (const real *)args->dy + at, map, args->plane);
}

/* What reaches dx through the statistics: offset + slope * the deviation. */
struct shared_gradient {
    real offset, slope;
};

/* From the set's moments, each times its channel's scale. */
static inline struct shared_gradient shared_gradient_of(const struct channel_norm_args *args,
                                                        struct moments total, int64_t planes,
                                                        double rstd) {
    double share = -rstd / (double)(planes * args->plane);
    return (struct shared_gradient){(real)(share * total.plain),
                                    (real)(share * total.product * rstd * rstd)};
}

VECTOR_INLINE void differentiate_plane(const struct channel_norm_args *args, int64_t plane,
                                       struct map map, struct shared_gradient shared) {
    int64_t at = plane * args->plane;
    const real *x = (const real *)args->x + at, *dy = (const real *)args->dy + at;
    real *dx = (real *)args->dx + at;
    bool is_fixed = args->fixed;
    for (int64_t j = 0, left = args->plane; left > 0; j += LANES, left -= LANES) {
        fetch_ahead(x + j);
        fetch_ahead(dy + j);
        fetch_ahead(dx + j);
        reals deviation = load_up_to(x + j, left) - map.centre;
        reals gradient = affine_gradient(map, deviation, load_up_to(dy + j, left));
        reals rest = is_fixed ? splat(0)
                              : multiply_add(deviation, splat(shared.slope), splat(shared.offset));
        store_up_to(dx + j, multiply_add(gradient, splat(map.gain), rest), left);
    }
}

/* For a product that has been scaled by rstd. */
static inline void add_weight_gradients(const struct channel_norm_args *args, int64_t channel,
                                        struct moments total) {
    if (args->dscale)
        add_real(REAL_DTYPE, args->dscale, channel, total.product);
    if (args->dshift)
        add_real(REAL_DTYPE, args->dshift, channel, total.plain);
}

/* batch_norm.c has the kernels for no groups, and planes of more than one element. */
size_t TUNED(batch_norm_scratch)(const struct channel_norm_args *args);
void TUNED(batch_norm)(const struct device *device, const struct channel_norm_args *args,
                       void *scratch);
void TUNED(batch_norm_backward)(const struct device *device, const struct channel_norm_args *args,
                                void *scratch);

#endif
