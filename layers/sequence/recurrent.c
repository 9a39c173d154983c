/* Calls LSTM and GRU layers: a stack of the ops, each in one direction or both. */
#include "layers/sequence/recurrent.h"

#include "layers/sequence/cache.h"
#include "layers/tree/policy.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"

#include <inttypes.h>

/* A call's inputs. Only neap_recur gives a state, since containers would sum the final ones. */
enum { X, LENGTHS, STATE, INPUT_COUNT = STATE + MOST_PARTS };

static neap_recurrent_weights weights_of(const neap_layer *layer, int unit) {
    const struct recurrent *self = layer->data;
    const struct member *own = &layer->members[self->options.bias ? 4 * unit : 2 * unit];
    neap_recurrent_weights weights = {.input = handle_of(own[0].tensor),
                                      .recurrent = handle_of(own[1].tensor)};
    if (self->options.bias) {
        weights.input_bias = handle_of(own[2].tensor);
        weights.recurrent_bias = handle_of(own[3].tensor);
    }
    return weights;
}

/* One call. */
struct run {
    neap_layer *layer;
    neap_tensor lengths, state[MOST_PARTS];
    neap_tensor finals[MOST_PARTS][MOST_UNITS];
    int64_t batch, steps;
    bool recompute;
};

static bool check_call(struct run *run, neap_tensor input) {
    const struct recurrent *self = run->layer->data;
    bool time_first = self->options.time_first;
    struct call call = {.op = run->layer->type->name, .ctx = run->layer->ctx};
    const struct tensor *x = call_stream_operand(&call, input), *state[MOST_PARTS];
    for (int part = 0; part < MOST_PARTS; part++)
        state[part] = call_optional(&call, run->state[part]);
    if (call_begin(&call) && x->shape.rank != 3)
        fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants [%s, %" PRId64 "], got %s",
                time_first ? "steps, batch" : "batch, steps", self->in, SHAPE_TEXT(x->shape));
    if (is_healthy(call.ctx)) {
        run->batch = x->shape.dims[time_first ? 1 : 0];
        run->steps = x->shape.dims[time_first ? 0 : 1];
        for (int part = 0; part < MOST_PARTS; part++)
            if (state[part])
                require_shape(state[part], state_shape(self, run->batch),
                              part == H ? "a state h" : "a state c");
        if (self->options.stateful_batch > 0 && run->batch != self->options.stateful_batch)
            fail_op(call.ctx, NEAP_ERROR_SHAPE,
                    "carries the state of a batch of %" PRId64 ", but got one of %" PRId64,
                    self->options.stateful_batch, run->batch);
    }
    return call_end_status(&call) == NEAP_OK;
}

static void start_from_carried(struct run *run) {
    struct recurrent *self = run->layer->data;
    neap_ctx *ctx = run->layer->ctx;
    bool recomputing = ctx->frame->recomputing,
         may_be_recomputeed = !recomputing && tape_of(ctx)->region != 0;
    if (recomputing && self->earlier_call != ctx->frame->key.stream)
        fail(ctx, NEAP_ERROR_REPLAY,
             "a stateful %s in a block can replay only its latest call: run backward after each "
             "call, or pass the state to neap_recur",
             run->layer->type->name);
    if (may_be_recomputeed)
        self->earlier_call = ctx->frame->key.stream;
    for (int part = 0; part < self->parts; part++) {
        if (may_be_recomputeed)
            tensor_copy_into(self->earlier[part], resolve(self->carried[part], "state"));
        if (neap_is_none(run->state[part]))
            run->state[part] = recomputing ? handle_of(self->earlier[part]) : self->carried[part];
    }
}

static neap_tensor first_state(const struct run *run, int part, int unit) {
    const struct recurrent *self = run->layer->data;
    neap_tensor all = run->state[part];
    if (neap_is_none(all))
        return all;
    return neap_reshape(unit_count(self) > 1 ? neap_slice(all, 0, unit, unit + 1) : all,
                        NEAP_SHAPE(run->batch, self->hidden));
}

