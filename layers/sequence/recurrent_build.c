/* Builds LSTM and GRU layers. */
#include "layers/sequence/recurrent.h"

#include "layers/tree/init.h"
#include "neap/ops.h"
#include "runtime/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(recurrent, NEAP_RECURRENT_OPTIONS)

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
        neap_keep(handle_of(self->earlier[part]));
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
    neap_layer *layer = layer_new(parent, name, &recurrent_types[cell]);
    if (!layer)
        return NULL;
    /* It declares no independence: chunks of a few sequences would each read all of the weights. */
    layer->signature.side_inputs = 1;
    *(struct recurrent *)layer->data = self;
    layer->settings_bytes = offsetof(struct recurrent, earlier_call);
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
