/* The LSTM and GRU layers: a stack of the ops, each in one direction or both. */
#include "neap/recurrent.h"

#include "layers/init.h"
#include "layers/policy.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/options.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(recurrent, NEAP_RECURRENT_OPTIONS)

enum { MOST_LAYERS = 64, MOST_UNITS = 2 * MOST_LAYERS };
enum { H, C, MOST_PARTS };

/* A unit is one layer in one direction, numbered as along the state's first axis. Its weights are
 * the layer's members, in the order of neap_recurrent_weights. */
struct recurrent {
    neap_recurrent_options options;
    enum cell cell;
    int64_t in, hidden;
    int directions, parts;
    /* For a stateful layer. Since a replay must start where its first pass did, `earlier` holds
     * what the last call inside a block started from. */
    neap_tensor carried[MOST_PARTS];
    struct tensor *earlier[MOST_PARTS];
    uint64_t earlier_call;
};

static int unit_count(const struct recurrent *self) {
    return self->options.layers * self->directions;
}

static neap_shape state_shape(const struct recurrent *self, int64_t batch) {
    return NEAP_SHAPE(unit_count(self), batch, self->hidden);
}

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

/* One call. `state` goes from the first to the last. */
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
    bool replaying = ctx->frame->replaying, may_be_replayed = !replaying && ctx->tape.region != 0;
    if (replaying && self->earlier_call != ctx->frame->key.stream)
        fail(ctx, NEAP_ERROR_REPLAY,
             "a stateful %s in a block can replay only its latest call: run backward after each "
             "call, or pass the state to neap_recur",
             run->layer->type->name);
    if (may_be_replayed)
        self->earlier_call = ctx->frame->key.stream;
    for (int part = 0; part < self->parts; part++) {
        if (may_be_replayed)
            tensor_copy_into(self->earlier[part], resolve(self->carried[part], "state"));
        if (neap_is_none(run->state[part]))
            run->state[part] = replaying ? handle_of(self->earlier[part]) : self->carried[part];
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

static void gather_final_state(struct run *run) {
    const struct recurrent *self = run->layer->data;
    int units = unit_count(self);
    for (int part = 0; part < self->parts; part++) {
        neap_tensor *finals = run->finals[part];
        run->state[part] = neap_reshape(units > 1 ? neap_concatenate(finals, units, 0) : finals[0],
                                        state_shape(self, run->batch));
    }
}

/* A replayed block is about to run backward, so one segment is better kept than replayed again. */
static bool should_recompute(const struct run *run) {
    const struct recurrent *self = run->layer->data;
    neap_policy policy = layer_policy(run->layer);
    return policy != NEAP_POLICY_STORE && policy != NEAP_POLICY_INHERIT &&
           !(run->layer->ctx->frame->replaying && run->steps <= self->options.segment_steps);
}

/* Leaves the final state in the run if it is wanted. */
static neap_tensor run_layer(struct run *run, neap_tensor x, bool wants_state) {
    const struct recurrent *self = run->layer->data;
    bool is_stateful = self->options.stateful_batch > 0;
    if (!check_call(run, x))
        return failed_handle(run->layer->ctx);
    if (is_stateful)
        start_from_carried(run);
    run->recompute = should_recompute(run);
    neap_tensor y = run_stack(run, x);
    if (wants_state || is_stateful)
        gather_final_state(run);
    for (int part = 0; is_stateful && part < self->parts; part++)
        neap_update_state(self->carried[part], run->state[part]);
    return y;
}

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    outputs[0] = run_layer(&(struct run){.layer = layer, .lengths = inputs[1]}, inputs[0], false);
}

static const struct layer_type types[] = {
    [CELL_LSTM] = {.name = "lstm", .data_bytes = sizeof(struct recurrent), .forward = forward},
    [CELL_GRU] = {.name = "gru", .data_bytes = sizeof(struct recurrent), .forward = forward}};

static bool is_recurrent(const neap_layer *layer) {
    return layer->type == &types[CELL_LSTM] || layer->type == &types[CELL_GRU];
}