static neap_tensor run_unit(struct run *run, int unit, neap_tensor x) {
    const struct recurrent *self = run->layer->data;
    bool is_top = unit / self->directions == self->options.layers - 1;
    neap_recurrent_state state = {.h = first_state(run, H, unit)};
    state.c = first_state(run, C, unit);
    neap_apply_recurrent_options options = {.size = sizeof options,
                                            .lengths = run->lengths,
                                            .segment_steps = self->options.segment_steps,
                                            .time_first = self->options.time_first,
                                            .sequences = self->options.sequences || !is_top,
                                            .reverse = unit % self->directions == 1,
                                            .recompute = run->recompute};
    neap_tensor y = (self->cell == CELL_LSTM ? neap_apply_lstm_with : neap_apply_gru_with)(
        x, weights_of(run->layer, unit), &state, &options);
    run->finals[H][unit] = state.h;
    run->finals[C][unit] = state.c;
    return y;
}

static neap_tensor run_directions(struct run *run, int level, neap_tensor x) {
    const struct recurrent *self = run->layer->data;
    if (self->directions == 1)
        return run_unit(run, level, x);
    neap_tensor halves[2] = {run_unit(run, 2 * level, x)};
    halves[1] = run_unit(run, 2 * level + 1, x);
    neap_tensor y = neap_concatenate(halves, 2, -1);
    neap_drop(halves[0]);
    neap_drop(halves[1]);
    return y;
}

/* Batch-first in either layout, since that is how micro-batches share out the random numbers. */
static neap_tensor drop_out(const neap_layer *layer, int level, neap_tensor x) {
    const struct recurrent *self = layer->data;
    int batch_axis = self->options.time_first ? 1 : 0;
    neap_key key = neap_fold_key(neap_call_key(layer->ctx), (uint64_t)level);
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor y =
        neap_apply_dropout(neap_transpose(x, 0, batch_axis), self->options.dropout, key);
    return neap_scope_return(scope, neap_transpose(y, 0, batch_axis));
}

static neap_tensor run_stack(struct run *run, neap_tensor x) {
    const struct recurrent *self = run->layer->data;
    bool drops = self->options.dropout > 0 && neap_is_training(run->layer->ctx);
    neap_tensor y = run_directions(run, 0, x);
    for (int level = 1; level < self->options.layers; level++) {
        neap_tensor below = y;
        if (drops) {
            below = drop_out(run->layer, level, y);
            neap_drop(y);
        }
        y = run_directions(run, level, below);
        neap_drop(below);
    }
    return y;
}

static neap_tensor final_state(const struct run *run, int part) {
    const struct recurrent *self = run->layer->data;
    const neap_tensor *finals = run->finals[part];
    int units = unit_count(self);
    return neap_reshape(units > 1 ? neap_concatenate(finals, units, 0) : finals[0],
                        state_shape(self, run->batch));
}

/* A recomputed block is about to run backward, so one segment is better kept than recomputed
 * again. */
static bool should_recompute(const struct run *run) {
    const struct recurrent *self = run->layer->data;
    neap_policy policy = layer_policy(run->layer);
    return policy != NEAP_POLICY_STORE && policy != NEAP_POLICY_INHERIT &&
           !(run->layer->ctx->frame->recomputing && run->steps <= self->options.segment_steps);
}

/* The final state follows the result in `outputs`, if it is wanted. */
static void run_layer(neap_layer *layer, const neap_tensor *inputs, neap_tensor *outputs,
                      bool wants_state) {
    const struct recurrent *self = layer->data;
    struct run run = {.layer = layer,
                      .lengths = inputs[LENGTHS],
                      .state = {inputs[STATE + H], inputs[STATE + C]}};
    bool is_stateful = self->options.stateful_batch > 0;
    if (is_cached_call(layer->ctx) && !wants_state && !is_stateful)
        fail(layer->ctx, NEAP_ERROR_ARGUMENT,
             "%s would forget its state from one cached call to the next: carry it with neap_recur",
             layer->type->name);
    if (!check_call(&run, inputs[X]))
        return;
    if (is_stateful)
        start_from_carried(&run);
    run.recompute = should_recompute(&run);
    outputs[0] = run_stack(&run, inputs[X]);
    for (int part = 0; (wants_state || is_stateful) && part < self->parts; part++) {
        outputs[1 + part] = final_state(&run, part);
        if (is_stateful)
            neap_update_state(self->carried[part], outputs[1 + part]);
    }
}

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    run_layer(layer, inputs, outputs, false);
}

