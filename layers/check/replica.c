/* Exchanges a model's weights for copies, and back. */
#include "layers/check/replica.h"

#include "autodiff/check/difference.h"
#include "autodiff/variable.h"
#include "backends/kernels/math/element.h"
#include "layers/tree/tree.h"
#include "tensor/compute.h"
#include "tensor/values.h"

#include <stdlib.h>

struct exchange {
    struct tensor *weight, *other;
    char *name;
};

static void exchange_contents(const struct exchange *exchange) {
    struct tensor *weight = exchange->weight, *other = exchange->other;
    struct buffer *buffer = weight->buffer;
    neap_dtype dtype = weight->dtype;
    weight->buffer = other->buffer;
    weight->dtype = other->dtype;
    other->buffer = buffer;
    other->dtype = dtype;
    if (weight->origin)
        node_of(weight)->outputs[0].dtype = weight->dtype;
}

static double scale_of(const double *values, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    return squares > 0 ? sqrt(squares / (double)count) : 1;
}

static void perturb(struct tensor *x, double perturbation, uint64_t seed) {
    double *values = host_allocate(x->ctx, (size_t)x->count, 3 * sizeof(double));
    if (values && x->count > 0 && tensor_to_host(x, NEAP_F64, values)) {
        struct line line = {x, values, values + x->count, values + 2 * x->count};
        draw_weights(line.direction, x->count, seed);
        line_move(&line, perturbation * scale_of(values, x->count));
    }
    free(values);
}

static void count_weight(const char *name, neap_tensor weight, bool is_parameter, void *count) {
    ++*(size_t *)count;
}

static void copy_weight(const char *name, neap_tensor handle, bool is_parameter, void *user) {
    struct replica *replica = user;
    const neap_check_options *options = &replica->check->options;
    struct tensor *weight = resolve(handle, replica->check->call.op);
    bool widens = is_float(weight->dtype) && !options->keep_dtypes;
    struct exchange exchange = {weight, tensor_cast(weight, widens ? NEAP_F64 : weight->dtype),
                                host_duplicate(weight->ctx, name)};
    if (!exchange.other || !exchange.name) {
        free(exchange.name);
        return;
    }
    if (is_parameter && options->perturbation > 0) /* not with the seed of any direction */
        perturb(exchange.other, options->perturbation, ~(uint64_t)replica->exchange_count);
    exchange_contents(&exchange);
    replica->exchanges[replica->exchange_count++] = exchange;
    if (is_parameter && variable_collects(node_of(weight)))
        replica->targets[replica->target_count++] =
            (struct target){.variable = weight, .name = exchange.name};
}

bool replica_open(struct replica *replica, struct check *check) {
    neap_ctx *ctx = check->call.ctx;
    const neap_layer *model = check->options.model;
    replica->check = check;
    replica->undo_mark = undo_begin(ctx);
    if (model && model->ctx != ctx)
        return fail_op(ctx, NEAP_ERROR_HANDLE, "got a layer from another context");

    size_t count = 0;
    neap_visit(model, count_weight, &count);
    replica->exchanges = host_allocate(ctx, count, sizeof *replica->exchanges);
    replica->targets = host_allocate(ctx, count, sizeof *replica->targets);
    if (is_healthy(ctx))
        neap_visit(model, copy_weight, replica);
    return is_healthy(ctx) && check_add_targets(check, replica->targets, replica->target_count);
}

void replica_close(struct replica *replica) {
    if (!replica->check)
        return;
    check_forget_targets(replica->check);
    undo_end(replica->check->call.ctx, replica->undo_mark, false);
    for (int i = 0; i < replica->exchange_count; i++) {
        exchange_contents(&replica->exchanges[i]);
        free(replica->exchanges[i].name);
    }
    free(replica->exchanges);
    free(replica->targets);
}
