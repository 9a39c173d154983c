/* One instruction set's table of kernels. */
#include "backends/cpu/simd/table.h"

#include "backends/cpu/simd/tuned.h"

/* The kernels that are compiled again for f64. The others see to every dtype themselves. */
#define FOR_EACH_KERNEL_ON_REALS(KERNEL)                           \
    KERNEL(map, map_args, NO_SCRATCH)                              \
    KERNEL(reduce, reduce_args, SCRATCH)                           \
    KERNEL(softmax, softmax_args, NO_SCRATCH)                      \
    KERNEL(softmax_backward, softmax_args, NO_SCRATCH)             \
    KERNEL(norm, norm_args, NO_SCRATCH)                            \
    KERNEL(norm_backward, norm_args, SCRATCH)                      \
    KERNEL(cross_entropy, cross_entropy_args, NO_SCRATCH)          \
    KERNEL(cross_entropy_backward, cross_entropy_args, NO_SCRATCH) \
    KERNEL(scatter_add, gather_args, NO_SCRATCH)                   \
    KERNEL(cumsum, axis_args, NO_SCRATCH)                          \
    KERNEL(top_k, top_k_args, SCRATCH)                             \
    KERNEL(sparse_product, sparse_product_args, NO_SCRATCH)        \
    KERNEL(attention, attention_args, SCRATCH)                     \
    KERNEL(attention_backward, attention_args, SCRATCH)            \
    KERNEL(rotary, rotary_args, NO_SCRATCH)                        \
    KERNEL(recurrent, recurrent_args, SCRATCH)                     \
    KERNEL(recurrent_backward, recurrent_args, SCRATCH)            \
    KERNEL(pool, pool_args, SCRATCH)                               \
    KERNEL(pool_backward, pool_args, SCRATCH)                      \
    KERNEL(resample, resample_args, SCRATCH)                       \
    KERNEL(resample_backward, resample_args, SCRATCH)              \
    KERNEL(channel_norm, channel_norm_args, SCRATCH)               \
    KERNEL(channel_norm_backward, channel_norm_args, SCRATCH)

#define CHOOSE_NO_SCRATCH(name, arguments)
#define CHOOSE_SCRATCH(name, arguments)                                                       \
    size_t IN_F64(name##_scratch)(const struct device *, const struct arguments *);           \
    static size_t name##_scratch(const struct device *device, const struct arguments *args) { \
        return IN_DTYPE(args, name##_scratch)(device, args);                                  \
    }
#define CHOOSE_KERNEL(name, arguments, cpu)                                                      \
    CHOOSE_##cpu(name, arguments) void IN_F64(name)(struct device *, const struct arguments *,   \
                                                    void *);                                     \
    static void name##_run(struct device *device, const struct arguments *args, void *scratch) { \
        IN_DTYPE(args, name)(device, args, scratch);                                             \
    }
FOR_EACH_KERNEL_ON_REALS(CHOOSE_KERNEL)

#define IF_NO_SCRATCH(function) NULL
#define IF_SCRATCH(function) function
#define ENTRY(name, arguments, cost, cpu, ...) \
    .name = {IF_##cpu(TUNED(name##_scratch)), TUNED(name)},
#define REPLACE_ENTRY(name, arguments, cpu)          \
    kernels.name.scratch = IF_##cpu(name##_scratch); \
    kernels.name.run = name##_run;

struct kernels TUNED(kernels)(void) {
    struct kernels kernels = {FOR_EACH_KERNEL(ENTRY)};
    FOR_EACH_KERNEL_ON_REALS(REPLACE_ENTRY)
    return kernels;
}
