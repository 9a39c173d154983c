/* Draws test data on the host. */
#include "selftest/samples.h"

#include <stdlib.h>

/* The top 23 bits of SplitMix64. */
double next_real(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return (double)(bits >> 41) * 0x1p-23;
}

int next_below(uint64_t *state, int limit) {
    return (int)(next_real(state) * limit);
}

int64_t elements_in(neap_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.dims[axis];
    return count;
}

static void store(neap_dtype dtype, void *elements, int64_t index, double value) {
    switch (dtype) {
    case NEAP_F32: ((float *)elements)[index] = (float)value; break;
    case NEAP_F64: ((double *)elements)[index] = value; break;
    case NEAP_I32: ((int32_t *)elements)[index] = (int32_t)value; break;
    case NEAP_I64: ((int64_t *)elements)[index] = (int64_t)value; break;
    case NEAP_U8: ((uint8_t *)elements)[index] = (uint8_t)(int64_t)value; break;
    case NEAP_BOOL: ((bool *)elements)[index] = value != 0; break;
    }
}

neap_tensor sample_tensor(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, sample_source *source,
                          void *user) {
    int64_t count = elements_in(shape);
    void *elements = calloc((size_t)count + 1, neap_dtype_size(dtype));
    if (!elements)
        neap_fail(ctx, "the host is out of memory");
    for (int64_t i = 0; elements && i < count; i++)
        store(dtype, elements, i, source(user));
    neap_tensor tensor = neap_from_array(ctx, dtype, shape, elements);
    free(elements);
    return tensor;
}

static double next_noise(void *state) {
    return 2 * next_real(state) - 1;
}

neap_tensor noise(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, uint64_t seed) {
    return sample_tensor(ctx, dtype, shape, next_noise, &seed);
}

struct index_source {
    uint64_t state;
    int limit;
};

static double next_index(void *user) {
    struct index_source *source = user;
    return next_below(&source->state, source->limit);
}

neap_tensor random_indices(neap_ctx *ctx, neap_shape shape, int limit, uint64_t seed) {
    return sample_tensor(ctx, NEAP_I64, shape, next_index, &(struct index_source){seed, limit});
}
