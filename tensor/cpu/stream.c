/* The arithmetic of fixed_point.h on vectors, with the very same bits. */
#include "tensor/cpu/tuned.h"
#include "tensor/fixed_point.h"

#include "neap/context.h"

VECTOR_INLINE words quantize_lanes(floats delta, float units) {
    floats scaled = delta * units, size = absolute(scaled);
    /* From 2^23 on every float is whole, so adding that much rounds a smaller one. */
    floats rounder = with_sign_of(scaled, zero_unless(size < 0x1p23F, splat(0x1p23F)));
    return (words) __builtin_convertvector(
        zero_unless(size < STREAM_LIMIT, scaled + rounder - rounder), ints);
}

/* `salts` are the elements' indices times CHECKSUM_POSITION_FACTOR. */
VECTOR_INLINE words checksum_terms(words salts, words values) {
    words mixed = (values ^ salts) * CHECKSUM_MIX_FACTOR;
    return mixed ^ (mixed >> CHECKSUM_MIX_SHIFT);
}

VECTOR_INLINE ints raise_peaks(ints peaks, floats values) {
    ints bits = (ints)absolute(values);
    return (ints)choose(bits > peaks, (floats)bits, (floats)peaks);
}

struct findings {
    uint32_t checksum, peak;
};

struct stream_add {
    const struct stream_add_args *args;
    struct findings *findings; /* one for each task */
};

static void stream_add_task(const void *stream_add, struct task task) {
    const struct stream_add *job = stream_add;
    const struct stream_add_args args = *job->args;
    const float *deltas = args.delta;
    uint32_t *stream = args.stream;
    float units = stream_units(args.fraction_bits), unit = 1 / units;
    struct range share = share_of(task, args.count, CACHE_LINE);

    words salts =
        ((words)lane_numbers() + (uint32_t)(args.first + share.first)) * CHECKSUM_POSITION_FACTOR;
    words checksums = {0};
    ints peaks = {0};
    for (int64_t i = share.first, left = share.end - i; left > 0; i += LANES, left -= LANES) {
        floats delta = load_up_to(deltas + i, left);
        words before = (words)load_up_to(stream + i, left), step = quantize_lanes(delta, units);
        words after = args.subtract ? before - step : before + step;
        store_up_to(stream + i, (floats)after, left);
        if (!args.subtract)
            peaks = raise_peaks(raise_peaks(peaks, delta), to_floats((ints)before) * unit + delta);
        words terms = checksum_terms(salts, args.subtract ? after : before);
        checksums += (words)keep_up_to((floats)terms, left, splat(0));
        salts += LANES * CHECKSUM_POSITION_FACTOR;
    }

    struct findings found = {0};
    for (int lane = 0; lane < LANES; lane++) {
        found.checksum += checksums[lane];
        found.peak = (uint32_t)most(found.peak, peaks[lane]);
    }
    job->findings[task.index] = found;
}

void TUNED(stream_add)(struct device *device, const struct stream_add_args *args, void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_stream_add(device, args, scratch);
        return;
    }
    struct findings findings[NEAP_MAX_THREADS], all = {0};
    int tasks = tasks_for(device, args->count, 1);
    run_tasks(device, tasks, stream_add_task, &(struct stream_add){args, findings});
    for (int task = 0; task < tasks; task++) {
        all.checksum += findings[task].checksum;
        all.peak = (uint32_t)most(all.peak, findings[task].peak);
    }
    stream_add_report(args, all.checksum, all.peak);
}

static void stream_read_task(const void *job, struct task task) {
    const struct stream_read_args *args = job;
    const int32_t *stream = args->stream, *other = args->other;
    float *out = args->out, scale = (float)args->scale;
    struct range share = share_of(task, args->count, CACHE_LINE);
    for (int64_t i = share.first, left = share.end - i; left > 0; i += LANES, left -= LANES) {
        floats sum = to_floats((ints)load_up_to(stream + i, left));
        if (other)
            sum += to_floats((ints)load_up_to(other + i, left));
        store_up_to(out + i, scale * sum, left);
    }
}

void TUNED(stream_read)(struct device *device, const struct stream_read_args *args, void *scratch) {
    if (args->dtype == NEAP_F32)
        run_tasks(device, tasks_for(device, args->count, 1), stream_read_task, args);
    else
        reference_stream_read(device, args, scratch);
}

/* Integer sums may be reordered, so the compiler vectorises this by itself. */
void TUNED(checksum)(struct device *device, const struct checksum_args *args, void *scratch) {
    const struct checksum_args own = *args;
    uint32_t sum = 0;
    for (int64_t i = 0; i < own.count; i++)
        sum += checksum_term(own.first + i, own.words[i]);
    *own.sum += sum;
}

void TUNED(verify)(struct device *device, const struct verify_args *args, void *scratch) {
    reference_verify(device, args, scratch);
}
