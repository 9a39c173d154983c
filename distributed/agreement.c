/* Keeps the ranks' copies of a model the same. Equal gradients and equal updates do most of that.
 * Wherever the copies may have parted, rank 0's prevails. */
#include "distributed/exchange.h"

#include "autodiff/variable.h"
#include "distributed/status.h"
#include "layers/tree/tree.h"
#include "reversible/engine/retry.h"
#include "tensor/call.h"
#include "tensor/random.h"

#include <stdlib.h>

/* A CPU's stays in its cache. A GPU is waited for at each bucket, so it has fewer. */
enum { HOST_BUCKET_BYTES = 1 << 20, GPU_BUCKET_BYTES = 32 << 20, BUCKET_GRANULE = 256 };

static size_t bucket_bytes_for(const neap_optim *optim) {
    int64_t bytes = optim->options.bucket_bytes, trained = 1;
    if (bytes == 0)
        bytes = optim->ctx->device->queued ? GPU_BUCKET_BYTES : HOST_BUCKET_BYTES;
    for (int i = 0; i < optim->trainee_count; i++)
        if (needs_gradient(optim->trainees[i].weight))
            trained += (int64_t)optim->trainees[i].weight->buffer->bytes;
    bytes = trained < bytes ? trained : bytes;
    return (size_t)(bytes + BUCKET_GRANULE - 1) / BUCKET_GRANULE * BUCKET_GRANULE;
}

static uint64_t hash_real(uint64_t hash, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return hash_number(hash, bits);
}

static struct term model_term(const neap_optim *optim) {
    uint64_t hash = hash_number(optim->ctx->dtype, (uint64_t)watcher_count(optim->ctx));
    for (int i = 0; i < optim->trainee_count; i++) {
        const struct tensor *weight = optim->trainees[i].weight;
        hash = hash_number(hash, (uint64_t)weight->count);
        hash = hash_number(hash, needs_gradient(weight));
        hash = hash_number(hash, variable_prefers_rows(node_of(weight)));
    }
    return (struct term){"their models, or in what is frozen or sparse", hash};
}

static struct term settings_term(const neap_optim *optim) {
    const neap_optim_options *o = &optim->options;
    const double settings[] = {
        o->method,
        o->lr,
        o->momentum,
        o->beta1,
        o->beta2,
        o->rho,
        o->eps,
        o->clip_norm,
        (double)o->warmup_steps,
        (double)o->cosine_steps,
        o->final_lr_fraction,
        o->nesterov,
        o->eps_inside_root,
        o->beta2_decay,
        o->eps2,
        o->update_clip,
        o->state,
        o->lazy_rows,
    };
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(settings); i++)
        hash = hash_real(hash, settings[i]);
    for (int i = 0; i < optim->trainee_count; i++)
        hash = hash_real(hash_real(hash, optim->trainees[i].lr_scale),
                         optim->trainees[i].weight_decay);
    return (struct term){"their optimizers' settings", hash};
}

/* Rises whenever a weight or a moment is overwritten. */
static uint64_t versions_of(const neap_optim *optim) {
    uint64_t sum = 0;
    for (int i = 0; i < optim->trainee_count; i++) {
        const struct trainee *trainee = &optim->trainees[i];
        sum += trainee->weight->buffer->version;
        for (int part = 0; part < STATE_PARTS; part++)
            sum += trainee->state[part] ? trainee->state[part]->buffer->version : 0;
    }
    return sum;
}

static void load_to_overwrite(struct conveyor *conveyor, const struct tensor *x) {
    if (!x || x->count == 0)
        return;
    conveyor_load(conveyor, x);
    x->buffer->version++;
}

static void load_statistics(neap_layer *layer, void *conveyor) {
    for (int i = 0; layer->has_common_state && i < layer->member_count; i++)
        if (!layer->members[i].is_parameter)
            load_to_overwrite(conveyor, layer->members[i].tensor);
}

/* Gives every rank the first one's running statistics, and perhaps its weights and moments. */
static void follow_first_rank(neap_optim *optim, bool in_weights) {
    neap_ctx *ctx = optim->ctx;
    struct conveyor conveyor = {
        .bucket = &optim->exchange->bucket, .dtype = NEAP_U8, .is_muted = ctx->team->rank != 0};
    for (int i = 0; in_weights && i < optim->trainee_count; i++) {
        load_to_overwrite(&conveyor, optim->trainees[i].weight);
        for (int part = 0; part < STATE_PARTS; part++)
            load_to_overwrite(&conveyor, optim->trainees[i].state[part]);
    }
    layer_walk(optim->layer, load_statistics, &conveyor);
    if (conveyor.count > 0)
        conveyor_finish(&conveyor);
    agreement_note_update(optim);
}

