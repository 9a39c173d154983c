/* Batch norm and group norm, a set at a time, so that the later passes find it in cache. */
#include "backends/cpu/simd/row.h"
#include "backends/cpu/vision/column_norm.h"

/* The loops that each element goes through, and how much of a plane is fetched ahead. */
enum { PASSES = 2, PREFETCHED_REALS = 8 * CACHE_LINE };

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

struct channel_norm {
    const struct channel_norm_args *args;
    struct plane_sets sets;
    struct moments *of_plane; /* backward's, with the product scaled by rstd */
};

struct member {
    int64_t plane, at, channel; /* `at` is its first element */
};

static struct member first_member(const struct channel_norm *job, int64_t set) {
    int64_t plane = member_plane(job->sets, set, 0);
    return (struct member){plane, plane * job->args->plane, plane % job->args->channels};
}

VECTOR_INLINE void advance(const struct channel_norm *job, struct member *member) {
    member->plane += job->sets.member_step;
    member->at = member->plane * job->args->plane;
    member->channel += job->args->groups > 0;
}

#define FOR_EACH_MEMBER(job, set, member)                                           \
    for (struct member member = first_member(job, set);                             \
         (member).plane <= member_plane((job)->sets, set, (job)->sets.members - 1); \
         advance(job, &(member)))

/* A channel's planes lie far apart, where the hardware does not look for the next. */
VECTOR_INLINE void prefetch_next(const struct channel_norm *job, const real *array,
                                 struct member member) {
    advance(job, &member);
    if (member.plane >= job->args->batch * job->args->channels)
        return;
    for (int64_t j = 0; j < least(job->args->plane, PREFETCHED_REALS); j += CACHE_LINE)
        __builtin_prefetch(array + member.at + j);
}

/* Returns the mean's distance from the centre, and the variance. */
static struct moments measure_from(const struct channel_norm *job, int64_t set, real centre) {
    const real *x = job->args->x;
    struct moments total = {0, 0};
    FOR_EACH_MEMBER(job, set, member) {
        prefetch_next(job, x, member);
        struct moments part =
            moments_of(x + member.at, NULL, (struct map){.centre = centre}, job->args->plane);
        total.plain += part.plain;
        total.product += part.product;
    }
    double count = (double)(job->sets.members * job->args->plane), offset = total.plain / count;
    return (struct moments){offset, total.product / count - offset * offset};
}

/* One pass is accurate if its centre is within about a deviation of the mean. The first plane's
 * mean usually is, and otherwise a second pass starts from the mean that the first one found. */
static void measure(const struct channel_norm *job, int64_t set) {
    const struct channel_norm_args *args = job->args;
    const real *first = (const real *)args->x + first_member(job, set).at;
    real centre = (real)(row_sum(plain_term, first, args->plane) / (double)args->plane);
    struct moments found = measure_from(job, set, centre);
    if (found.plain * found.plain > found.product) {
        centre += (real)found.plain;
        found = measure_from(job, set, centre);
    }
    ((real *)args->mean)[set] = (real)(centre + found.plain);
    ((real *)args->variance)[set] = found.product < 0 ? 0 : (real)found.product;
}

static real rstd_of(const struct channel_norm_args *args, int64_t set) {
    return (real)(1 / sqrt(((const real *)args->variance)[set] + args->eps));
}

static inline real weight_at(const real *weight, struct member member, real absent) {
    return weight ? weight[member.channel] : absent;
}

VECTOR_INLINE struct map map_of(const struct channel_norm_args *args, struct member member,
                                real mean, real rstd) {
    return (struct map){mean, rstd * weight_at(args->scale, member, 1),
                        weight_at(args->shift, member, 0), args->relu};
}

static void normalise_task(const void *channel_norm, struct task task) {
    const struct channel_norm *job = channel_norm;
    const struct channel_norm_args *args = job->args;
    struct range sets = share_of(task, job->sets.count, 1);
    for (int64_t set = sets.first; set < sets.end; set++) {
        if (!args->fixed)
            measure(job, set);
        real mean = ((const real *)args->mean)[set], rstd = rstd_of(args, set);
        FOR_EACH_MEMBER(job, set, member) {
            const real *x = (const real *)args->x + member.at;
            real *y = (real *)args->y + member.at;
            struct map map = map_of(args, member, mean, rstd);
            reals lowest = splat(map.relu ? 0 : -INFINITY);
            prefetch_next(job, args->y, member);
            for (int64_t j = 0, left = args->plane; left > 0; j += LANES, left -= LANES)
                store_up_to(y + j, larger(lowest, affine(map, load_up_to(x + j, left) - mean)),
                            left);
        }
    }
}

