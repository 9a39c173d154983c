/* Makes tensors from arrays of doubles, and reads them back. */
#include "tests/support/support.h"

struct values new_values(int64_t count) {
    return (struct values){scratch((size_t)count * sizeof(double)), count};
}

struct values join_values(struct values first, struct values second) {
    struct values both = new_values(first.count + second.count);
    for (int64_t i = 0; i < both.count; i++)
        both.at[i] = i < first.count ? first.at[i] : second.at[i - first.count];
    return both;
}

int64_t shape_count(neap_shape shape) {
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

neap_tensor tensor_of(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, struct values values) {
    cr_assert_eq(values.count, shape_count(shape), "the test's values do not fill its shape");
    void *elements = scratch((size_t)values.count * neap_dtype_size(dtype));
    for (int64_t i = 0; i < values.count; i++)
        store(dtype, elements, i, values.at[i]);
    return neap_from_array(ctx, dtype, shape, elements);
}

neap_tensor vector_of(neap_ctx *ctx, neap_dtype dtype, struct values values) {
    return tensor_of(ctx, dtype, NEAP_SHAPE(values.count), values);
}

neap_tensor counting(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    struct values values = new_values(shape_count(shape));
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = (double)i;
    return tensor_of(ctx, dtype, shape, values);
}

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

neap_tensor noise(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, uint64_t seed) {
    struct values values = new_values(shape_count(shape));
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = 2 * next_real(&seed) - 1;
    return tensor_of(ctx, dtype, shape, values);
}

struct values values_of(neap_tensor x) {
    struct values values = new_values(neap_count(x));
    neap_status status = neap_to_array(x, NEAP_F64, values.at, values.count);
    cr_assert_eq(status, NEAP_OK, "a tensor could not be read: %s", neap_message(x.ctx));
    return values;
}

double value_of(neap_tensor x) {
    double value = 0;
    neap_status status = neap_item(x, &value);
    cr_assert_eq(status, NEAP_OK, "a value could not be read: %s", neap_message(x.ctx));
    return value;
}

/* With nowhere to put the values, these two only count them. */
static void append_weight(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct values *all = user;
    int64_t count = neap_count(weight);
    if (all->at)
        neap_to_array(weight, NEAP_F64, all->at + all->count, count);
    all->count += count;
}

static void append_gradient(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (!is_parameter)
        return;
    neap_scope scope = neap_scope_open(weight.ctx);
    append_weight(name, neap_grad(weight), is_parameter, user);
    neap_scope_close(scope);
}

static struct values gather(const neap_layer *layer, neap_visitor *append) {
    struct values all = {NULL, 0};
    neap_visit(layer, append, &all);
    all = (struct values){new_values(all.count).at, 0};
    neap_visit(layer, append, &all);
    REQUIRE_OK(neap_layer_context(layer));
    return all;
}

struct values weights_of(const neap_layer *layer) {
    return gather(layer, append_weight);
}

struct values gradients_of(const neap_layer *layer) {
    return gather(layer, append_gradient);
}

struct moments moments_of(struct values values) {
    struct moments moments = {.low = INFINITY, .high = -INFINITY};
    double count = (double)values.count;
    for (int64_t i = 0; i < values.count; i++) {
        moments.mean += values.at[i] / count;
        moments.low = fmin(moments.low, values.at[i]);
        moments.high = fmax(moments.high, values.at[i]);
    }
    for (int64_t i = 0; i < values.count; i++)
        moments.variance += pow(values.at[i] - moments.mean, 2) / count;
    return moments;
}

/* NaN if any value is. */
double largest_magnitude(struct values values) {
    double largest = 0;
    for (int64_t i = 0; i < values.count; i++)
        if (isnan(values.at[i]) || fabs(values.at[i]) > largest)
            largest = fabs(values.at[i]);
    return largest;
}

bool same_bits(struct values first, struct values second) {
    return first.count == second.count &&
           (first.count == 0 ||
            memcmp(first.at, second.at, (size_t)first.count * sizeof(double)) == 0);
}
