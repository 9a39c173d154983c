/* The LSTM and GRU ops: one layer in one direction, as one node.
 *
 * Time is always cut into the same segments, each one kernel call. The node keeps either every
 * segment's reserve, or only the state that each began with, from which backward makes the reserve
 * again. The same calls then add to the weights' gradients in the same order. */
#include "neap/recurrent.h"

#include "autodiff/in_ops.h"
#include "autodiff/ops/network/plain_forms.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(apply_recurrent, NEAP_APPLY_RECURRENT_OPTIONS)

/* The node's inputs, and then what else it saves. Saved, H and C hold a state for each segment. */
enum { X, INPUT_WEIGHT, RECURRENT_WEIGHT, INPUT_BIAS, RECURRENT_BIAS, H, C, INPUT_COUNT };
enum { MASK = INPUT_COUNT, WHOLE_RESERVES, SHORT_RESERVE, FIRST_H, FIRST_C, SAVED_COUNT };

/* The node's outputs are the state's parts, h and then any c, followed by any sequence. */
enum { MOST_PARTS = 2 };

struct layout {
    enum cell cell;
    int64_t steps, batch, in, hidden, segment_steps;
    bool reverse, time_first, sequences, recompute;
};

/* Here x is time-first, whatever the caller's layout. */
struct pass {
    neap_ctx *ctx;
    struct layout layout;
    const struct tensor *tensors[SAVED_COUNT];
};

struct segment {
    int64_t index, first, steps;
};

static int part_count(const struct layout *layout) {
    return layout->cell == CELL_LSTM ? 2 : 1;
}

static int64_t segment_count(const struct layout *layout) {
    return layout->steps == 0 || layout->batch == 0
               ? 0
               : (layout->steps - 1) / layout->segment_steps + 1;
}

/* The segment that runs after `turn` others. */
static struct segment segment_at(const struct layout *layout, int64_t turn) {
    int64_t index = layout->reverse ? segment_count(layout) - 1 - turn : turn;
    int64_t first = index * layout->segment_steps, left = layout->steps - first;
    return (struct segment){index, first,
                            left < layout->segment_steps ? left : layout->segment_steps};
}

static struct tensor *steps_of(const struct tensor *sequence, struct segment segment) {
    return tensor_slice(sequence, 0, segment.first, segment.steps);
}

/* From the caller's layout to time-first, and back. */
static struct tensor *turned(const struct layout *layout, const struct tensor *sequence) {
    return layout->time_first ? tensor_view(sequence) : tensor_transpose(sequence, 0, 1);
}

/* Dense in the caller's layout. */
static struct tensor *new_sequence(const struct pass *pass, int64_t width) {
    const struct layout *layout = &pass->layout;
    return tensor_new(pass->ctx, pass->tensors[X]->dtype,
                      layout->time_first ? NEAP_SHAPE(layout->steps, layout->batch, width)
                                         : NEAP_SHAPE(layout->batch, layout->steps, width));
}

/* Where a kernel can write what belongs in `part`, for `deliver` to put there. */
static struct tensor *stage(struct tensor *part) {
    return !part || tensor_is_dense(part) ? part : tensor_like(part);
}

static void deliver(struct tensor *part, const struct tensor *staged) {
    if (staged != part)
        tensor_copy_into(part, staged);
}

/* Padding becomes zeros, since even a gradient of 0 would bring in its NaN. */
static const struct tensor *input_of(const struct pass *pass, struct segment segment) {
    const struct tensor *x = steps_of(pass->tensors[X], segment);
    if (!x || !pass->tensors[MASK])
        return tensor_dense(x);
    const struct tensor *mask = tensor_reshape(steps_of(pass->tensors[MASK], segment),
                                               NEAP_SHAPE(segment.steps, pass->layout.batch, 1));
    return tensor_where(tensor_like(x), mask, x, tensor_full(x->ctx, x->dtype, NEAP_SCALAR, 0));
}

