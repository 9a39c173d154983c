/* A table of surveys, by the layers' numbers. It is the tree's chooser, and at times its
 * listener. */
#include "budget/survey.h"

#include "backends/dry/dry.h"

#include <stdlib.h>

struct surveys {
    struct resource resource;
    struct policy_chooser chooser;
    struct call_listener listener;
    struct survey *at;
    size_t count;
};

static struct surveys *surveys_of(const neap_ctx *ctx) {
    struct policy_chooser *chooser = tree_of(ctx)->chooser;
    return chooser ? CONTAINER_OF(chooser, struct surveys, chooser) : NULL;
}

struct survey *survey_of(const neap_layer *layer) {
    struct surveys *surveys = surveys_of(layer->ctx);
    return surveys && layer->number < surveys->count ? &surveys->at[layer->number] : NULL;
}

static bool stores(const struct policy_chooser *self, const neap_layer *layer) {
    const struct survey *survey = survey_of(layer);
    return survey && survey->is_stored;
}

/* A call without gradients keeps nothing, whatever its policy. */
static struct survey *open_survey(const neap_layer *layer) {
    return is_recording(layer->ctx) ? survey_of(layer) : NULL;
}

/* Subtracts the running totals before a call, and adds them after it. */
static struct survey *tally(const neap_layer *layer, int sign) {
    struct survey *survey = open_survey(layer);
    if (survey) {
        survey->flops += sign * CONTAINER_OF(layer->ctx->device, struct dry_device, device)->flops;
        survey->bytes += sign * layer->ctx->arena.live[NEAP_MEMORY_WORKING];
    }
    return survey;
}

static void begin_call(struct call_listener *self, const neap_layer *layer) {
    tally(layer, -1);
}

static void end_call(struct call_listener *self, const neap_layer *layer,
                     struct tensor *const *outputs, int count) {
    struct survey *survey = tally(layer, 1);
    for (int i = 0; survey && is_healthy(layer->ctx) && i < count; i++)
        survey->bytes -= outputs[i]->count * (int64_t)neap_dtype_size(outputs[i]->dtype);
}

static void note_policy(struct call_listener *self, const neap_layer *layer, neap_policy policy,
                        bool is_final) {
    struct survey *survey = open_survey(layer);
    if (survey && (is_final || survey->policy == NEAP_POLICY_INHERIT))
        survey->policy = policy;
}

static void surveys_destroy(struct resource *resource) {
    struct surveys *surveys = CONTAINER_OF(resource, struct surveys, resource);
    free(surveys->at);
    free(surveys);
}

static struct surveys *surveys_new(neap_ctx *ctx) {
    struct surveys *surveys = host_allocate(ctx, 1, sizeof *surveys);
    if (!surveys)
        return NULL;
    surveys->chooser.stores = stores;
    surveys->listener = (struct call_listener){begin_call, end_call, note_policy};
    tree_of(ctx)->chooser = &surveys->chooser;
    context_own(ctx, &surveys->resource, surveys_destroy);
    return surveys;
}

bool surveys_begin(neap_ctx *ctx) {
    struct surveys *surveys = surveys_of(ctx) ? surveys_of(ctx) : surveys_new(ctx);
    size_t count = tree_of(ctx)->layers_made;
    struct survey *blank = surveys ? host_allocate(ctx, count, sizeof *blank) : NULL;
    if (!blank)
        return false;
    for (size_t i = 0; i < surveys->count; i++)
        blank[i].is_stored = surveys->at[i].is_stored;
    free(surveys->at);
    surveys->at = blank;
    surveys->count = count;
    tree_of(ctx)->listener = &surveys->listener;
    return true;
}

void surveys_end(neap_ctx *ctx) {
    tree_of(ctx)->listener = NULL;
}
