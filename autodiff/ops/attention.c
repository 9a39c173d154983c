/* Streaming attention. The tape keeps one number per query, from which backward rebuilds scores. */
#include "autodiff/backward.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/options.h"
#include "tensor/view.h"

DEFINE_OPTIONS(apply_attention, NEAP_APPLY_ATTENTION_OPTIONS)

enum { QUERY, KEY, VALUE, OUT, LOG_SUMS, KEY_MASK, SAVED_COUNT };
enum { BATCH_AXIS, HEAD_AXIS, STEP_AXIS, WIDTH_AXIS, RANK };

static const struct tensor *with_dense_rows(const struct tensor *x) {
    return x->strides[WIDTH_AXIS] == 1 ? x : tensor_copy(x);
}

static struct heads as_heads(const struct tensor *x) {
    if (!x)
        return (struct heads){0};
    return (struct heads){tensor_data(x), x->strides[BATCH_AXIS], x->strides[HEAD_AXIS],
                          x->strides[STEP_AXIS]};
}

/* In x's shape, with each step's heads side by side in memory, so that joining them is free. */
static struct tensor *new_heads(const struct tensor *x, bool zeroed) {
    neap_shape shape = x->shape;
    shape.dims[HEAD_AXIS] = x->shape.dims[STEP_AXIS];
    shape.dims[STEP_AXIS] = x->shape.dims[HEAD_AXIS];
    struct tensor *steps_first = tensor_new(x->ctx, x->dtype, shape);
    return tensor_transpose(zeroed ? tensor_fill(steps_first, 0) : steps_first, HEAD_AXIS,
                            STEP_AXIS);
}

static struct attention_args bind(struct attention_args args, const struct tensor *const *tensors) {
    args.query = as_heads(tensors[QUERY]);
    args.key = as_heads(tensors[KEY]);
    args.value = as_heads(tensors[VALUE]);
    args.out = as_heads(tensors[OUT]);
    args.log_sums = tensor_data(tensors[LOG_SUMS]);
    args.key_mask = tensor_data(tensors[KEY_MASK]);
    return args;
}

static void attention_backward(struct node *node) {
    const struct tensor *tensors[SAVED_COUNT], *gradients[VALUE + 1];
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        tensors[slot] = saved(node, slot);
    bool is_empty = tensors[QUERY]->count == 0 || tensors[KEY]->count == 0;
    for (int input = QUERY; input <= VALUE; input++)
        gradients[input] = new_heads(tensors[input], is_empty);

    struct attention_args args = bind(*(const struct attention_args *)node->data, tensors);
    args.dout = as_heads(with_dense_rows(output_gradient(node, 0)));
    args.dquery = as_heads(gradients[QUERY]);
    args.dkey = as_heads(gradients[KEY]);
    args.dvalue = as_heads(gradients[VALUE]);
    if (!is_empty)
        launch_attention_backward(node->ctx, &args);
    for (int input = QUERY; input <= VALUE; input++)
        give(node, input, gradients[input]);
}

static const struct node_type attention_type = {
    "attention", SAVED_COUNT, sizeof(struct attention_args), attention_backward, NULL};

static bool check(const struct tensor *query, const struct tensor *key, const struct tensor *value,
                  const struct tensor *key_mask, double scale) {
    if (query->shape.rank != RANK || key->shape.rank != RANK)
        return fail_op(query->ctx, NEAP_ERROR_SHAPE,
                       "wants a query and key [batch, heads, steps, width], got %s and %s",
                       SHAPE_TEXT(query->shape), SHAPE_TEXT(key->shape));
    if (!isfinite(scale))
        return fail_op(query->ctx, NEAP_ERROR_ARGUMENT, "wants a finite scale, got %g", scale);
    neap_shape keys = query->shape;
    keys.dims[STEP_AXIS] = key->shape.dims[STEP_AXIS];
    neap_shape mask = NEAP_SHAPE(keys.dims[BATCH_AXIS], keys.dims[STEP_AXIS]);
    return require_float(query) && require_same_dtype(query, key) &&
           require_same_dtype(query, value) && require_shape(key, keys, "a key") &&
           require_shape(value, keys, "a value") &&
           (!key_mask || (require_dtype(key_mask, NEAP_BOOL, "a key mask") &&
                          require_shape(key_mask, mask, "a key mask")));
}

static struct tensor *attend(const struct tensor *query, const struct tensor *key,
                             const struct tensor *value, const struct tensor *key_mask,
                             const neap_apply_attention_options *options) {
    if (!check(query, key, value, key_mask, options->scale))
        return NULL;
    const int64_t *dims = query->shape.dims;
    const struct attention_args sizes = {
        .dtype = query->dtype,
        .causal = options->causal,
        .batch = dims[BATCH_AXIS],
        .heads = dims[HEAD_AXIS],
        .queries = dims[STEP_AXIS],
        .keys = key->shape.dims[STEP_AXIS],
        .width = dims[WIDTH_AXIS],
        .scale = options->scale != 0 ? options->scale : 1 / sqrt((double)dims[WIDTH_AXIS])};
    bool is_empty = query->count == 0 || key->count == 0;
    struct tensor *out = new_heads(query, is_empty);
    const struct tensor *tensors[SAVED_COUNT] = {[OUT] = out};
    tensors[QUERY] = with_dense_rows(query);
    tensors[KEY] = with_dense_rows(key);
    tensors[VALUE] = with_dense_rows(value);
    tensors[LOG_SUMS] =
        tensor_new(query->ctx, query->dtype, shape_leading(query->shape, WIDTH_AXIS));
    tensors[KEY_MASK] = tensor_dense(key_mask);
    struct attention_args args = bind(sizes, tensors);
    if (!is_empty)
        launch_attention(query->ctx, &args);

    struct node *node = RECORD(&attention_type, out, query, key, value);
    save_data(node, &sizes);
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        save(node, slot, tensors[slot]);
    return out;
}

neap_tensor neap_apply_attention_with(neap_tensor query, neap_tensor key, neap_tensor value,
                                      const neap_apply_attention_options *given) {
    struct call call = {.op = "attention"};
    const struct tensor *q = call_operand(&call, query), *k = call_operand(&call, key);
    const struct tensor *v = call_operand(&call, value);
    neap_apply_attention_options options;
    read_apply_attention_options(call.ctx, given, &options);
    const struct tensor *mask = call_optional(&call, options.key_mask);
    return call_end(&call, call_begin(&call) ? attend(q, k, v, mask, &options) : NULL);
}