static struct recurrent_args arguments_for(const struct pass *pass, struct segment segment) {
    const struct layout *layout = &pass->layout;
    const uint8_t *mask = tensor_data(pass->tensors[MASK]);
    return (struct recurrent_args){.dtype = pass->tensors[X]->dtype,
                                   .precision = precision_for(pass->ctx, pass->tensors[X]->dtype),
                                   .cell = layout->cell,
                                   .reverse = layout->reverse,
                                   .steps = segment.steps,
                                   .batch = layout->batch,
                                   .in = layout->in,
                                   .hidden = layout->hidden,
                                   .mask = mask ? mask + segment.first * layout->batch : NULL,
                                   .input_weight = tensor_data(pass->tensors[INPUT_WEIGHT]),
                                   .recurrent_weight = tensor_data(pass->tensors[RECURRENT_WEIGHT]),
                                   .input_bias = tensor_data(pass->tensors[INPUT_BIAS]),
                                   .recurrent_bias = tensor_data(pass->tensors[RECURRENT_BIAS])};
}

/* [count, bytes], for segments of that many steps. */
static struct tensor *new_reserves(const struct pass *pass, int64_t count, int64_t steps) {
    if (count == 0 || steps == 0 || !is_healthy(pass->ctx))
        return NULL;
    const struct device *device = pass->ctx->device;
    struct recurrent_args args = arguments_for(pass, (struct segment){.steps = steps});
    size_t bytes = device->recurrent_reserve ? device->recurrent_reserve(device, &args)
                                             : cell_reserve_bytes(&args);
    device_check(pass->ctx);
    bytes = (bytes + device->alignment - 1) & ~(device->alignment - 1);
    return tensor_new(pass->ctx, NEAP_U8, NEAP_SHAPE(count, (int64_t)bytes));
}

/* The one that the node keeps, or else one for the current scope. */
static void *reserve_for(const struct pass *pass, struct segment segment) {
    bool is_whole = segment.steps == pass->layout.segment_steps;
    const struct tensor *kept = pass->tensors[is_whole ? WHOLE_RESERVES : SHORT_RESERVE];
    return tensor_data(kept ? tensor_slice(kept, 0, is_whole ? segment.index : 0, 1)
                            : new_reserves(pass, 1, segment.steps));
}

static struct tensor *checkpoint(const struct pass *pass, int part, struct segment segment) {
    return tensor_slice(pass->tensors[H + part], 0, segment.index, 1);
}

/* A dense copy for a kernel to work in, or zeros for NULL. */
static struct tensor *working_state(const struct pass *pass, const struct tensor *given) {
    return given ? tensor_copy(given)
                 : tensor_full(pass->ctx, pass->tensors[X]->dtype,
                               NEAP_SHAPE(pass->layout.batch, pass->layout.hidden), 0);
}

static void run_segment(const struct pass *pass, struct segment segment,
                        struct tensor *const state[MOST_PARTS], const struct tensor *y) {
    for (int part = 0; part < MOST_PARTS; part++)
        tensor_copy_into(checkpoint(pass, part, segment), state[part]);
    struct tensor *part = steps_of(y, segment), *staged = stage(part);
    struct recurrent_args args = arguments_for(pass, segment);
    args.x = tensor_data(input_of(pass, segment));
    args.h = tensor_data(state[0]);
    args.c = tensor_data(state[1]);
    args.y = tensor_data(staged);
    args.reserve = reserve_for(pass, segment);
    launch_recurrent(pass->ctx, &args);
    deliver(part, staged);
}

static void recompute_segment(const struct pass *pass, struct segment segment,
                              struct recurrent_args args) {
    args.h = tensor_data(tensor_copy(checkpoint(pass, 0, segment)));
    args.c = tensor_data(tensor_copy(checkpoint(pass, 1, segment)));
    launch_recurrent(pass->ctx, &args);
}

/* `gradients` has an entry for each input, where H and C are the state's so far. */
static void unwind_segment(const struct pass *pass, struct segment segment, const struct tensor *dy,
                           struct tensor *const gradients[INPUT_COUNT]) {
    struct recurrent_args args = arguments_for(pass, segment);
    args.x = tensor_data(input_of(pass, segment));
    args.reserve = reserve_for(pass, segment);
    if (pass->layout.recompute)
        recompute_segment(pass, segment, args);
    struct tensor *part = steps_of(gradients[X], segment), *staged = stage(part);
    args.dy = tensor_data(tensor_dense(steps_of(dy, segment)));
    args.dx = tensor_data(staged);
    args.dh = tensor_data(gradients[H]);
    args.dc = tensor_data(gradients[C]);
    args.dinput_weight = tensor_data(gradients[INPUT_WEIGHT]);
    args.drecurrent_weight = tensor_data(gradients[RECURRENT_WEIGHT]);
    args.dinput_bias = tensor_data(gradients[INPUT_BIAS]);
    args.drecurrent_bias = tensor_data(gradients[RECURRENT_BIAS]);
    launch_recurrent_backward(pass->ctx, &args);
    deliver(part, staged);
}

