/* The arithmetic of exact_scale.h, in loops over neighbouring elements that the compiler
 * vectorises. */
#include "backends/kernels/math/exact_scale.h"

#include "backends/cpu/simd/tuned.h"
#include "neap/context.h"

enum { STRIP = 128 }; /* of columns, or of a shear's lines */

/* A loop over one element is worth about this many simple ones. */
enum { SCALE_WORK = 8 };

struct job {
    const void *args;
    struct scale_tally *tallies; /* one for each task */
    float *scratch;
};

static struct scale_tally join_scale_tallies(const struct scale_tally *tallies, int count) {
    struct scale_tally all = {0};
    for (int i = 0; i < count; i++) {
        all.peak = (uint32_t)most(all.peak, tallies[i].peak);
        all.bad_factors |= tallies[i].bad_factors;
    }
    return all;
}

VECTOR_INLINE void scale_run(const struct stream_scale_args *args, struct range run, uint32_t radix,
                             uint32_t *restrict digits, struct scale_tally *tally, bool divide) {
    uint64_t *restrict stream = (uint64_t *)args->stream + run.first;
    const float *restrict factors = (const float *)args->factor + run.first;
    float smallest = (float)args->least, unit = 1 / stream_units(args->fraction_bits);
    struct scale_tally own = *tally;
    for (int64_t i = 0; i < run.end - run.first; i++) {
        struct factor_parts factor = split_factor(factors[i], smallest);
        tally_scaling(&own, stream[i], factors[i], smallest, unit);
        stream[i] =
            (divide ? unscale_element : scale_element)(stream[i], factor, radix, &digits[i]);
    }
    *tally = own;
}

VECTOR_INLINE void scale_strip(const struct stream_scale_args *args, int64_t column, int64_t width,
                               struct scale_tally *tally, bool divide) {
    struct digit_packing packing = args->packing;
    uint32_t kept[STRIP] = {0}, digits[STRIP];
    if (divide && args->lost)
        memcpy(kept, args->lost + column, (size_t)width * sizeof *kept);
    for (int chain = 0; chain < packing.chains; chain++) {
        int shift = chain * packing.bits;
        for (int64_t i = 0; i < STRIP; i++)
            digits[i] = divide ? (kept[i] >> shift) & ((1U << packing.bits) - 1) : 0;
        for (int done = 0; done < packing.length; done++) {
            int link = divide ? packing.length - 1 - done : done;
            int64_t first = (chain * packing.length + link) * args->columns + column;
            if (first < args->count)
                scale_run(args, (struct range){first, least(first + width, args->count)},
                          packing.radices[link], digits, tally, divide);
        }
        for (int64_t i = 0; !divide && i < STRIP; i++)
            kept[i] |= digits[i] << shift;
    }
    if (!divide && args->lost)
        memcpy(args->lost + column, kept, (size_t)width * sizeof *kept);
}

static void scale_task(const void *scaling, struct task task) {
    const struct job *job = scaling;
    const struct stream_scale_args *args = job->args;
    struct range share = share_of(task, args->columns, CACHE_LINE);
    struct scale_tally tally = {0};
    for (int64_t column = share.first; column < share.end; column += STRIP) {
        if (args->divide)
            scale_strip(args, column, least(STRIP, share.end - column), &tally, true);
        else
            scale_strip(args, column, least(STRIP, share.end - column), &tally, false);
    }
    job->tallies[task.index] = tally;
}

void TUNED(stream_scale)(struct device *device, const struct stream_scale_args *args,
                         void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_stream_scale(device, args, scratch);
        return;
    }
    struct scale_tally tallies[NEAP_MAX_THREADS];
    int tasks = tasks_for(device, args->count, SCALE_WORK);
    run_tasks(device, tasks, scale_task, &(struct job){args, tallies, NULL});
    report_scaling(args, join_scale_tallies(tallies, tasks));
}

/* A strip of lines that are `stride` apart. `values` is [size, STRIP]. */
VECTOR_INLINE uint32_t shear_strip(const struct stream_shear_args *args, uint64_t *restrict x,
                                   int64_t width, int64_t stride, float *restrict values) {
    int64_t size = args->size, inner = args->inner;
    float units = stream_units(args->fraction_bits), sign = args->subtract ? -1 : 1;
    uint32_t peak = 0;
    /* In this order a sum needs only rows that are done, and keeps or restores what they were. */
    for (int64_t done = 0; done < size; done++) {
        int64_t i = args->lower ? done : size - 1 - done;
        const float *weights = (const float *)args->matrix + i * size;
        float sums[STRIP] = {0};
        for (int64_t j = args->lower ? 0 : i + 1; j < (args->lower ? i : size); j++)
            for (int64_t k = 0; k < STRIP; k++)
                sums[k] += weights[j] * values[j * STRIP + k];
        uint64_t *row = x + i * inner, keeps = args->subtract ? 0 : UINT64_MAX;
        for (int64_t k = 0; k < width; k++) {
            uint64_t before = row[k * stride];
            uint32_t own = stream_magnitude((int64_t)before, sums[k], units);
            peak = own > peak ? own : peak;
            row[k * stride] = before + estimate((double)(sign * sums[k] * units));
            values[i * STRIP + k] =
                (float)(int64_t)((before & keeps) | (row[k * stride] & ~keeps)) * (1 / units);
        }
    }
    return peak;
}

static int64_t count_strips(const struct stream_shear_args *args) {
    return args->inner == 1 ? divide_up(args->outer, STRIP)
                            : args->outer * divide_up(args->inner, STRIP);
}

static int shear_tasks(const struct device *device, const struct stream_shear_args *args) {
    return few_tasks_for(device, count_strips(args), STRIP * args->size * (1 + args->size / LANES));
}

static void shear_task(const void *shearing, struct task task) {
    const struct job *job = shearing;
    const struct stream_shear_args *args = job->args;
    float *values = job->scratch + task.index * args->size * STRIP;
    memset(values, 0, (size_t)args->size * STRIP * sizeof *values);
    struct range share = share_of(task, count_strips(args), 1);
    int64_t each = divide_up(args->inner, STRIP), peak = 0;
    for (int64_t strip = share.first; strip < share.end; strip++) {
        uint64_t *x = args->stream;
        int64_t first = args->inner == 1 ? strip * STRIP : strip % each * STRIP;
        if (args->inner == 1)
            peak = most(peak, shear_strip(args, x + first * args->size,
                                          least(STRIP, args->outer - first), args->size, values));
        else
            peak = most(peak, shear_strip(args, x + strip / each * args->size * args->inner + first,
                                          least(STRIP, args->inner - first), 1, values));
    }
    job->tallies[task.index] = (struct scale_tally){.peak = (uint32_t)peak};
}

size_t TUNED(stream_shear_scratch)(const struct device *device,
                                   const struct stream_shear_args *args) {
    return args->dtype == NEAP_F32
               ? (size_t)(shear_tasks(device, args) * args->size) * STRIP * sizeof(float)
               : 0;
}

void TUNED(stream_shear)(struct device *device, const struct stream_shear_args *args,
                         void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_stream_shear(device, args, scratch);
        return;
    }
    struct scale_tally tallies[NEAP_MAX_THREADS];
    int tasks = shear_tasks(device, args);
    run_tasks(device, tasks, shear_task, &(struct job){args, tallies, scratch});
    report_peak(args->watch, args->fault, args->fraction_bits,
                join_scale_tallies(tallies, tasks).peak);
}
