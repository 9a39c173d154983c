/* Streaming attention. The tape keeps one number per query, from which backward rebuilds scores. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/network/heads.h"
#include "autodiff/ops/network/plain_forms.h"
#include "neap/nn.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/random.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_attention, NEAP_APPLY_ATTENTION_OPTIONS)

enum { QUERY, KEY, VALUE, BIAS, OUT, MAXIMA, LOG_SUMS, KEY_MASK, POSITIONS, SAVED_COUNT };
enum { QUERY_AXIS = STEP_AXIS, KEY_AXIS = WIDTH_AXIS }; /* of scores */

static struct score_terms as_score_terms(const struct tensor *x) {
    if (!x)
        return (struct score_terms){0};
    int64_t strides[HEADS_RANK];
    for (int axis = 0; axis < HEADS_RANK; axis++)
        strides[axis] = broadcast_stride(x, HEADS_RANK, axis);
    return (struct score_terms){tensor_data(x), strides[BATCH_AXIS], strides[HEAD_AXIS],
                                strides[QUERY_AXIS], strides[KEY_AXIS]};
}

static struct tensor *new_result(const struct tensor *like, bool zeroed) {
    return zeroed ? tensor_full(like->ctx, like->dtype, like->shape, 0)
                  : new_heads(like, is_narrow(like));
}

/* A few queries would not pay for rounding all the keys, as a cache's are not. */
static bool takes_narrow_heads(const struct attention_args *sizes,
                               const struct tensor *const *given) {
    enum { FEWEST_QUERIES = 16 };
    return multiplies_narrow(given[KEY]->ctx, sizes->dtype) &&
           suits_narrow_heads(sizes, given[BIAS] != NULL) && given[QUERY]->count > 0 &&
           given[KEY]->count > 0 && (is_narrow(given[KEY]) || sizes->queries >= FEWEST_QUERIES);
}

static bool has_aligned_steps(const struct tensor *x) {
    int64_t places = x->offset;
    for (int axis = 0; axis < WIDTH_AXIS; axis++)
        places |= x->shape.dims[axis] > 1 ? x->strides[axis] : 0;
    return x->strides[WIDTH_AXIS] == 1 && places % NARROW_HEAD_UNIT == 0;
}

/* As the kernel wants it. */
static const struct tensor *heads_for(const struct attention_args *args, const struct tensor *x) {
    if (!args->is_narrow)
        return with_dense_rows(read_if_narrow(x));
    return is_narrow(x) && has_aligned_steps(x) ? x : tensor_copy_into(new_heads(x, true), x);
}

/* Inputs that were split from one tensor get parts of one gradient, which then needs no joining. */
static void new_gradients(const struct tensor *const *inputs, bool zeroed,
                          const struct tensor **gradients) {
    const struct tensor *all = tensor_rejoin(tensor_rejoin(inputs[QUERY], inputs[KEY], HEAD_AXIS),
                                             inputs[VALUE], HEAD_AXIS);
    const struct tensor *whole = all ? new_result(all, zeroed) : NULL;
    int64_t first = 0;
    for (int input = QUERY; input <= VALUE; input++) {
        int64_t heads = inputs[input]->shape.dims[HEAD_AXIS];
        gradients[input] =
            all ? tensor_slice(whole, HEAD_AXIS, first, heads) : new_result(inputs[input], zeroed);
        first += heads;
    }
}

static struct attention_args bind(struct attention_args args, const struct tensor *const *tensors) {
    args.query = as_heads(tensors[QUERY]);
    args.key = as_heads(tensors[KEY]);
    args.value = as_heads(tensors[VALUE]);
    args.out = as_heads(tensors[OUT]);
    args.bias = as_score_terms(tensors[BIAS]);
    args.maxima = tensor_data(tensors[MAXIMA]);
    args.log_sums = tensor_data(tensors[LOG_SUMS]);
    args.key_mask = tensor_data(tensors[KEY_MASK]);
    args.positions = tensor_data(tensors[POSITIONS]);
    return args;
}

