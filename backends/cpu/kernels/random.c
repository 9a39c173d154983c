/* Philox on vectors, and the kernels that draw from it. The words are those of philox.h. */
#include "backends/cpu/kernels/random.h"

#include "backends/cpu/simd/direction.h"
#include "backends/kernels/math/philox.h"

/* Words are drawn this many at a time. A word costs about as much as WORD_COST simple elements. */
enum { BATCH = 512, WORD_COST = 4, WIDE_LANES = LANES / 2 };

/* Several of these are in flight at once, as each round waits for the last one's products. */
enum { INTERLEAVED = 2, WORDS_PER_GROUP = PHILOX_WORDS * WIDE_LANES };

/* One block in each wide lane, with its words in the low halves. The high halves are ignored. */
struct group {
    wide_words a, b, c, d;
};

VECTOR_INLINE struct group start_group(neap_key key, uint64_t first_block) {
    /* In the order that store_group turns into that of memory. */
#define BLOCKS(first) (first) / 4, (first) / 4 + QUADS
    wide_words blocks = (wide_words){FOR_EACH_QUAD(BLOCKS)} + first_block;
#undef BLOCKS
    blocks &= UINT64_MAX / PHILOX_WORDS; /* the words' indices wrap */
    wide_words steps = (wide_words){0} + key.step;
    return (struct group){blocks, blocks >> 32, steps, steps >> 32};
}

VECTOR_INLINE struct group mix(struct group group, uint64_t key_low, uint64_t key_high) {
    wide_words first = multiply_low_halves(group.a, (wide_words){0} + PHILOX_MULTIPLIER_0);
    wide_words second = multiply_low_halves(group.c, (wide_words){0} + PHILOX_MULTIPLIER_1);
    return (struct group){(second >> 32) ^ (group.b ^ key_low), second,
                          (first >> 32) ^ (group.d ^ key_high), first};
}

VECTOR_INLINE void store_group(uint32_t *to, struct group group) {
    floats a = (floats)group.a, b = (floats)group.b, c = (floats)group.c, d = (floats)group.d;
    store(to, zip_low(zip_low(a, c), zip_low(b, d)));
    store(to + LANES, zip_low(zip_high(a, c), zip_high(b, d)));
}

/* The words for some elements. Those that share a block with the first come before it. */
struct batch {
    struct range elements;
    int64_t skipped;
    _Alignas(floats) uint32_t words[BATCH];
};

/* Draws for the next elements up to `end`, where element i has word `first` + i. */
static bool next_batch(struct batch *batch, neap_key key, uint64_t first, int64_t end) {
    int64_t element = batch->elements.end;
    uint64_t word = first + (uint64_t)element;
    batch->skipped = (int64_t)(word % PHILOX_WORDS);
    batch->elements = (struct range){element, least(end, element + BATCH - batch->skipped)};
    int64_t needed = batch->skipped + batch->elements.end - element;
    for (int64_t i = 0; i < needed; i += (int64_t)INTERLEAVED * WORDS_PER_GROUP) {
        struct group groups[INTERLEAVED];
        uint64_t key_low = key.stream, key_high = key.stream >> 32;
        UNROLLED
        for (int64_t n = 0; n < INTERLEAVED; n++)
            groups[n] =
                start_group(key, (word + (uint64_t)(i + n * WORDS_PER_GROUP)) / PHILOX_WORDS);
        UNROLLED
        for (int round = 0; round < PHILOX_ROUNDS; round++) {
            UNROLLED
            for (int n = 0; n < INTERLEAVED; n++)
                groups[n] = mix(groups[n], key_low, key_high);
            key_low += PHILOX_INCREMENT_0;
            key_high += PHILOX_INCREMENT_1;
        }
        UNROLLED
        for (int64_t n = 0; n < INTERLEAVED; n++)
            store_group(batch->words + i + n * WORDS_PER_GROUP, groups[n]);
    }
    return element < end;
}

void TUNED(draw_words)(void *to, neap_key key, uint64_t first, int64_t count) {
    struct batch batch;
    batch.elements.end = 0;
    while (batch.elements.end < count && next_batch(&batch, key, first, count))
        memcpy((uint32_t *)to + batch.elements.first, batch.words + batch.skipped,
               (size_t)(batch.elements.end - batch.elements.first) * sizeof(uint32_t));
}

/* In f64, for the same bits as the reference. Clearing bits, unlike choosing, is vectorised. */
VECTOR_INLINE void drop_batch(neap_dtype dtype, struct dropout_args args,
                              const struct batch *batch) {
    const uint32_t *drawn = batch->words + batch->skipped;
    for (int64_t i = batch->elements.first, end = batch->elements.end; i < end; i++, drawn++) {
        double value = load_real(dtype, args.x, i) * args.scale;
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        bits &= -(uint64_t)(*drawn >= args.threshold);
        memcpy(&value, &bits, sizeof bits);
        store_real(dtype, args.out, i, value);
    }
}