static void recurrent_backward(struct node *node) {
    struct pass pass = {.ctx = node->ctx, .layout = *(const struct layout *)node->data};
    const struct layout *layout = &pass.layout;
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        pass.tensors[slot] = saved(node, slot);
    int parts = part_count(layout);
    const struct tensor *dy =
        layout->sequences ? turned(layout, output_gradient(node, parts)) : NULL;
    const struct tensor *dx = wants(node, X) ? new_sequence(&pass, layout->in) : NULL;
    struct tensor *gradients[INPUT_COUNT] = {[X] = turned(layout, dx)};
    for (int input = INPUT_WEIGHT; input <= RECURRENT_BIAS; input++)
        gradients[input] = accumulator(node, input);
    for (int part = 0; part < parts; part++)
        gradients[H + part] = working_state(&pass, output_gradient(node, part));

    for (int64_t turn = segment_count(layout) - 1; turn >= 0 && is_healthy(pass.ctx); turn--) {
        int scope = scope_open(pass.ctx, false);
        unwind_segment(&pass, segment_at(layout, turn), dy, gradients);
        scope_close(pass.ctx, scope);
    }
    give(node, X, dx);
    for (int part = 0; part < parts; part++)
        give(node, H + part, gradients[H + part]);
}

static void recurrent_in_ops(struct node *node) {
    const struct layout *layout = node->data;
    neap_tensor state[MOST_PARTS] = {0};
    int parts = part_count(layout);
    for (int part = 0; part < parts; part++)
        state[part] = saved(node, FIRST_H + part) ? saved_input(node, FIRST_H + part, H + part)
                                                  : neap_zeros(node->ctx, node->outputs[part].dtype,
                                                               node->outputs[part].shape);
    neap_recurrent_state last = {state[0], state[1]};
    if (segment_count(layout) > 0) {
        int time = layout->time_first ? 0 : 1;
        neap_tensor x = neap_transpose(as_input(node, X, turned(layout, saved(node, X))), 0, time);
        neap_recurrent_weights weights = {
            .input = saved_input(node, INPUT_WEIGHT, INPUT_WEIGHT),
            .recurrent = saved_input(node, RECURRENT_WEIGHT, RECURRENT_WEIGHT),
            .input_bias = saved_input(node, INPUT_BIAS, INPUT_BIAS),
            .recurrent_bias = saved_input(node, RECURRENT_BIAS, RECURRENT_BIAS)};
        neap_tensor y = plain_recurrence(layout->cell, layout->reverse, x,
                                         handle_of(saved(node, MASK)), weights, &last);
        if (layout->sequences)
            splice(node, parts, neap_transpose(y, 0, time));
    }
    for (int part = 0; part < parts; part++)
        splice(node, part, part == 0 ? last.h : last.c);
}

#define CELL_TYPE(title)                                                                \
    {                                                                                   \
        .name = title, .saved_count = SAVED_COUNT, .data_bytes = sizeof(struct layout), \
        .backward = recurrent_backward, .in_ops = recurrent_in_ops, .runs_once = true   \
    }
static const struct node_type node_types[] = {
    [CELL_LSTM] = CELL_TYPE("lstm"), [CELL_GRU] = CELL_TYPE("gru")};

