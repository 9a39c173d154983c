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

static double next_value(void *cursor) {
    return *(*(double **)cursor)++;
}

neap_tensor tensor_of(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, struct values values) {
    cr_assert_eq(values.count, elements_in(shape), "the test's values do not fill its shape");
    return sample_tensor(ctx, dtype, shape, next_value, &values.at);
}

neap_tensor vector_of(neap_ctx *ctx, neap_dtype dtype, struct values values) {
    return tensor_of(ctx, dtype, NEAP_SHAPE(values.count), values);
}

neap_tensor counting(neap_ctx *ctx, neap_dtype dtype, neap_shape shape) {
    struct values values = new_values(elements_in(shape));
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = (double)i;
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