static neap_tensor run_step(struct run *run, const struct tensor *x, bool wants_state) {
    const struct recurrent *self = run->layer->data;
    if (self->directions > 1)
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT,
                "is bidirectional, so it needs the whole sequence and cannot take one step");
    if (x->shape.rank != 2 || shape_last(x->shape) != self->in)
        fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants one step [batch, %" PRId64 "], got %s", self->in,
                SHAPE_TEXT(x->shape));
    int64_t batch = x->shape.dims[0];
    neap_shape sequence =
        self->options.time_first ? NEAP_SHAPE(1, batch, self->in) : NEAP_SHAPE(batch, 1, self->in);
    neap_tensor y = run_layer(run, neap_reshape(handle_of(x), sequence), wants_state);
    return neap_reshape(y, NEAP_SHAPE(batch, self->hidden));
}

static neap_tensor call_with_state(neap_layer *layer, neap_tensor input, neap_tensor lengths,
                                   neap_recurrent_state *state, bool is_step) {
    if (!layer)
        return neap_call(layer, input); /* for its error */
    if (!is_recurrent(layer)) {
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "recur wants an lstm or a gru, but this is a %s", layer->type->name);
        return failed_handle(layer->ctx);
    }
    const struct recurrent *self = layer->data;
    struct run run = {.layer = layer, .lengths = lengths};
    if (state) {
        run.state[H] = state->h;
        run.state[C] = state->c;
    }
    struct frame frame;
    layer_enter(layer, &frame);
    struct call call = {.op = layer->type->name, .ctx = layer->ctx};
    const struct tensor *x = call_operand(&call, input);
    struct tensor *results[1 + MOST_PARTS] = {0};
    int count = 1 + (state ? self->parts : 0);
    if (call_begin(&call)) {
        neap_tensor y = is_step ? run_step(&run, x, state) : run_layer(&run, handle_of(x), state);
        for (int i = 0; i < count && is_healthy(layer->ctx); i++)
            results[i] = resolve(i == 0 ? y : run.state[i - 1], call.op);
    }
    neap_tensor handles[1 + MOST_PARTS] = {0};
    call_end_many(&call, results, count, handles);
    frame_leave(layer->ctx);
    if (state)
        *state = (neap_recurrent_state){handles[1 + H], handles[1 + C]};
    return handles[0];
}

neap_tensor neap_recur(neap_layer *layer, neap_tensor x, neap_tensor lengths,
                       neap_recurrent_state *state) {
    return call_with_state(layer, x, lengths, state, false);
}

neap_tensor neap_recur_step(neap_layer *layer, neap_tensor x, neap_recurrent_state *state) {
    return call_with_state(layer, x, NEAP_NONE, state, true);
}

void neap_reset_recurrent(neap_layer *layer) {
    if (!layer_healthy_context(layer))
        return;
    const struct recurrent *self = is_recurrent(layer) ? layer->data : NULL;
    for (int part = 0; self && self->options.stateful_batch > 0 && part < self->parts; part++) {
        neap_tensor zero = neap_scalar_like(self->carried[part], 0);
        neap_update_state(self->carried[part], zero);
        neap_drop(zero);
    }
    for (int i = 0; i < layer->child_count; i++)
        neap_reset_recurrent(layer->children[i]);
}

static neap_tensor add_weight(neap_layer *layer, int unit, const char *kind, neap_shape shape,
                              neap_init chosen) {
    const struct recurrent *self = layer->data;
    char name[48];
    (void)snprintf(name, sizeof name, "%s_l%d%s", kind, unit / self->directions,
                   unit % self->directions == 1 ? "_reverse" : "");
    return neap_parameter(layer, name, shape,
                          init_or(chosen, NEAP_UNIFORM(1 / sqrt((double)self->hidden))));
}

static void add_unit(neap_layer *layer, int unit) {
    const struct recurrent *self = layer->data;
    const neap_recurrent_options *options = &self->options;
    int64_t hidden = self->hidden, rows = gate_count(self->cell) * hidden;
    int64_t in = unit < self->directions ? self->in : self->directions * hidden;
    add_weight(layer, unit, "weight_ih", NEAP_SHAPE(rows, in), options->input_init);
    add_weight(layer, unit, "weight_hh", NEAP_SHAPE(rows, hidden), options->recurrent_init);
    if (!options->bias)
        return;
    neap_tensor bias = add_weight(layer, unit, "bias_ih", NEAP_SHAPE(rows), options->bias_init);
    add_weight(layer, unit, "bias_hh", NEAP_SHAPE(rows), options->bias_init);
    if (options->forget_bias != 0) {
        neap_tensor forget = neap_slice(bias, 0, LSTM_F * hidden, (LSTM_F + 1) * hidden);
        neap_assign(forget, neap_add_scalar(forget, options->forget_bias));
    }
}