static bool check_weights(enum cell cell, const struct tensor *const *inputs) {
    const struct tensor *x = inputs[X];
    neap_shape shape = inputs[RECURRENT_WEIGHT]->shape;
    int64_t hidden = shape_last(shape), in = shape_last(inputs[INPUT_WEIGHT]->shape);
    if (shape.rank != 2 || hidden < 1 || in < 1 || shape.dims[0] % gate_count(cell) != 0 ||
        shape.dims[0] / gate_count(cell) != hidden ||
        !shape_equal(inputs[INPUT_WEIGHT]->shape, NEAP_SHAPE(shape.dims[0], in)))
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants weights [%d * hidden, in] and [%d * hidden, hidden], got %s and %s",
                       gate_count(cell), gate_count(cell), SHAPE_TEXT(inputs[INPUT_WEIGHT]->shape),
                       SHAPE_TEXT(shape));
    if (!inputs[INPUT_BIAS] != !inputs[RECURRENT_BIAS])
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants both biases or neither");
    for (int bias = INPUT_BIAS; bias <= RECURRENT_BIAS; bias++)
        if (inputs[bias] && !require_shape(inputs[bias], shape_leading(shape, 1), "a bias"))
            return false;
    return true;
}

static bool read_layout(enum cell cell, const struct tensor *const *inputs,
                        const neap_apply_recurrent_options *options, struct layout *layout) {
    const struct tensor *x = inputs[X];
    bool is_valid = require_float(x);
    for (int input = X + 1; input < INPUT_COUNT; input++)
        is_valid = is_valid && require_same_dtype(x, inputs[input]);
    if (!is_valid || !check_weights(cell, inputs))
        return false;
    int64_t in = shape_last(inputs[INPUT_WEIGHT]->shape);
    if (x->shape.rank != 3 || shape_last(x->shape) != in)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [%s, %" PRId64 "], got %s",
                       options->time_first ? "steps, batch" : "batch, steps", in,
                       SHAPE_TEXT(x->shape));
    if (options->segment_steps < 1)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                       "wants segments of at least 1 step, got %" PRId64, options->segment_steps);
    if (cell == CELL_GRU && inputs[C])
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "has no c in its state, but was given one");
    *layout = (struct layout){.cell = cell,
                              .steps = x->shape.dims[options->time_first ? 0 : 1],
                              .batch = x->shape.dims[options->time_first ? 1 : 0],
                              .in = in,
                              .hidden = shape_last(inputs[RECURRENT_WEIGHT]->shape),
                              .segment_steps = options->segment_steps,
                              .reverse = options->reverse,
                              .time_first = options->time_first,
                              .sequences = options->sequences,
                              .recompute = options->recompute};
    neap_shape state = NEAP_SHAPE(layout->batch, layout->hidden);
    enum { BYTES_FOR_A_UNIT = 128 }; /* more than any back end's reserve */
    return (!inputs[H] || require_shape(inputs[H], state, "a state h")) &&
           (!inputs[C] || require_shape(inputs[C], state, "a state c")) &&
           shape_check(x->ctx,
                       NEAP_SHAPE(layout->steps, layout->batch, layout->hidden, BYTES_FOR_A_UNIT));
}

/* Dense bool [steps, batch]. */
static const struct tensor *make_mask(const struct layout *layout, const struct tensor *lengths) {
    neap_ctx *ctx = lengths->ctx;
    if (lengths->dtype == NEAP_BOOL)
        return require_shape(lengths, NEAP_SHAPE(layout->batch, layout->steps), "a mask")
                   ? tensor_dense(tensor_transpose(lengths, 0, 1))
                   : NULL;
    if (!require_indices(lengths, "lengths") ||
        !require_shape(lengths, NEAP_SHAPE(layout->batch), "lengths"))
        return NULL;
    const struct tensor *mask =
        tensor_new(ctx, NEAP_BOOL, NEAP_SHAPE(layout->steps, layout->batch));
    if (segment_count(layout) > 0)
        launch_length_mask(ctx,
                           &(struct length_mask_args){.dtype = lengths->dtype,
                                                      .steps = layout->steps,
                                                      .batch = layout->batch,
                                                      .lengths = tensor_data(tensor_dense(lengths)),
                                                      .mask = tensor_data(mask),
                                                      .fault = fault_target(ctx)});
    return mask;
}

static void make_room_for_backward(struct pass *pass) {
    const struct layout *layout = &pass->layout;
    neap_shape states = NEAP_SHAPE(segment_count(layout), layout->batch, layout->hidden);
    int64_t size = layout->segment_steps;
    if (layout->recompute) {
        for (int part = 0; part < part_count(layout); part++)
            pass->tensors[H + part] = tensor_new(pass->ctx, pass->tensors[X]->dtype, states);
    } else if (segment_count(layout) > 0) {
        pass->tensors[WHOLE_RESERVES] = new_reserves(pass, layout->steps / size, size);
        pass->tensors[SHORT_RESERVE] = new_reserves(pass, 1, layout->steps % size);
    }
}

