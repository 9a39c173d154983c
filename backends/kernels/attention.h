/* The kernels for attention and for rotary positions. The rules in kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_ATTENTION_H
#define NEAP_BACKENDS_KERNELS_ATTENTION_H

#include "backends/kernels/gpu_scratch.h"
#include "backends/kernels/math/portable.h"
#include "neap/random.h"
#include "neap/tensor.h"

/* [batch, heads, steps, width], dense in the last axis. */
struct heads {
    void *data;
    int64_t batch_stride, head_stride, step_stride;
};

/* [batch, heads, queries, keys], with a stride of 0 along each axis that shares one element. */
struct score_terms {
    void *data; /* or NULL */
    int64_t batch_stride, head_stride, query_stride, key_stride;
};

/* A weight is dropped if random_word(key, dropout_word(..)) < threshold, and scaled otherwise. */
struct weight_dropout {
    neap_key key;
    uint64_t first;
    uint32_t threshold; /* 0 for no dropout */
    double scale;
};

/* out = dropout(softmax(scale * query key^T + bias)) value, without holding all scores.
 *
 * Key and value have `key_heads`, each of which serves heads / key_heads neighbouring heads. Query
 * i sees key j if lowest <= j - i <= highest, and key_mask (bool [batch, keys], or NULL) allows j.
 * With positions (int32 [batch, queries]) it also needs j >= first_key_in_sight.
 * Both bounds lie in [-queries, keys]. The key stride of the bias is 0 or 1, and that of dbias 1.
 *   attention:          writes out, maxima and log_sums. Those two are [batch, heads, queries]:
 * each query's largest visible score, and the log-sum-exp of the scores less that. Their sum would
 * lose the second beside a bias of -1e9. If no score is above minus infinity, all three are 0.
 *   attention_backward: reads those and dout; writes dquery, dkey and dvalue, and adds to dbias.
 *
 * All heads are narrow, or none. Narrow ones pass suits_narrow_heads, and every step of theirs
 * starts at a multiple of 16 bytes. */
struct attention_args {
    neap_dtype dtype;
    neap_precision precision;
    bool is_narrow;
    int64_t batch, heads, key_heads, queries, keys, width;
    int64_t lowest, highest;
    double scale;
    const void *key_mask, *positions; /* or NULL */
    void *maxima, *log_sums;
    struct heads query, key, value, out, dout, dquery, dkey, dvalue;
    struct score_terms bias, dbias;
    struct weight_dropout dropout;
};

enum { NARROW_HEAD_UNIT = 8, WIDEST_NARROW_HEAD = 256, MOST_NARROW_STEPS = 1 << 29 };

HOST_INLINE bool suits_narrow_heads(const struct attention_args *args, bool has_bias) {
    return !has_bias && args->width % NARROW_HEAD_UNIT == 0 && args->width <= WIDEST_NARROW_HEAD &&
           args->queries <= MOST_NARROW_STEPS && args->keys <= MOST_NARROW_STEPS;
}

KERNEL_INLINE int64_t score_offset(const struct score_terms *terms, int64_t batch, int64_t head,
                                   int64_t query, int64_t key) {
    return batch * terms->batch_stride + head * terms->head_stride + query * terms->query_stride +
           key * terms->key_stride;
}

/* Where the query's own sequence starts. The last query stands at the last key. */
KERNEL_INLINE int64_t first_key_in_sight(const struct attention_args *args, int64_t batch,
                                         int64_t query) {
    const int32_t *positions = (const int32_t *)args->positions;
    return query + args->keys - args->queries - positions[batch * args->queries + query];
}

/* The words lie as [batch, heads, keys, queries], since the CPU has queries in its lanes. */
KERNEL_INLINE uint64_t dropout_word(const struct attention_args *args, int64_t batch, int64_t head,
                                    int64_t query, int64_t key) {
    uint64_t row = (uint64_t)(batch * args->heads + head) * (uint64_t)args->keys + (uint64_t)key;
    return args->dropout.first + row * (uint64_t)args->queries + (uint64_t)query;
}

/* Turns each pair (a, b) of a step into (a cos - b sin, b cos + a sin), for the angle
 * (offset + step) * rotary_frequency(pair), and multiplies it by the gain. The width is even. */
struct rotary_args {
    neap_dtype dtype;
    bool interleaved; /* pair i is columns 2i and 2i + 1, and not i and i + width / 2 */
    bool backwards;   /* turns the other way, which is the derivative */
    bool is_narrow;
    int64_t batch, heads, steps, width, offset;
    double base, gain;
    const void *frequencies; /* f64 [width / 2] in place of the base's, or NULL */
    struct heads x, out;
};

KERNEL_INLINE double rotary_frequency(const struct rotary_args *args, int64_t pair) {
    double frequency = args->frequencies ? ((const double *)args->frequencies)[pair]
                                         : pow(args->base, -2 * (double)pair / (double)args->width);
    return args->backwards ? -frequency : frequency;
}

/* The pairs of a query i and a key j with j - i <= bound. */
HOST_INLINE double pairs_up_to(const struct attention_args *args, int64_t bound) {
    double queries = (double)args->queries, keys = (double)args->keys, next = (double)bound + 1;
    double first = fmin(fmax(-next, 0), queries), end = fmin(fmax(keys - next, 0), queries);
    return (end - first) * (next + (first + end - 1) / 2) + (queries - end) * keys;
}

/* Two products going forward and five going back, for the keys that each query sees. */
HOST_INLINE struct cost attention_cost(const struct attention_args *args) {
    double seen = fmax(pairs_up_to(args, args->highest) - pairs_up_to(args, args->lowest - 1), 0);
    int64_t steps = args->heads * args->queries + args->key_heads * args->keys;
    return cost_of(
        (args->dout.data ? 10 : 4) * seen * (double)(args->batch * args->heads * args->width),
        (args->dout.data ? 4 : 2) *
            stored_bytes(args->dtype, args->is_narrow, args->batch * steps * args->width));
}

enum { GPU_FLASH_STEPS = 64 }; /* that a block owns, of narrow heads */

HOST_INLINE size_t attention_backward_gpu_scratch(const struct attention_args *args,
                                                  struct gpu_traits gpu) {
    int64_t padded = (args->queries + GPU_FLASH_STEPS - 1) / GPU_FLASH_STEPS * GPU_FLASH_STEPS;
    return (size_t)(args->batch * args->heads * (args->is_narrow ? 2 * padded : args->queries)) *
           element_bytes(args->dtype);
}

HOST_INLINE struct cost rotary_cost(const struct rotary_args *args) {
    return cost_of(0, 2 * stored_bytes(args->dtype, args->is_narrow,
                                       args->batch * args->heads * args->steps * args->width));
}

#define FOR_EACH_ATTENTION_KERNEL(KERNEL)                                        \
    KERNEL(attention, attention_args, attention_cost, SCRATCH, NO_SCRATCH,       \
           KEYED(attention_args, dropout.key))                                   \
    KERNEL(attention_backward, attention_args, attention_cost, SCRATCH, SCRATCH, \
           KEYED(attention_args, dropout.key))                                   \
    KERNEL(rotary, rotary_args, rotary_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
