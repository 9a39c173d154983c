/* Makes optimizers, and sorts their parameters into groups. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "distributed/exchange.h"
#include "distributed/status.h"
#include "layers/tree/pattern.h"
#include "layers/tree/tree.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "train/weighting.h"

#include <stdlib.h>

DEFINE_OPTIONS(group, NEAP_GROUP_OPTIONS)

static void add_trainee(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    neap_optim *optim = user;
    if (!is_parameter || !is_healthy(optim->ctx))
        return;
    struct trainee *trainees =
        host_grow(optim->ctx, optim->trainees, (size_t)optim->trainee_count, sizeof *trainees);
    if (!trainees)
        return;
    optim->trainees = trainees;
    struct trainee *trainee = &trainees[optim->trainee_count++];
    *trainee = (struct trainee){.name = host_duplicate(optim->ctx, name),
                                .weight = resolve(weight, "optimizer"),
                                .lr_scale = 1,
                                .weight_decay = optim->options.weight_decay};
    /* Now, while the arena has no activations for them to land between. */
    if (needs_gradient(trainee->weight))
        trainee_reserve(optim, trainee);
}

static void optim_destroy(struct resource *resource) {
    neap_optim *optim = CONTAINER_OF(resource, neap_optim, resource);
    for (int i = 0; i < optim->trainee_count; i++) {
        free(optim->trainees[i].name);
        trainee_release_state(&optim->trainees[i]);
    }
    tensor_release(optim->sums);
    snapshot_free(&optim->snapshot);
    exchange_free(optim->exchange);
    free(optim->trainees);
    free(optim->order);
    free(optim);
}

static neap_optim *optim_new(neap_layer *layer, const neap_optim_options *options) {
    neap_ctx *ctx = layer->ctx;
    neap_optim *optim = host_allocate(ctx, 1, sizeof *optim);
    if (!optim)
        return NULL;
    optim->ctx = ctx;
    optim->layer = layer;
    if (optim_read_options(ctx, options, &optim->options))
        neap_visit(layer, add_trainee, optim);
    optim->first_lr = optim->options.lr;
    if (optim->trainee_count == 0)
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT, "there are no parameters here to train");
    optim->order = host_allocate(ctx, (size_t)optim->trainee_count, sizeof(struct trainee *));
    optim->sums = tensor_adopt(weighting_new_sums(ctx));
    if (mirror_open(ctx, &optim->mirror, &optim->ledger, sizeof optim->ledger))
        agree_on_optimizer(optim);
    if (!is_healthy(ctx)) {
        mirror_close(ctx, &optim->mirror);
        optim_destroy(&optim->resource);
        return NULL;
    }
    for (int i = 0; i < optim->trainee_count; i++)
        variable_set_optimized(node_of(optim->trainees[i].weight));
    optim->parameters_checked = ctx->tree->parameters_made;
    context_own(ctx, &optim->resource, optim_destroy);
    return optim;
}

neap_optim *neap_optim_with(neap_layer *layer, const neap_optim_options *options) {
    struct call call = {.op = "the optimizer", .ctx = neap_layer_context(layer)};
    neap_optim *optim = call_begin(&call) ? optim_new(layer, options) : NULL;
    call_end_status(&call);
    share_error(call.ctx);
    return optim;
}

static bool check_setting(neap_ctx *ctx, const char *name, double value) {
    return value == NEAP_UNCHANGED || (value >= 0 && isfinite(value)) ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "a group wants %s to be 0 or more and finite, got %g",
                name, value);
}

int neap_group_with(neap_optim *optim, const char *pattern, const neap_group_options *given) {
    neap_group_options options;
    if (!optim || !is_healthy(optim->ctx) || !read_group_options(optim->ctx, given, &options) ||
        !check_setting(optim->ctx, "lr_scale", options.lr_scale) ||
        !check_setting(optim->ctx, "weight_decay", options.weight_decay))
        return 0;
    int matches = 0;
    for (int i = 0; i < optim->trainee_count; i++) {
        struct trainee *trainee = &optim->trainees[i];
        if (!pattern_matches(pattern, trainee->name))
            continue;
        matches++;
        if (options.lr_scale != NEAP_UNCHANGED)
            trainee->lr_scale = options.lr_scale;
        if (options.weight_decay != NEAP_UNCHANGED)
            trainee->weight_decay = options.weight_decay;
    }
    optim->ctx->revision++;
    if (matches == 0)
        fail(optim->ctx, NEAP_ERROR_ARGUMENT,
             "no parameter matches the pattern '%s'; their names are like '%s'",
             pattern ? pattern : "", optim->trainees[0].name);
    return matches;
}