/* Fills `outputs` as the node's, and puts the op's own result after the state. */
static void recur(struct pass *pass, const struct tensor *const *inputs,
                  const struct tensor *lengths, struct tensor **outputs) {
    const struct layout *layout = &pass->layout;
    pass->tensors[X] = turned(layout, inputs[X]);
    for (int input = INPUT_WEIGHT; input <= RECURRENT_BIAS; input++)
        pass->tensors[input] = tensor_dense(inputs[input]);
    pass->tensors[MASK] = lengths ? make_mask(layout, lengths) : NULL;
    if (!is_healthy(pass->ctx))
        return;
    int parts = part_count(layout);
    struct tensor *state[MOST_PARTS] = {0};
    for (int part = 0; part < parts; part++)
        outputs[part] = state[part] = working_state(pass, inputs[H + part]);
    outputs[parts] = layout->sequences ? new_sequence(pass, layout->hidden) : NULL;
    if (will_record(pass->ctx, inputs, INPUT_COUNT))
        make_room_for_backward(pass);

    const struct tensor *y = turned(layout, outputs[parts]);
    for (int64_t turn = 0; turn < segment_count(layout) && is_healthy(pass->ctx); turn++) {
        int scope = scope_open(pass->ctx, false);
        run_segment(pass, segment_at(layout, turn), state, y);
        scope_close(pass->ctx, scope);
    }
    struct node *node = record(&node_types[layout->cell], inputs, INPUT_COUNT, outputs,
                               parts + (layout->sequences ? 1 : 0));
    save_data(node, layout);
    for (int part = 0; node && part < parts; part++) /* copies, since state may be overwritten */
        pass->tensors[FIRST_H + part] = tensor_copy(inputs[H + part]);
    for (int slot = 0; slot < SAVED_COUNT; slot++)
        save(node, slot, pass->tensors[slot]);
    if (!layout->sequences)
        outputs[parts] = tensor_alias(outputs[0]);
}

static neap_tensor apply(enum cell cell, neap_tensor x, neap_recurrent_weights weights,
                         neap_recurrent_state *state, const neap_apply_recurrent_options *given) {
    struct call call = {.op = node_types[cell].name};
    const struct tensor *inputs[INPUT_COUNT] = {[X] = call_operand(&call, x)};
    inputs[INPUT_WEIGHT] = call_operand(&call, weights.input);
    inputs[RECURRENT_WEIGHT] = call_operand(&call, weights.recurrent);
    inputs[INPUT_BIAS] = call_optional(&call, weights.input_bias);
    inputs[RECURRENT_BIAS] = call_optional(&call, weights.recurrent_bias);
    inputs[H] = state ? call_optional(&call, state->h) : NULL;
    inputs[C] = state ? call_optional(&call, state->c) : NULL;
    neap_apply_recurrent_options options;
    read_apply_recurrent_options(call.ctx, given, &options);
    const struct tensor *lengths = call_optional(&call, options.lengths);

    struct pass pass = {.ctx = call.ctx, .layout = {.cell = cell}};
    struct tensor *outputs[MOST_PARTS + 1] = {0};
    if (call_begin(&call) && read_layout(cell, inputs, &options, &pass.layout))
        recur(&pass, inputs, lengths, outputs);
    int parts = part_count(&pass.layout);
    if (!state)
        return call_end(&call, outputs[parts]);
    neap_tensor handles[MOST_PARTS + 1];
    call_end_many(&call, outputs, parts + 1, handles);
    *state = (neap_recurrent_state){handles[0], cell == CELL_LSTM ? handles[1] : NEAP_NONE};
    return handles[parts];
}

neap_tensor neap_apply_lstm_with(neap_tensor x, neap_recurrent_weights weights,
                                 neap_recurrent_state *state,
                                 const neap_apply_recurrent_options *options) {
    return apply(CELL_LSTM, x, weights, state, options);
}

neap_tensor neap_apply_gru_with(neap_tensor x, neap_recurrent_weights weights,
                                neap_recurrent_state *state,
                                const neap_apply_recurrent_options *options) {
    return apply(CELL_GRU, x, weights, state, options);
}