static void run_sets(const struct device *device, task_function *function,
                     const struct channel_norm *job) {
    int64_t elements = PASSES * job->sets.members * round_up(job->args->plane, LANES);
    run_tasks(device, tasks_for(device, job->sets.count, elements), function, job);
}

void TUNED(channel_norm)(struct device *device, const struct channel_norm_args *args,
                         void *scratch) {
    if (suits_columns(args))
        TUNED(column_norm)(device, args);
    else
        run_sets(device, normalise_task, &(struct channel_norm){args, plane_sets_of(args), NULL});
}

/* Fills in each member's moments, and returns the mean over the set of each times its scale. */
static struct moments weigh_set(const struct channel_norm *job, int64_t set) {
    const struct channel_norm_args *args = job->args;
    const real *x = args->x, *dy = args->dy;
    real mean = ((const real *)args->mean)[set], rstd = rstd_of(args, set);
    double share = 1 / (double)(job->sets.members * args->plane);
    struct moments total = {0, 0};
    FOR_EACH_MEMBER(job, set, member) {
        prefetch_next(job, x, member);
        prefetch_next(job, dy, member);
        struct moments part = moments_of(x + member.at, dy + member.at,
                                         map_of(args, member, mean, rstd), args->plane);
        part.product *= rstd;
        job->of_plane[member.plane] = part;
        total.plain += part.plain * weight_at(args->scale, member, 1);
        total.product += part.product * weight_at(args->scale, member, 1);
    }
    return (struct moments){total.plain * share, total.product * share};
}

static void write_input_gradient(const struct channel_norm *job, int64_t set,
                                 struct moments through) {
    const struct channel_norm_args *args = job->args;
    real mean = ((const real *)args->mean)[set], rstd = rstd_of(args, set);
    reals offset = splat((real)(-through.plain * rstd));
    reals slope = splat((real)(-through.product * rstd * rstd));
    FOR_EACH_MEMBER(job, set, member) {
        const real *x = (const real *)args->x + member.at;
        const real *dy = (const real *)args->dy + member.at;
        real *dx = (real *)args->dx + member.at;
        struct map map = map_of(args, member, mean, rstd);
        prefetch_next(job, args->dx, member);
        for (int64_t j = 0, left = args->plane; left > 0; j += LANES, left -= LANES) {
            reals deviation = load_up_to(x + j, left) - mean;
            reals gradient = affine_gradient(map, deviation, load_up_to(dy + j, left));
            reals shared = args->fixed ? splat(0) : multiply_add(deviation, slope, offset);
            store_up_to(dx + j, multiply_add(gradient, splat(map.gain), shared), left);
        }
    }
}

static void backward_task(const void *channel_norm, struct task task) {
    const struct channel_norm *job = channel_norm;
    struct range sets = share_of(task, job->sets.count, 1);
    for (int64_t set = sets.first; set < sets.end; set++) {
        struct moments through = weigh_set(job, set);
        if (job->args->dx)
            write_input_gradient(job, set, through);
    }
}

size_t TUNED(channel_norm_backward_scratch)(const struct device *device,
                                            const struct channel_norm_args *args) {
    size_t planes = (size_t)(args->batch * args->channels);
    return !suits_columns(args) ? planes * sizeof(struct moments) : 0;
}

void TUNED(channel_norm_backward)(struct device *device, const struct channel_norm_args *args,
                                  void *scratch) {
    if (suits_columns(args)) {
        TUNED(column_norm_backward)(device, args);
        return;
    }
    struct moments *sums = scratch;
    run_sets(device, backward_task, &(struct channel_norm){args, plane_sets_of(args), sums});
    for (int64_t example = 1; example < args->batch; example++) {
        for (int64_t channel = 0; channel < args->channels; channel++) {
            sums[channel].plain += sums[example * args->channels + channel].plain;
            sums[channel].product += sums[example * args->channels + channel].product;
        }
    }
    for (int64_t channel = 0; channel < args->channels; channel++) {
        if (args->dscale)
            add_real(REAL_DTYPE, args->dscale, channel, sums[channel].product);
        if (args->dshift)
            add_real(REAL_DTYPE, args->dshift, channel, sums[channel].plain);
    }
}
