/* Applies gradients to weights: two kernels for all of an optimizer's parameters. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "layers/attempt.h"
#include "tensor/call.h"

/* NULL for a parameter that this update leaves alone. */
static const struct tensor *gradient_of(const struct trainee *trainee) {
    const struct node *variable = node_of(trainee->weight);
    bool is_trained = trainee->weight->count > 0 && variable_collects(variable);
    return is_trained ? variable_gradient(variable) : NULL;
}

static struct update_item item_for(const neap_optim *optim, const struct trainee *trainee) {
    const neap_optim_options *options = &optim->options;
    double lr = neap_lr(optim) * trainee->lr_scale, step = (double)trainee->updates + 1;
    bool is_decoupled = options->method == NEAP_ADAMW;
    return (struct update_item){.count = trainee->weight->count,
                                .gradient = tensor_data(gradient_of(trainee)),
                                .weight = tensor_data(trainee->weight),
                                .first_moment = tensor_data(trainee->first_moment),
                                .second_moment = tensor_data(trainee->second_moment),
                                .lr = lr,
                                .l2 = is_decoupled ? 0 : trainee->weight_decay,
                                .keep = is_decoupled ? 1 - lr * trainee->weight_decay : 1,
                                .first_correction = 1 - pow(options->beta1, step),
                                .second_correction = 1 - pow(options->beta2, step)};
}

static struct update_args arguments(const neap_optim *optim) {
    static const enum update_rule rules[] = {[NEAP_SGD] = UPDATE_SGD,
                                             [NEAP_ADAM] = UPDATE_ADAM,
                                             [NEAP_ADAMW] = UPDATE_ADAM,
                                             [NEAP_RMSPROP] = UPDATE_RMSPROP};
    const neap_optim_options *options = &optim->options;
    enum update_rule rule = rules[options->method];
    return (struct update_args){.dtype = optim->ctx->dtype,
                                .rule = rule,
                                .nesterov = options->nesterov,
                                .eps_inside_root = options->eps_inside_root,
                                .beta1 = rule == UPDATE_ADAM ? options->beta1 : options->momentum,
                                .beta2 = rule == UPDATE_ADAM ? options->beta2 : options->rho,
                                .eps = options->eps,
                                .clip_norm = options->clip_norm,
                                .items = optim->items,
                                .square_sum = (void *)optim->mirror.buffer->data,
                                .fault = fault_target(optim->ctx).record};
}

void update_launch(neap_optim *optim) {
    struct call call = {.op = "update", .ctx = optim->ctx};
    if (call_begin(&call)) {
        struct update_args args = arguments(optim);
        for (int i = 0; i < optim->trainee_count; i++) {
            struct trainee *trainee = &optim->trainees[i];
            if (gradient_of(trainee) && trainee_reserve(optim, trainee))
                optim->items[args.item_count++] = item_for(optim, trainee);
        }
        if (args.item_count > 0) {
            launch_square_sum(optim->ctx, &args);
            launch_update(optim->ctx, &args);
        } else {
            mirror_clear(optim->ctx, &optim->mirror);
        }
    }
    call_end_status(&call);
}

bool update_was_skipped(const neap_optim *optim) {
    return !isfinite(optim->square_sum);
}

void update_finish(neap_optim *optim) {
    bool is_applied = !update_was_skipped(optim);
    for (int i = 0; i < optim->trainee_count; i++) {
        struct trainee *trainee = &optim->trainees[i];
        if (is_applied && gradient_of(trainee)) {
            trainee->updates++;
            trainee->weight->buffer->version++;
        }
        variable_forget_gradient(node_of(trainee->weight));
    }
    optim->applied += is_applied;
    optim->skipped += !is_applied;
    optim->gradient_norm = sqrt(optim->square_sum);
    optim->micro_batches = 0;
    finish_step(optim->ctx);
}

bool require_top_level(neap_ctx *ctx, const char *function) {
    return is_healthy(ctx) &&
           (ctx->frame == &ctx->top_frame ||
            fail(ctx, NEAP_ERROR_ARGUMENT, "%s cannot be called from a layer or a loss", function));
}

neap_status neap_update(neap_optim *optim) {
    if (!optim)
        return NEAP_ERROR_ARGUMENT;
    if (require_top_level(optim->ctx, "neap_update")) {
        update_launch(optim);
        if (context_synchronize(optim->ctx))
            update_finish(optim);
    }
    return neap_error(optim->ctx);
}

int64_t neap_applied_updates(const neap_optim *optim) {
    return optim ? optim->applied : 0;
}

int64_t neap_skipped_updates(const neap_optim *optim) {
    return optim ? optim->skipped : 0;
}

double neap_gradient_norm(const neap_optim *optim) {
    return optim ? optim->gradient_norm : NAN;
}
