/* The kernels that draw random numbers. */
#ifndef NEAP_BACKENDS_KERNELS_RANDOM_H
#define NEAP_BACKENDS_KERNELS_RANDOM_H

#include "backends/kernels/row.h"
#include "neap/random.h"

/* out[i] = 0 if random_word(key, first + i) < threshold, and x[i] * scale otherwise. */
struct dropout_args {
    neap_dtype dtype;
    bool is_narrow;
    int64_t count;
    neap_key key;
    uint64_t first;
    uint32_t threshold;
    double scale;
    const void *x;
    void *out;
};

HOST_INLINE struct cost dropout_cost(const struct dropout_args *args) {
    return cost_of(0, 2 * stored_bytes(args->dtype, args->is_narrow, args->count));
}

enum distribution { DISTRIBUTION_UNIFORM, DISTRIBUTION_NORMAL, DISTRIBUTION_INTEGERS };

/* out[i] = offset + scale * the (first + i)-th value of the distribution, as random_values in
 * philox.h defines it. Integers come in any dtype. */
struct random_args {
    neap_dtype dtype;
    enum distribution distribution;
    int64_t count;
    neap_key key;
    uint64_t first;
    double offset, scale;
    void *out;
};

HOST_INLINE struct cost random_cost(const struct random_args *args) {
    return cost_of(0, array_bytes(args->dtype, args->count));
}

#define FOR_EACH_RANDOM_KERNEL(KERNEL)                                                            \
    KERNEL(dropout, dropout_args, dropout_cost, NO_SCRATCH, NO_SCRATCH, KEYED(dropout_args, key)) \
    KERNEL(random, random_args, random_cost, NO_SCRATCH, NO_SCRATCH, KEYED(random_args, key))

#endif