static void forward_with_state(neap_layer *layer, const neap_tensor *inputs, int count,
                               neap_tensor *outputs) {
    run_layer(layer, inputs, outputs, true);
}

static void forward_one_step(neap_layer *layer, const neap_tensor *inputs, int count,
                             neap_tensor *outputs) {
    const struct recurrent *self = layer->data;
    neap_shape shape = neap_shape_of(inputs[X]);
    if (self->directions > 1)
        fail(layer->ctx, NEAP_ERROR_ARGUMENT,
             "%s is bidirectional, so it needs the whole sequence and cannot take one step",
             layer->type->name);
    if (shape.rank != 2 || shape_last(shape) != self->in)
        fail(layer->ctx, NEAP_ERROR_SHAPE, "%s wants one step [batch, %" PRId64 "], got %s",
             layer->type->name, self->in, SHAPE_TEXT(shape));
    int64_t batch = shape.dims[0];
    neap_tensor sequence[INPUT_COUNT];
    memcpy(sequence, inputs, sizeof sequence);
    sequence[X] =
        neap_reshape(inputs[X], self->options.time_first ? NEAP_SHAPE(1, batch, self->in)
                                                         : NEAP_SHAPE(batch, 1, self->in));
    run_layer(layer, sequence, outputs, true);
    outputs[0] = neap_reshape(outputs[0], NEAP_SHAPE(batch, self->hidden));
}

const struct layer_type recurrent_types[] = {
    [CELL_LSTM] = {.name = "lstm", .data_bytes = sizeof(struct recurrent), .forward = forward},
    [CELL_GRU] = {.name = "gru", .data_bytes = sizeof(struct recurrent), .forward = forward}};

static bool is_recurrent(const neap_layer *layer) {
    return layer->type == &recurrent_types[CELL_LSTM] || layer->type == &recurrent_types[CELL_GRU];
}

static neap_tensor call_with_state(neap_layer *layer, layer_function *function, neap_tensor x,
                                   neap_tensor lengths, neap_recurrent_state *state) {
    if (layer && !is_recurrent(layer))
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "recur wants an lstm or a gru, but this is a %s", layer->type->name);
    const struct recurrent *self = layer && is_recurrent(layer) ? layer->data : NULL;
    struct signature signature = {.inputs = 1,
                                  .side_inputs = INPUT_COUNT - 1,
                                  .outputs = 1 + (self && state ? self->parts : 0)};
    neap_recurrent_state first = state ? *state : (neap_recurrent_state){0};
    neap_tensor outputs[1 + MOST_PARTS] = {0};
    layer_call_as(layer, function, signature, (neap_tensor[]){x, lengths, first.h, first.c},
                  outputs);
    if (self && state)
        *state = (neap_recurrent_state){outputs[1 + H], outputs[1 + C]};
    return outputs[0];
}

neap_tensor neap_recur(neap_layer *layer, neap_tensor x, neap_tensor lengths,
                       neap_recurrent_state *state) {
    return call_with_state(layer, state ? forward_with_state : forward, x, lengths, state);
}

neap_tensor neap_recur_step(neap_layer *layer, neap_tensor x, neap_recurrent_state *state) {
    return call_with_state(layer, forward_one_step, x, NEAP_NONE, state);
}

static void zero_carried(neap_layer *layer, void *user) {
    const struct recurrent *self = is_recurrent(layer) ? layer->data : NULL;
    for (int part = 0; self && self->options.stateful_batch > 0 && part < self->parts; part++) {
        neap_tensor zero = neap_scalar_like(self->carried[part], 0);
        neap_update_state(self->carried[part], zero);
        neap_drop(zero);
    }
}

void neap_reset_recurrent(neap_layer *layer) {
    if (layer_healthy_context(layer))
        layer_walk(layer, zero_carried, NULL);
}