static void dropout_task(const void *job, struct task task) {
    const struct dropout_args *args = job;
    struct range share = share_of(task, args->count, CACHE_LINE);
    struct batch batch = {.elements.end = share.first};
    while (next_batch(&batch, args->key, args->first, share.end)) {
        if (args->dtype == NEAP_F32)
            drop_batch(NEAP_F32, *args, &batch);
        else
            drop_batch(NEAP_F64, *args, &batch);
    }
}

void TUNED(dropout)(struct device *device, const struct dropout_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->count, WORD_COST), dropout_task, args);
}

/* The normal distribution is worked out in f64 too, to about 1e-15, so that it nearly always rounds
 * to the same floats as on the other devices. */

/* atanh(s) / s, from the square of an s below 0.18. */
VECTOR_INLINE doubles atanh_series(doubles square) {
    doubles sum = {0};
    UNROLLED
    for (int odd = 19; odd > 0; odd -= 2)
        sum = sum * square + 1.0 / odd;
    return sum;
}

/* For numbers below 2^52. */
VECTOR_INLINE doubles to_doubles(wide_words x) {
    doubles bias = (doubles){0} + 0x1p52;
    return (doubles)(x | (wide_words)bias) - bias;
}

/* -log(x), for x in [2^-24, 1]. */
VECTOR_INLINE doubles negated_log(doubles x) {
    wide_words doublings = ((wide_words)((doubles){0} + M_SQRT2) - (wide_words)x) >> 52;
    doubles near_one = (doubles)((wide_words)x + (doublings << 52));
    doubles s = (1 - near_one) / (1 + near_one);
    return to_doubles(doublings) * M_LN2 + 2 * s * atanh_series(s * s);
}

/* For an angle in 2^-24ths of a turn. */
VECTOR_INLINE struct direction direction_of(wide_words angle) {
    wide_words quarters = (angle + (1 << 21)) >> 22;
    return direction_near(2 * M_PI * (to_doubles(angle) * 0x1p-24), to_doubles(quarters), quarters);
}

/* Box and Muller, on the pair of words in each wide lane. */
static void make_normal(const struct random_args *args, const uint32_t *drawn, int64_t count,
                        float *values) {
    double offset = args->offset, scale = args->scale;
    for (int64_t i = 0; i < count; i += LANES) {
        wide_words pairs = (wide_words)load(drawn + i);
        doubles radius = 2 * negated_log(1 - to_doubles((pairs & UINT32_MAX) >> 8) * 0x1p-24);
        UNROLLED
        for (int lane = 0; lane < WIDE_LANES; lane++)
            radius[lane] = sqrt(radius[lane]);
        struct direction unit = direction_of(pairs >> 40);
        doubles x = offset + scale * radius * unit.cosine, y = offset + scale * radius * unit.sine;
        UNROLLED
        for (int64_t lane = 0; lane < WIDE_LANES; lane++) {
            values[i + 2 * lane] = (float)x[lane];
            values[i + 2 * lane + 1] = (float)y[lane];
        }
    }
}

VECTOR_INLINE void make_uniform(neap_dtype dtype, struct random_args args,
                                const struct batch *batch) {
    const uint32_t *drawn = batch->words + batch->skipped;
    int64_t first = batch->elements.first, count = batch->elements.end - first;
    if (args.distribution == DISTRIBUTION_INTEGERS)
        for (int64_t i = 0; i < count; i++)
            store_real(dtype, args.out, first + i, integer_value(&args, drawn[i]));
    else
        for (int64_t i = 0; i < count; i++)
            store_real(dtype, args.out, first + i, uniform_value(&args, drawn[i]));
}

static void random_task(const void *job, struct task task) {
    const struct random_args args = *(const struct random_args *)job;
    struct range share = share_of(task, args.count, CACHE_LINE);
    struct batch batch = {.elements.end = share.first};
    while (next_batch(&batch, args.key, args.first, share.end)) {
        if (args.distribution == DISTRIBUTION_NORMAL) {
            float values[BATCH];
            int64_t count = batch.elements.end - batch.elements.first;
            make_normal(&args, batch.words, batch.skipped + count, values);
            memcpy((float *)args.out + batch.elements.first, values + batch.skipped,
                   (size_t)count * sizeof *values);
        } else {
            WITH_CONSTANT_DTYPE(make_uniform, args.dtype, args, &batch);
        }
    }
}

static void reference_random_task(const void *job, struct task task) {
    struct random_args part = *(const struct random_args *)job;
    struct range share = share_of(task, part.count, CACHE_LINE);
    part.count = share.end - share.first;
    part.first += (uint64_t)share.first;
    part.out = (char *)part.out + share.first * (int64_t)element_bytes(part.dtype);
    reference_random(NULL, &part, NULL);
}

void TUNED(random)(struct device *device, const struct random_args *args, void *scratch) {
    bool tuned = args->dtype == NEAP_F32 || args->distribution != DISTRIBUTION_NORMAL;
    run_tasks(device, tasks_for(device, args->count, WORD_COST),
              tuned ? random_task : reference_random_task, args);
}