static void attention_backward(struct node *node) {
    const struct tensor *tensors[SAVED_COUNT], *gradients[VALUE + 1];
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        tensors[slot] = saved(node, slot);
    bool is_empty = tensors[QUERY]->count == 0 || tensors[KEY]->count == 0;
    new_gradients(tensors, is_empty, gradients);

    struct attention_args args = bind(*(const struct attention_args *)node->data, tensors);
    args.dout = as_heads(heads_for(&args, output_gradient(node, 0)));
    args.dquery = as_heads(gradients[QUERY]);
    args.dkey = as_heads(gradients[KEY]);
    args.dvalue = as_heads(gradients[VALUE]);
    /* What is added to all of a query's scores alike changes nothing, so its gradient stays 0. */
    const struct tensor *dbias = accumulator(node, BIAS);
    if (dbias && shape_last(dbias->shape) > 1)
        args.dbias = as_score_terms(dbias);
    if (!is_empty)
        launch_attention_backward(node->ctx, &args);
    for (int input = QUERY; input <= VALUE; input++)
        give(node, input, gradients[input]);
}

static void attention_in_ops(struct node *node) {
    if (saved(node, QUERY)->count == 0 || saved(node, KEY)->count == 0)
        return;
    struct attention_operands operands = {
        saved_input(node, QUERY, QUERY),  saved_input(node, KEY, KEY),
        saved_input(node, VALUE, VALUE),  saved_input(node, BIAS, BIAS),
        handle_of(saved(node, KEY_MASK)), handle_of(saved(node, POSITIONS))};
    splice(node, 0, plain_attention(node->data, operands));
}

static const struct node_type attention_type = {.name = "attention",
                                                .saved_count = SAVED_COUNT,
                                                .data_bytes = sizeof(struct attention_args),
                                                .backward = attention_backward,
                                                .in_ops = attention_in_ops};

static bool check_heads(const struct tensor *query, const struct tensor *key,
                        const struct tensor *value) {
    if (query->shape.rank != HEADS_RANK || key->shape.rank != HEADS_RANK)
        return fail_op(query->ctx, NEAP_ERROR_SHAPE,
                       "wants a query and key [batch, heads, steps, width], got %s and %s",
                       SHAPE_TEXT(query->shape), SHAPE_TEXT(key->shape));
    int64_t heads = query->shape.dims[HEAD_AXIS], groups = key->shape.dims[HEAD_AXIS];
    if (groups == 0 ? heads != 0 : heads % groups != 0)
        return fail_op(query->ctx, NEAP_ERROR_SHAPE,
                       "wants a key whose heads divide the query's, got %s for the query %s",
                       SHAPE_TEXT(key->shape), SHAPE_TEXT(query->shape));
    neap_shape keys = key->shape;
    keys.dims[BATCH_AXIS] = query->shape.dims[BATCH_AXIS];
    keys.dims[WIDTH_AXIS] = query->shape.dims[WIDTH_AXIS];
    return require_float(query) && require_same_dtype(query, key) &&
           require_same_dtype(query, value) && require_shape(key, keys, "a key") &&
           require_shape(value, keys, "a value");
}

static bool check_mask_and_bias(const struct tensor *const *given) {
    const struct tensor *query = given[QUERY], *mask = given[KEY_MASK], *bias = given[BIAS];
    neap_shape scores = query->shape;
    scores.dims[KEY_AXIS] = given[KEY]->shape.dims[STEP_AXIS];
    if (bias && !shape_stretches_to(bias->shape, scores))
        return fail_op(query->ctx, NEAP_ERROR_SHAPE,
                       "wants a bias that broadcasts to the scores, %s, got %s", SHAPE_TEXT(scores),
                       SHAPE_TEXT(bias->shape));
    neap_shape keys = NEAP_SHAPE(scores.dims[BATCH_AXIS], scores.dims[KEY_AXIS]);
    return require_same_dtype(query, bias) &&
           (!mask || (require_dtype(mask, NEAP_BOOL, "a key mask") &&
                      require_shape(mask, keys, "a key mask")));
}

static bool check_positions(const struct tensor *positions, const struct tensor *query) {
    neap_shape queries = NEAP_SHAPE(query->shape.dims[BATCH_AXIS], query->shape.dims[STEP_AXIS]);
    return !positions || (require_dtype(positions, NEAP_I32, "positions") &&
                          require_shape(positions, queries, "positions"));
}

static bool check_options(neap_ctx *ctx, const neap_apply_attention_options *options) {
    if (!isfinite(options->scale))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a finite scale, got %g", options->scale);
    if (options->sliding_window < 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a sliding window of 0 or more, got %" PRId64,
                       options->sliding_window);
    if (!(options->dropout >= 0 && options->dropout <= 1))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a dropout rate from 0 to 1, got %g",
                       options->dropout);
    return true;
}

