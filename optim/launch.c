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

/* The gradient as the kernels want it, which if sparse has fewer elements than its weight. */
struct entry {
    const struct parameter_state *parameter;
    const struct tensor *gradient, *slots;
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
    return (struct entry){parameter, gradient, slots};
}

static void *data_to_change(const struct tensor *x) {
    if (x)
        buffer_will_change(x->ctx, x->buffer);
    return tensor_data(x);
}

static struct update_item item_to_apply(const struct entry *entry) {
    const struct parameter_state *parameter = entry->parameter;
    struct update_item item = {.count = parameter->weight->count,
                               .width = entry->slots ? parameter->weight->shape.dims[1] : 0,
                               .slots = tensor_data(entry->slots),
                               .lr_scale = parameter->lr_scale,
                               .weight_decay = parameter->weight_decay};
    /* In statements, whose order decides where those that are absent land. */
    item.gradient = tensor_data(entry->gradient);
    item.weight = data_to_change(parameter->weight);
    item.updates = data_to_change(parameter->state[STATE_UPDATES]);
    item.first_moment = data_to_change(parameter->state[STATE_FIRST]);
    item.second_moment = data_to_change(parameter->state[STATE_SECOND]);
    return item;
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

enum sweep { MEASURE, APPLY };

/* All that a launch covers must be in the arena. Those that measure are cut alike in any case,
 * since that decides how their sum is rounded. */
enum { MEASURED_AT_ONCE = 1 << 22, APPLIED_IN_A_TURN = 1 << 18 };

struct sweeping {
    enum sweep sweep;
    const struct entry *entries;
    int count;
    int64_t most_elements;
    bool takes_turns;
};

static int end_of_launch(const struct sweeping *how, int first) {
    int end = first;
    for (int64_t elements = 0; end < how->count && end - first < UPDATE_ITEMS; end++) {
        elements += how->entries[end].parameter->weight->count;
        if (end > first && elements > how->most_elements)
            break;
    }
    return end;
}

static void wish_for_launch(const struct sweeping *how, int first, wish_function *wish) {
    for (int i = first, end = end_of_launch(how, first); i < end; i++) {
        const struct entry *entry = &how->entries[i];
        wish(entry->gradient->ctx, entry->gradient->buffer);
        if (how->sweep == APPLY)
            parameter_wish(entry->parameter, wish);
    }
}

static void launch_entries(neap_ctx *ctx, const struct sweeping *how, struct update_args *args,
                           int first, int end) {
    args->item_count = 0;
    for (const struct entry *entry = how->entries + first; entry < how->entries + end; entry++) {
        struct update_item item =
            how->sweep == APPLY ? item_to_apply(entry)
                                : (struct update_item){.count = entry->gradient->count,
                                                       .gradient = tensor_data(entry->gradient)};
        if (how->sweep == APPLY && args->settings.rule == UPDATE_ADAFACTOR)
            launch_factored(&args->settings, &item, entry->parameter->weight);
        else if (item.count > 0)
            args->items[args->item_count++] = item;
    }
    if (args->item_count > 0)
        (how->sweep == MEASURE ? launch_square_sum : launch_update)(ctx, args);
}

static void sweep(neap_ctx *ctx, const struct sweeping *how, struct update_args *args) {
    for (int first = 0, end; first < how->count && is_healthy(ctx); first = end) {
        end = end_of_launch(how, first);
        if (how->takes_turns) {
            wish_for_launch(how, first, pager_wish);
            wish_for_launch(how, end, pager_wish_ahead);
            pager_turn(ctx);
        }
        launch_entries(ctx, how, args, first, end);
    }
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

    /* In backward the blocks take the turns, and have wished for what their updates need. */
    struct sweeping how = {MEASURE, entries, count, MEASURED_AT_ONCE,
                           !optim->is_in_backward && pager_is_streaming(ctx)};
    sweep(ctx, &how, &args);
    how.sweep = APPLY;
    bool has_room = ctx->pager.paging.is_planned && !ctx->pager.paging.is_frugal;
    how.most_elements = !how.takes_turns ? INT64_MAX : has_room ? APPLIED_IN_A_TURN : 0;
    sweep(ctx, &how, &args);
    scope_close(ctx, scope);
    free(entries);
}
