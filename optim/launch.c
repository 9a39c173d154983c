/* Turns parameters, their gradients and their state into the arguments of the update kernels. */
#include "optim/optim.h"

#include "tensor/sparse.h"
#include "tensor/view.h"

#include <stdlib.h>

static struct update_settings settings_of(const neap_optim *optim) {
    static const enum update_rule rules[] = {[NEAP_SGD] = UPDATE_SGD,
                                             [NEAP_ADAM] = UPDATE_ADAM,
                                             [NEAP_ADAMW] = UPDATE_ADAM,
                                             [NEAP_RMSPROP] = UPDATE_RMSPROP,
                                             [NEAP_ADAFACTOR] = UPDATE_ADAFACTOR};
    const neap_optim_options *options = &optim->options;
    enum update_rule rule = rules[options->method];
    return (struct update_settings){
        .dtype = optim->ctx->dtype,
        .rule = rule,
        .format = moment_format_of(options),
        .nesterov = options->nesterov,
        .eps_inside_root = options->eps_inside_root,
        .decouples_decay = options->method == NEAP_ADAMW || options->method == NEAP_ADAFACTOR,
        .skips_untouched_rows = options->lazy_rows,
        .beta1 = rule == UPDATE_ADAM ? options->beta1 : options->momentum,
        .beta2 = rule == UPDATE_ADAM ? options->beta2 : options->rho,
        .eps = options->eps,
        .clip_norm = options->clip_norm,
        .beta2_decay = options->beta2_decay,
        .eps2 = options->eps2,
        .update_clip = options->update_clip,
        .schedule = schedule_of(options),
        .fault = fault_target(optim->ctx).record};
}

/* A parameter as the two kernels want it. A sparse gradient has fewer elements than its weight. */
struct entry {
    struct update_item item;
    int64_t gradient_count;
};

static struct entry entry_for(const struct update_settings *settings,
                              const struct parameter_state *parameter) {
    const struct tensor *gradient = parameter->gradient;
    struct tensor *slots = NULL;
    if (!is_sparse(gradient))
        gradient = tensor_dense(gradient);
    else if (settings->rule == UPDATE_ADAFACTOR)
        gradient = sparse_to_dense(gradient);
    else
        gradient = sparse_coalesce(gradient, &slots);
    return (struct entry){{.count = parameter->weight->count,
                           .width = slots ? parameter->weight->shape.dims[1] : 0,
                           .gradient = tensor_data(gradient),
                           .slots = tensor_data(slots),
                           .weight = tensor_data(parameter->weight),
                           .first_moment = tensor_data(parameter->state[STATE_FIRST]),
                           .second_moment = tensor_data(parameter->state[STATE_SECOND]),
                           .updates = tensor_data(parameter->state[STATE_UPDATES]),
                           .lr_scale = parameter->lr_scale,
                           .weight_decay = parameter->weight_decay},
                          gradient ? gradient->count : 0};
}

enum sweep { MEASURE, APPLY };

static void launch_in_batches(neap_ctx *ctx, enum sweep sweep, struct update_args *args,
                              const struct entry *entries, int count) {
    for (int i = 0; i < count; i++) {
        struct update_item item = entries[i].item;
        item.count = sweep == MEASURE ? entries[i].gradient_count : item.count;
        if (item.count > 0)
            args->items[args->item_count++] = item;
        if (args->item_count == UPDATE_ITEMS || (args->item_count > 0 && i == count - 1)) {
            (sweep == MEASURE ? launch_square_sum : launch_update)(ctx, args);
            args->item_count = 0;
        }
    }
}

static void launch_factored(const struct update_settings *settings, const struct update_item *item,
                            const struct tensor *weight) {
    neap_shape shape = weight->shape;
    struct adafactor_args args = {*settings, *item, 1, 1, item->count};
    if (shape.rank >= 2) {
        args.batches = shape_span(shape, 0, shape.rank - 2);
        args.rows = shape.dims[shape.rank - 2];
        args.columns = shape.dims[shape.rank - 1];
    }
    launch_adafactor(weight->ctx, &args);
}

/* All are measured before any is applied, for clipping and so that one bad gradient stops all. */
void launch_updates(const neap_optim *optim, struct update_tally *tally, const int64_t *steps_done,
                    struct parameter_state *const *parameters, int count) {
    neap_ctx *ctx = optim->ctx;
    struct entry *entries = count > 0 ? host_allocate(ctx, (size_t)count, sizeof *entries) : NULL;
    if (!entries)
        return;
    int scope = scope_open(ctx, false);
    struct update_args args = {.settings = settings_of(optim)};
    args.settings.tally = tally;
    args.settings.steps_done = steps_done;
    for (int i = 0; i < count; i++)
        entries[i] = entry_for(&args.settings, parameters[i]);

    launch_in_batches(ctx, MEASURE, &args, entries, count);
    if (args.settings.rule != UPDATE_ADAFACTOR)
        launch_in_batches(ctx, APPLY, &args, entries, count);
    else
        for (int i = 0; i < count; i++)
            launch_factored(&args.settings, &entries[i].item, parameters[i]->weight);
    scope_close(ctx, scope);
    free(entries);
}