static void add_carried_state(neap_layer *layer) {
    struct recurrent *self = layer->data;
    neap_ctx *ctx = layer->ctx;
    neap_shape shape = state_shape(self, self->options.stateful_batch);
    for (int part = 0; part < self->parts; part++) {
        self->carried[part] = neap_state(layer, part == H ? "state_h" : "state_c",
                                         neap_zeros(ctx, ctx->dtype, shape));
        self->earlier[part] = tensor_new_of_kind(ctx, ctx->dtype, shape, NEAP_MEMORY_WEIGHTS);
    }
    for (int part = 0; part < self->parts && is_healthy(ctx); part++)
        tensor_adopt(self->earlier[part]);
}

static void check_options(const neap_layer *parent, const char *name,
                          const struct recurrent *self) {
    const neap_recurrent_options *options = &self->options;
    layer_check_size(parent, name, "the input width", self->in);
    layer_check_size(parent, name, "the hidden width", self->hidden);
    layer_check_size(parent, name, "segment_steps", options->segment_steps);
    if (self->hidden > INT32_MAX)
        layer_refuse(parent, name, "the hidden width must be below 2^31, got %" PRId64,
                     self->hidden);
    if (options->layers < 1 || options->layers > MOST_LAYERS)
        layer_refuse(parent, name, "the number of layers must be from 1 to %d, got %d", MOST_LAYERS,
                     options->layers);
    if (!(options->dropout >= 0 && options->dropout <= 1))
        layer_refuse(parent, name, "the dropout rate must be from 0 to 1, got %g",
                     options->dropout);
    if (options->dropout > 0 && options->layers == 1)
        layer_refuse(parent, name, "dropout comes between layers, but there is only one");
    if (!isfinite(options->forget_bias))
        layer_refuse(parent, name, "forget_bias must be finite, got %g", options->forget_bias);
    if (options->forget_bias != 0 && (self->cell != CELL_LSTM || !options->bias))
        layer_refuse(parent, name, "forget_bias is for an lstm with biases");
    if (options->stateful_batch < 0)
        layer_refuse(parent, name, "stateful_batch must be 0 or more, got %" PRId64,
                     options->stateful_batch);
}

static neap_layer *build(enum cell cell, neap_layer *parent, const char *name, int64_t in,
                         int64_t hidden, const neap_recurrent_options *given) {
    struct recurrent self = {.cell = cell, .in = in, .hidden = hidden};
    read_recurrent_options(neap_layer_context(parent), given, &self.options);
    self.directions = self.options.bidirectional ? 2 : 1;
    self.parts = cell == CELL_LSTM ? 2 : 1;
    check_options(parent, name, &self);
    neap_layer *layer = layer_new(parent, name, &types[cell]);
    if (!layer)
        return NULL;
    /* It declares no independence: chunks of a few sequences would each read all of the weights. */
    layer->signature.side_inputs = 1;
    *(struct recurrent *)layer->data = self;
    neap_scope scope = neap_scope_open(layer->ctx);
    for (int unit = 0; unit < unit_count(&self); unit++)
        add_unit(layer, unit);
    if (self.options.stateful_batch > 0)
        add_carried_state(layer);
    neap_scope_close(scope);
    return layer_finish(layer);
}

neap_layer *neap_lstm_with(neap_layer *parent, const char *name, int64_t in, int64_t hidden,
                           const neap_recurrent_options *options) {
    return build(CELL_LSTM, parent, name, in, hidden, options);
}

neap_layer *neap_gru_with(neap_layer *parent, const char *name, int64_t in, int64_t hidden,
                          const neap_recurrent_options *options) {
    return build(CELL_GRU, parent, name, in, hidden, options);
}
