/* Running metrics. */
#include "neap/metrics.h"

#include "autodiff/ops/losses/loss.h"
#include "layers/tree/layer.h"
#include "neap/autodiff.h"
#include "neap/ops.h"
#include "tensor/call.h"

#include <math.h>

struct metric {
    neap_tensor total, count;
};

static neap_tensor as_f64(neap_tensor x) {
    return neap_cast(neap_detach(x), NEAP_F64);
}

/* `counted` is 1 or 0 for each value, and the weights may be NEAP_NONE. */
static neap_tensor add_batch(const struct metric *metric, neap_tensor values, neap_tensor counted,
                             neap_tensor weights) {
    neap_shape shape = neap_shape_of(values);
    if (!neap_is_none(weights))
        counted = neap_mul(counted, neap_broadcast(as_f64(weights), shape));
    counted = neap_broadcast(counted, shape);
    neap_tensor zero = neap_scalar_like(counted, 0);
    neap_tensor terms = neap_mul(counted, neap_where(neap_equal(counted, zero), zero, values));
    neap_tensor total = neap_add(metric->total, neap_sum(terms));
    neap_tensor count = neap_add(metric->count, neap_sum(counted));
    neap_update_state(metric->total, total);
    neap_update_state(metric->count, count);
    return weighted_mean(metric->total, metric->count);
}

static void mean(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    outputs[0] =
        add_batch(layer->data, as_f64(inputs[0]), neap_scalar(layer->ctx, NEAP_F64, 1), inputs[1]);
}

static void accuracy(neap_layer *layer, const neap_tensor *inputs, int count,
                     neap_tensor *outputs) {
    neap_tensor chosen = neap_argmax(inputs[0], .axes = NEAP_AXES(-1));
    struct call call = {.op = layer->type->name};
    const struct tensor *given = call_operand(&call, inputs[1]);
    if (call_begin(&call) && require_indices(given, "targets"))
        require_shape(given, neap_shape_of(chosen), "targets");
    call_end_status(&call);
    neap_tensor targets = neap_cast(inputs[1], NEAP_I64);
    neap_tensor counted = as_f64(neap_greater_equal(targets, neap_scalar_like(targets, 0)));
    outputs[0] = add_batch(layer->data, as_f64(neap_equal(chosen, targets)), counted, inputs[2]);
}

static const struct layer_type mean_type = {
    .name = "mean_metric", .data_bytes = sizeof(struct metric), .forward = mean};
static const struct layer_type accuracy_type = {
    .name = "accuracy_metric", .data_bytes = sizeof(struct metric), .forward = accuracy};

static neap_layer *build(const struct layer_type *type, int inputs, neap_layer *parent,
                         const char *name) {
    neap_layer *layer = layer_new(parent, name, type);
    if (!layer)
        return NULL;
    layer->signature = (struct signature){.inputs = inputs, .outputs = 1, .side_inputs = 1};
    struct metric *metric = layer->data;
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor zero = neap_scalar(layer->ctx, NEAP_F64, 0);
    metric->total = neap_state(layer, "total", zero);
    metric->count = neap_state(layer, "count", zero);
    neap_scope_close(scope);
    return layer_finish(layer);
}

neap_layer *neap_mean_metric(neap_layer *parent, const char *name) {
    return build(&mean_type, 1, parent, name);
}

neap_layer *neap_accuracy_metric(neap_layer *parent, const char *name) {
    return build(&accuracy_type, 2, parent, name);
}

static const struct metric *metric_of(const neap_layer *layer) {
    if (!layer_healthy_context(layer))
        return NULL;
    if (layer->type == &mean_type || layer->type == &accuracy_type)
        return layer->data;
    fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "this is a %s, not a metric",
            layer->type->name);
    return NULL;
}

double neap_metric_value(const neap_layer *layer) {
    const struct metric *metric = metric_of(layer);
    double value = NAN;
    if (metric) {
        neap_scope scope = neap_scope_open(layer->ctx);
        neap_item(weighted_mean(metric->total, metric->count), &value);
        neap_scope_close(scope);
    }
    return value;
}

void neap_reset_metric(neap_layer *layer) {
    const struct metric *metric = metric_of(layer);
    if (!metric)
        return;
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor zero = neap_scalar(layer->ctx, NEAP_F64, 0);
    neap_update_state(metric->total, zero);
    neap_update_state(metric->count, zero);
    neap_scope_close(scope);
}