/* Query i stands at the place of key i + keys - queries. */
static void limit_sight(struct attention_args *args, bool causal, int64_t window) {
    int64_t own = args->keys - args->queries;
    args->lowest = window > 0 && window <= args->keys ? own - (window - 1) : -args->queries;
    args->highest = window > 0 && window <= args->queries ? own + (window - 1) : args->keys;
    if (causal)
        args->highest = own;
}

static struct attention_args describe(const struct tensor *query, const struct tensor *key,
                                      const neap_apply_attention_options *options) {
    const int64_t *dims = query->shape.dims;
    struct attention_args args = {
        .dtype = query->dtype,
        .precision = precision_for(query->ctx, query->dtype),
        .batch = dims[BATCH_AXIS],
        .heads = dims[HEAD_AXIS],
        .key_heads = key->shape.dims[HEAD_AXIS],
        .queries = dims[STEP_AXIS],
        .keys = key->shape.dims[STEP_AXIS],
        .width = dims[WIDTH_AXIS],
        .scale = options->scale != 0 ? options->scale : 1 / sqrt((double)dims[WIDTH_AXIS])};
    limit_sight(&args, options->causal, options->sliding_window);
    double rate = options->dropout;
    if (rate > 0) {
        int64_t rows = shape_span(query->shape, 0, WIDTH_AXIS);
        args.dropout = (struct weight_dropout){
            .key = options->dropout_key,
            .first = window_offset(query->ctx->frame->window, rows) * (uint64_t)args.keys,
            .threshold = dropout_threshold(rate),
            .scale = dropout_scale(rate)};
    }
    return args;
}

/* `given` has the inputs in the slots where they are saved. */
static struct tensor *attend(const struct tensor *const *given,
                             const neap_apply_attention_options *options) {
    const struct tensor *query = given[QUERY], *key = given[KEY], *bias = given[BIAS];
    if (!check_heads(query, key, given[VALUE]) || !check_mask_and_bias(given) ||
        !check_positions(given[POSITIONS], query) || !check_options(query->ctx, options))
        return NULL;
    struct attention_args sizes = describe(query, key, options);
    sizes.is_narrow = takes_narrow_heads(&sizes, given);
    bool is_empty = query->count == 0 || key->count == 0;
    struct tensor *out = is_empty ? new_result(query, true) : new_heads(query, sizes.is_narrow);
    const struct tensor *tensors[SAVED_COUNT] = {[OUT] = out};
    for (int input = QUERY; input <= VALUE; input++)
        tensors[input] = heads_for(&sizes, given[input]);
    bias = read_if_narrow(bias);
    tensors[BIAS] = as_score_terms(bias).key_stride > 1 ? tensor_copy(bias) : bias;
    tensors[MAXIMA] = tensor_new(query->ctx, query->dtype, shape_leading(query->shape, WIDTH_AXIS));
    tensors[LOG_SUMS] = tensor_like(tensors[MAXIMA]);
    tensors[KEY_MASK] = tensor_dense(given[KEY_MASK]);
    tensors[POSITIONS] = tensor_dense(given[POSITIONS]);
    struct attention_args args = bind(sizes, tensors);
    if (!is_empty)
        launch_attention(query->ctx, &args);
    if (sizes.is_narrow && !gives_narrow(query->ctx, query->dtype))
        out = tensor_copy_into(new_heads(query, false), out);

    struct node *node = RECORD(&attention_type, out, query, key, given[VALUE], bias);
    save_data(node, &sizes);
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        save(node, slot, tensors[slot]);
    return out;
}

neap_tensor neap_apply_attention_with(neap_tensor query, neap_tensor key, neap_tensor value,
                                      const neap_apply_attention_options *given) {
    struct call call = {.op = "attention", .takes_narrow = true};
    const struct tensor *inputs[SAVED_COUNT] = {0};
    inputs[QUERY] = call_operand(&call, query);
    inputs[KEY] = call_operand(&call, key);
    inputs[VALUE] = call_operand(&call, value);
    neap_apply_attention_options options;
    read_apply_attention_options(call.ctx, given, &options);
    inputs[KEY_MASK] = call_optional(&call, options.key_mask);
    inputs[POSITIONS] = call_optional(&call, options.positions);
    inputs[BIAS] = call_optional(&call, options.bias);
    return call_end(&call, call_begin(&call) ? attend(inputs, &options) : NULL);
}
