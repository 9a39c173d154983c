/* The kernels for attention and for rotary positions. The rules in kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_ATTENTION_H
#define NEAP_BACKENDS_KERNELS_ATTENTION_H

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
 * Both bounds lie in [-queries, keys]. The key stride of the bias is 0 or 1, and that of dbias 1.
 *   attention:          writes out, maxima and log_sums. Those two are [batch, heads, queries]:
 * each query's largest visible score, and the log-sum-exp of the scores less that. Their sum would
 * lose the second beside a bias of -1e9. If no score is above minus infinity, all three are 0.
 *   attention_backward: reads those and dout; writes dquery, dkey and dvalue, and adds to dbias. */
struct attention_args {
    neap_dtype dtype;
    neap_precision precision;
    int64_t batch, heads, key_heads, queries, keys, width;
    int64_t lowest, highest;
    double scale;
    const void *key_mask;
    void *maxima, *log_sums;
    struct heads query, key, value, out, dout, dquery, dkey, dvalue;
    struct score_terms bias, dbias;
    struct weight_dropout dropout;
};

KERNEL_INLINE int64_t score_offset(const struct score_terms *terms, int64_t batch, int64_t head,
                                   int64_t query, int64_t key) {
    return batch * terms->batch_stride + head * terms->head_stride + query * terms->query_stride +
           key * terms->key_stride;
}

/* The words lie as [batch, heads, keys, queries], since the CPU has queries in its lanes. */
KERNEL_INLINE uint64_t dropout_word(const struct attention_args *args, int64_t batch, int64_t head,
                                    int64_t query, int64_t key) {
    uint64_t row = (uint64_t)(batch * args->heads + head) * (uint64_t)args->keys + (uint64_t)key;
    return args->dropout.first + row * (uint64_t)args->queries + (uint64_t)query;
}

/* Turns each pair (a, b) of a step into (a cos - b sin, b cos + a sin), for the angle
 * (offset + step) * rotary_frequency(pair). The width is even. */
struct rotary_args {
    neap_dtype dtype;
    bool interleaved; /* pair i is columns 2i and 2i + 1, and not i and i + width / 2 */
    bool backwards;   /* turns the other way, which is the derivative */
    int64_t batch, heads, steps, width, offset;
    double base;
    struct heads x, out;
};

KERNEL_INLINE double rotary_frequency(const struct rotary_args *args, int64_t pair) {
    double frequency = pow(args->base, -2 * (double)pair / (double)args->width);
    return args->backwards ? -frequency : frequency;
}

#define FOR_EACH_ATTENTION_KERNEL(KERNEL)      \
    KERNEL(attention, attention_args)          \
    KERNEL(attention_backward, attention_args) \
    KERNEL(rotary, rotary_args)

#endif