/* Each watcher takes the largest of the ranks' figures. Many go in one message. */
static void combine_watchers(neap_ctx *ctx) {
    enum { AT_ONCE = 64 };
    int64_t figures[AT_ONCE][WATCHER_FIGURES];
    for (struct watcher *next = ctx->tree->watchers; next;) {
        struct watcher *watcher = next;
        int count = 0;
        for (; next && count < AT_ONCE; next = next->next)
            next->offer(next, figures[count++]);
        if (!combine_largest(ctx, figures[0], count * WATCHER_FIGURES))
            return;
        for (int i = 0; i < count; i++, watcher = watcher->next)
            watcher->adopt(watcher, figures[i]);
    }
}

/* Other instruction sets or numbers of threads may round an update differently. */
static bool are_devices_unlike(neap_ctx *ctx) {
    int64_t kind = (int64_t)hash_text((uint64_t)ctx->device->threads, ctx->device->description);
    int64_t extremes[] = {kind, ~kind};
    return combine_largest(ctx, extremes, COUNT_OF(extremes)) && extremes[0] != ~extremes[1];
}

void agree_on_optimizer(neap_optim *optim) {
    neap_ctx *ctx = optim->ctx;
    struct exchange *exchange = has_peers(ctx) ? host_allocate(ctx, 1, sizeof *exchange) : NULL;
    if (!exchange)
        return;
    optim->exchange = exchange;
    size_t bytes = bucket_bytes_for(optim);
    bucket_open(ctx, &exchange->bucket, bytes);
    exchange->numbers = host_allocate(ctx, (size_t)ctx->team->size + 1, sizeof(int64_t));
    exchange->has_gradient = host_allocate(ctx, (size_t)optim->trainee_count, 1);
    struct agenda agenda = {OCCASION_OPTIMIZER,
                            {model_term(optim),
                             settings_term(optim),
                             {"the size of their buckets", bytes},
                             {"their seeds", ctx->seed}}};
    if (is_dry(ctx) || !meet(ctx, &agenda))
        return;
    exchange->are_devices_unlike = are_devices_unlike(ctx);
    bucket_connect(&exchange->bucket, exchange->numbers);
    follow_first_rank(optim, true);
}

void agree_on_start(neap_optim *optim, int64_t total) {
    neap_ctx *ctx = optim->ctx;
    struct exchange *exchange = optim->exchange;
    if (!exchange)
        return;
    int64_t own = neap_team_share(ctx->team, total).count;
    exchange->batch_ratio = own > 0 ? (double)total / (double)own : ctx->team->size;
    uint64_t steps = hash_number((uint64_t)neap_step(ctx), (uint64_t)optim->applied);
    struct agenda agenda = {OCCASION_STEP_START,
                            {model_term(optim),
                             settings_term(optim),
                             {"how many steps they have taken", steps},
                             {"the size of the batch", (uint64_t)total}}};
    enum { HAS_CHANGED, LARGEST_HASH, NEGATED_LEAST_HASH, FIGURES };
    bool shares_batch = total > 0 && ctx->team->batch_size == total;
    int64_t figures[FIGURES] = {versions_of(optim) != exchange->versions,
                                shares_batch ? ctx->team->batch_hash : -1,
                                shares_batch ? -ctx->team->batch_hash : INT64_MIN};
    if (is_dry(ctx) || !meet(ctx, &agenda) || !combine_largest(ctx, figures, FIGURES))
        return;
    ctx->team->batch_size = 0;
    if (figures[LARGEST_HASH] >= 0 && figures[LARGEST_HASH] != -figures[NEGATED_LEAST_HASH]) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "the ranks take their shares from different batches: give their batchers one seed");
        return;
    }
    combine_watchers(ctx);
    if (figures[HAS_CHANGED])
        follow_first_rank(optim, true);
}

void agree_on_end(neap_optim *optim) {
    neap_ctx *ctx = optim->ctx;
    if (!optim->exchange || is_dry(ctx))
        return;
    bucket_receive(&optim->exchange->bucket); /* after a playback that stopped short */
    if (!meet(ctx, &(struct agenda){OCCASION_STEP_END, {model_term(optim)}}))
        return;
    combine_watchers(ctx);
    follow_first_rank(optim, optim->exchange->are_devices_unlike);
}

void agreement_note_update(neap_optim *optim) {
    if (optim->exchange && is_healthy(optim->ctx))
        optim->exchange->versions = versions_of(optim);
}

void exchange_free(struct exchange *exchange) {
    if (!exchange)
        return;
    bucket_close(&exchange->bucket);
    free(exchange->numbers);
    free(exchange->has_gradient);
    free(exchange);
}
