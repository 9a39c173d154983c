/* Sets optimizers up, and sorts their parameters into groups. */
#include "optim/optim.h"

#include "autodiff/variable.h"
#include "layers/tree/pattern.h"
#include "layers/tree/tree.h"
#include "runtime/hash.h"
#include "runtime/options.h"

#include <stdlib.h>

DEFINE_OPTIONS(group, NEAP_GROUP_OPTIONS)

static void add_parameter(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    neap_optim *optim = user;
    if (!is_parameter || !is_healthy(optim->ctx))
        return;
    struct parameter_state *parameters = host_grow(
        optim->ctx, optim->parameters, (size_t)optim->parameter_count, sizeof *parameters);
    if (!parameters)
        return;
    optim->parameters = parameters;
    struct parameter_state *parameter = &parameters[optim->parameter_count++];
    *parameter = (struct parameter_state){.name = host_duplicate(optim->ctx, name),
                                          .weight = resolve(weight, "optimizer"),
                                          .lr_scale = 1,
                                          .weight_decay = optim->options.weight_decay};
    /* Now, while the arena has no activations for them to land between. */
    if (needs_gradient(parameter->weight))
        parameter_reserve(optim, parameter);
}

void optim_open(neap_optim *optim, neap_layer *layer, const neap_optim_options *options) {
    neap_ctx *ctx = optim->ctx = layer->ctx;
    optim->layer = layer;
    if (optim_read_options(ctx, options, &optim->options))
        neap_visit(layer, add_parameter, optim);
    optim->first_lr = optim->options.lr;
    optim->needs_first_reads = optim->options.update_in_backward;
    if (optim->parameter_count == 0)
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT, "there are no parameters here to train");
    optim->order =
        host_allocate(ctx, (size_t)optim->parameter_count, sizeof(struct parameter_state *));
    mirror_open(ctx, &optim->mirror, &optim->ledger, sizeof optim->ledger);
}

/* The rate is left out, since each update reads it afresh. */
static uint64_t hash_optim(const struct resource *resource, uint64_t hash) {
    const neap_optim *optim = CONTAINER_OF(resource, neap_optim, resource);
    neap_optim_options options;
    memcpy(&options, &optim->options, sizeof options);
    options.lr = 0;
    hash = hash_bytes(hash, &options, sizeof options);
    size_t first = offsetof(struct parameter_state, lr_scale),
           end = offsetof(struct parameter_state, gradient);
    for (int i = 0; i < optim->parameter_count; i++)
        hash = hash_bytes(hash, (const char *)&optim->parameters[i] + first, end - first);
    return hash;
}

void optim_commit(neap_optim *optim, void (*destroy)(struct resource *resource)) {
    for (int i = 0; i < optim->parameter_count; i++)
        variable_set_optimized(node_of(optim->parameters[i].weight));
    optim->parameters_checked = tree_of(optim->ctx)->parameters_made;
    context_own(optim->ctx, &optim->resource, destroy);
    optim->resource.hash_settings = hash_optim;
}

void optim_close(neap_optim *optim) {
    mirror_close(optim->ctx, &optim->mirror);
    for (int i = 0; i < optim->parameter_count; i++) {
        free(optim->parameters[i].name);
        parameter_release_state(&optim->parameters[i]);
    }
    free(optim->parameters);
    free(optim->order);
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
    for (int i = 0; i < optim->parameter_count; i++) {
        struct parameter_state *parameter = &optim->parameters[i];
        if (!pattern_matches(pattern, parameter->name))
            continue;
        matches++;
        if (options.lr_scale != NEAP_UNCHANGED)
            parameter->lr_scale = options.lr_scale;
        if (options.weight_decay != NEAP_UNCHANGED)
            parameter->weight_decay = options.weight_decay;
    }
    if (matches == 0)
        fail(optim->ctx, NEAP_ERROR_ARGUMENT,
             "no parameter matches the pattern '%s'; their names are like '%s'",
             pattern ? pattern : "", optim->parameters[0].name);
    return matches;
}
