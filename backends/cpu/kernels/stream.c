/* The arithmetic of fixed_point.h on vectors. A vector of floats goes with two of a stream. */
#include "backends/cpu/simd/tuned.h"
#include "backends/kernels/math/fixed_point.h"

#include "neap/context.h"

enum { HALF = LANES / 2 };

/* Only AVX-512 converts 64-bit integers. Elsewhere, adding 1.5 * 2^52 to a double rounds it, and
 * leaves the integer in its low bits, so the two words go through that one at a time. */
VECTOR_INLINE wide_words round_to_integers(doubles x) {
#if X86_BITS == 512
    return (wide_words)_mm512_cvtpd_epi64(x);
#else
    const double rounder = 0x1.8p52;
    doubles high = x * 0x1p-32 + rounder, low = x - (high - rounder) * 0x1p32 + rounder;
    return ((wide_words)high << 32) + (wide_words)low - 0x4338000000000000U;
#endif
}

/* The constants put the high word, biased by 2^31, in the fraction of 2^84, and the low in
 * 2^52's. */
VECTOR_INLINE doubles from_integers(wide_words x) {
#if X86_BITS == 512
    return _mm512_cvtepi64_pd((__m512i)x);
#else
    doubles high = (doubles)((x >> 32) ^ 0x4530000080000000U) - (0x1p84 + 0x1p63 + 0x1p52);
    return high + (doubles)((x & UINT32_MAX) | 0x4330000000000000U);
#endif
}

/* How many words of `left` elements fall to the lower or the upper vector. */
VECTOR_INLINE int64_t words_in_half(int64_t left, int upper) {
    return most(2 * left - (int64_t)upper * LANES, 0);
}

VECTOR_INLINE wide_words load_half(const uint64_t *stream, int64_t left, int upper) {
    int64_t count = words_in_half(left, upper);
    return count > 0 ? (wide_words)load_up_to(stream + (int64_t)upper * HALF, count)
                     : (wide_words){0};
}

VECTOR_INLINE floats read_lanes(const uint64_t *stream, int64_t left) {
    return narrow_halves(from_integers(load_half(stream, left, 0)),
                         from_integers(load_half(stream, left, 1)));
}

struct lane_tallies {
    words salts; /* the next words' indices times CHECKSUM_POSITION_FACTOR */
    words checksums;
    ints peaks, small;
};

VECTOR_INLINE void watch_lanes(struct lane_tallies *tallies, floats before, floats delta,
                               struct small_band band) {
    ints of_delta = (ints)absolute(delta), of_sum = (ints)absolute(before + delta);
    ints magnitudes = (ints)choose(of_delta > of_sum, (floats)of_delta, (floats)of_sum);
    tallies->peaks =
        (ints)choose(magnitudes > tallies->peaks, (floats)magnitudes, (floats)tallies->peaks);
    tallies->small -= (magnitudes >= (int32_t)band.low) & (magnitudes < (int32_t)band.high);
}

VECTOR_INLINE void add_lanes(struct lane_tallies *tallies, uint64_t *stream, floats scaled,
                             int64_t left, bool subtract) {
    UNROLLED
    for (int upper = 0; upper < 2; upper++) {
        int64_t count = words_in_half(left, upper);
        if (count == 0)
            return;
        wide_words before = load_half(stream, left, upper),
                   change = round_to_integers(widen_half(scaled, upper));
        wide_words after = subtract ? before - change : before + change;
        store_up_to(stream + (int64_t)upper * HALF, (floats)after, count);
        words mixed = ((words)(subtract ? after : before) ^ tallies->salts) * CHECKSUM_MIX_FACTOR;
        tallies->checksums +=
            (words)keep_up_to((floats)(mixed ^ (mixed >> CHECKSUM_MIX_SHIFT)), count, splat(0));
        tallies->salts += LANES * CHECKSUM_POSITION_FACTOR;
    }
}

VECTOR_INLINE void step_lanes(struct lane_tallies *tallies, const struct stream_add_args *args,
                              int64_t i, int64_t left, bool subtract) {
    uint64_t *stream = (uint64_t *)args->stream + i;
    float units = stream_units(args->fraction_bits);
    floats delta = load_up_to((const float *)args->delta + i, left);
    if (!subtract)
        watch_lanes(tallies, read_lanes(stream, left) * (1 / units), delta, small_band_of(args));
    add_lanes(tallies, stream, delta * units, left, subtract);
}

VECTOR_INLINE struct stream_tally add_share(const struct stream_add_args args, struct range share,
                                            bool subtract) {
    struct lane_tallies tallies = {
        .salts = ((words)lane_numbers() + (uint32_t)(2 * (args.first + share.first))) *
                 CHECKSUM_POSITION_FACTOR};
    int64_t i = share.first;
    for (; i + LANES <= share.end; i += LANES)
        step_lanes(&tallies, &args, i, LANES, subtract);
    if (i < share.end)
        step_lanes(&tallies, &args, i, share.end - i, subtract);
    struct stream_tally all = {0};
    for (int lane = 0; lane < LANES; lane++)
        all = join_tallies(all, (struct stream_tally){tallies.checksums[lane],
                                                      (uint32_t)tallies.peaks[lane],
                                                      tallies.small[lane]});
    return all;
}

struct stream_add {
    const struct stream_add_args *args;
    struct stream_tally *tallies; /* one for each task */
};

static void stream_add_task(const void *stream_add, struct task task) {
    const struct stream_add *job = stream_add;
    struct range share = share_of(task, job->args->count, CACHE_LINE);
    job->tallies[task.index] = job->args->subtract ? add_share(*job->args, share, true)
                                                   : add_share(*job->args, share, false);
}

void TUNED(stream_add)(struct device *device, const struct stream_add_args *args, void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_stream_add(device, args, scratch);
        return;
    }
    struct stream_tally tallies[NEAP_MAX_THREADS], all = {0};
    int tasks = tasks_for(device, args->count, 1);
    run_tasks(device, tasks, stream_add_task, &(struct stream_add){args, tallies});
    for (int task = 0; task < tasks; task++)
        all = join_tallies(all, tallies[task]);
    stream_add_report(args, all);
}

VECTOR_INLINE void read_step(const struct stream_read_args *args, int64_t i, int64_t left) {
    floats sum = read_lanes((const uint64_t *)args->stream + i, left);
    if (args->other)
        sum += read_lanes((const uint64_t *)args->other + i, left);
    store_up_to((float *)args->out + i, (float)args->scale * sum, left);
}

static void stream_read_task(const void *job, struct task task) {
    const struct stream_read_args args = *(const struct stream_read_args *)job;
    struct range share = share_of(task, args.count, CACHE_LINE);
    int64_t i = share.first;
    for (; i + LANES <= share.end; i += LANES)
        read_step(&args, i, LANES);
    if (i < share.end)
        read_step(&args, i, share.end - i);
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
