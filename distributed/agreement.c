/* Keeps the ranks' copies of a model the same. Equal gradients and equal updates do most of that.
 * Wherever the copies may have parted, rank 0's prevails. */
#include "distributed/exchange.h"

#include "autodiff/variable.h"
#include "distributed/status.h"
#include "layers/tree/tree.h"
#include "runtime/hash.h"
#include "tensor/call.h"
#include "tensor/storage/formats.h"

#include <stdlib.h>

/* A CPU's stays in its cache. A GPU is waited for at each bucket, so it has fewer. */
enum { HOST_BUCKET_BYTES = 1 << 20, GPU_BUCKET_BYTES = 32 << 20, BUCKET_GRANULE = 256 };

static size_t bucket_bytes_for(const neap_optim *optim) {
    int64_t bytes = optim->options.bucket_bytes, trained = 1;
    if (bytes == 0)
        bytes = optim->ctx->device->queued ? GPU_BUCKET_BYTES : HOST_BUCKET_BYTES;
    for (int i = 0; i < optim->parameter_count; i++)
        if (needs_gradient(optim->parameters[i].weight))
            trained += (int64_t)optim->parameters[i].weight->buffer->bytes;
    bytes = trained < bytes ? trained : bytes;
    return (size_t)(bytes + BUCKET_GRANULE - 1) / BUCKET_GRANULE * BUCKET_GRANULE;
}

static uint64_t hash_real(uint64_t hash, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return hash_number(hash, bits);
}

static struct term model_term(const neap_optim *optim) {
    uint64_t hash = optim->ctx->dtype;
    for (const struct stream_range *range = *ranges_of(optim->ctx); range; range = range->next)
        hash = hash_number(hash, 0);
    for (int i = 0; i < optim->parameter_count; i++) {
        const struct tensor *weight = optim->parameters[i].weight;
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
    for (int i = 0; i < optim->parameter_count; i++)
        hash = hash_real(hash_real(hash, optim->parameters[i].lr_scale),
                         optim->parameters[i].weight_decay);
    return (struct term){"their optimizers' settings", hash};
}

/* Rises whenever a weight or a moment is overwritten. */
static uint64_t versions_of(const neap_optim *optim) {
    uint64_t sum = 0;
    for (int i = 0; i < optim->parameter_count; i++) {
        const struct parameter_state *parameter = &optim->parameters[i];
        sum += parameter->weight->buffer->version;
        for (int part = 0; part < STATE_PARTS; part++)
            sum += parameter->state[part] ? parameter->state[part]->buffer->version : 0;
    }
    return sum;
}

static void load_to_overwrite(struct all_reduce *reduction, const struct tensor *x) {
    if (!x || x->count == 0)
        return;
    struct tensor *bytes = is_encoded(x) ? encoded_bytes(x) : NULL;
    all_reduce_add(reduction, bytes ? bytes : x);
    tensor_release(bytes);
    x->buffer->version++;
}

static void load_statistics(neap_layer *layer, void *reduction) {
    for (int i = 0; layer->has_statistics && i < layer->member_count; i++)
        if (!layer->members[i].is_parameter)
            load_to_overwrite(reduction, layer->members[i].tensor);
}

/* Weights and state that still come from a source are not sent if every rank's gives the same. That
 * leaves them at home, and frozen ones in their files. Some kinds of source may agree, and not
 * others. */
enum { MADE, READ, SOURCE_KINDS };

struct sources {
    uint64_t hashes[SOURCE_KINDS];
    bool are_alike[SOURCE_KINDS];
    struct all_reduce *reduction; /* NULL while they are hashed */
};

static void offer(struct sources *sources, const struct tensor *x, uint64_t place) {
    const struct source *source = x ? buffer_source(x->buffer) : NULL;
    int kind = source && source->type->read ? READ : MADE;
    if (sources->reduction && !(source && sources->are_alike[kind]))
        load_to_overwrite(sources->reduction, x);
    else if (!sources->reduction && source)
        sources->hashes[kind] = hash_number(hash_number(sources->hashes[kind], place),
                                            source_hash(x->ctx, source, x->buffer->bytes));
}

static void offer_parameters(struct sources *sources, const neap_optim *optim) {
    uint64_t place = 0;
    for (int i = 0; i < optim->parameter_count; i++) {
        offer(sources, optim->parameters[i].weight, place++);
        for (int part = 0; part < STATE_PARTS; part++)
            offer(sources, optim->parameters[i].state[part], place++);
    }
}

static void load_parameters(struct all_reduce *reduction, const neap_optim *optim) {
    neap_ctx *ctx = optim->ctx;
    struct sources sources = {0};
    pager_finish_moves(ctx);
    offer_parameters(&sources, optim);
    int64_t extremes[SOURCE_KINDS][2];
    for (int kind = 0; kind < SOURCE_KINDS; kind++) {
        extremes[kind][0] = (int64_t)sources.hashes[kind];
        extremes[kind][1] = ~extremes[kind][0];
    }
    if (!status_all_reduce(ctx, &(struct rank_status){.stage = STAGE_WEIGHTS}) ||
        !combine_largest(ctx, extremes[0], 2 * SOURCE_KINDS))
        return;
    for (int kind = 0; kind < SOURCE_KINDS; kind++)
        sources.are_alike[kind] = extremes[kind][0] == ~extremes[kind][1];
    sources.reduction = reduction;
    offer_parameters(&sources, optim);
}

/* Gives every rank the first one's running statistics, and perhaps its weights and moments. */
static void follow_first_rank(struct exchange *exchange, bool in_weights) {
    neap_optim *optim = exchange->optim;
    neap_ctx *ctx = optim->ctx;
    struct all_reduce reduction = {
        .bucket = &exchange->bucket, .dtype = NEAP_U8, .is_muted = team_of(ctx)->rank != 0};
    if (in_weights)
        load_parameters(&reduction, optim);
    layer_walk(optim->layer, load_statistics, &reduction);
    if (reduction.count > 0)
        all_reduce_finish(&reduction);
    pager_flush(ctx);
    agreement_note_update(exchange);
}

/* Each range takes the largest of the ranks' figures. Many go in one message. */
static void combine_ranges(neap_ctx *ctx) {
    enum { AT_ONCE = 64 };
    int64_t figures[AT_ONCE][RANGE_FIGURES];
    for (struct stream_range *next = *ranges_of(ctx); next;) {
        struct stream_range *range = next;
        int count = 0;
        for (; next && count < AT_ONCE; next = next->next)
            range_offer(next, figures[count++]);
        if (!combine_largest(ctx, figures[0], count * RANGE_FIGURES))
            return;
        for (int i = 0; i < count; i++, range = range->next)
            range_adopt(range, figures[i]);
    }
}

/* Other instruction sets may round an update differently. */
static bool are_devices_unlike(neap_ctx *ctx) {
    int64_t kind = (int64_t)hash_text(0, ctx->device->description);
    int64_t extremes[] = {kind, ~kind};
    return combine_largest(ctx, extremes, COUNT_OF(extremes)) && extremes[0] != ~extremes[1];
}

struct exchange *agree_on_optimizer(neap_optim *optim) {
    neap_ctx *ctx = optim->ctx;
    struct exchange *exchange = has_peers(ctx) ? host_allocate(ctx, 1, sizeof *exchange) : NULL;
    if (!exchange)
        return NULL;
    exchange->optim = optim;
    optim->needs_first_reads = true;
    size_t bytes = bucket_bytes_for(optim);
    bucket_open(ctx, &exchange->bucket, bytes);
    exchange->numbers = host_allocate(ctx, (size_t)team_of(ctx)->size + 1, sizeof(int64_t));
    exchange->has_gradient = host_allocate(ctx, (size_t)optim->parameter_count, 1);
    struct rank_status status = {STAGE_OPTIMIZER,
                                 {model_term(optim),
                                  settings_term(optim),
                                  {"the size of their buckets", bytes},
                                  {"their seeds", ctx->seed}}};
    if (lacks_values(ctx) || !status_all_reduce(ctx, &status))
        return exchange;
    exchange->are_devices_unlike = are_devices_unlike(ctx);
    bucket_connect(&exchange->bucket, exchange->numbers);
    follow_first_rank(exchange, true);
    return exchange;
}

void agree_on_start(struct exchange *exchange, int64_t total) {
    if (!exchange)
        return;
    const neap_optim *optim = exchange->optim;
    neap_ctx *ctx = optim->ctx;
    int64_t own = neap_team_share(team_of(ctx), total).count;
    exchange->batch_ratio = own > 0 ? (double)total / (double)own : team_of(ctx)->size;
    uint64_t steps = hash_number((uint64_t)neap_step(ctx), (uint64_t)neap_applied_updates(optim));
    struct rank_status status = {STAGE_STEP_START,
                                 {model_term(optim),
                                  settings_term(optim),
                                  {"how many steps they have taken", steps},
                                  {"the size of the batch", (uint64_t)total}}};
    enum { HAS_CHANGED, LARGEST_HASH, NEGATED_LEAST_HASH, FIGURES };
    bool shares_batch = total > 0 && team_of(ctx)->batch_size == total;
    int64_t figures[FIGURES] = {versions_of(optim) != exchange->versions,
                                shares_batch ? team_of(ctx)->batch_hash : -1,
                                shares_batch ? -team_of(ctx)->batch_hash : INT64_MIN};
    if (lacks_values(ctx) || !status_all_reduce(ctx, &status) ||
        !combine_largest(ctx, figures, FIGURES))
        return;
    team_of(ctx)->batch_size = 0;
    if (figures[LARGEST_HASH] >= 0 && figures[LARGEST_HASH] != -figures[NEGATED_LEAST_HASH]) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "the ranks take their shares from different batches: give their batchers one seed");
        return;
    }
    combine_ranges(ctx);
    if (figures[HAS_CHANGED])
        follow_first_rank(exchange, true);
}

void agree_on_end(struct exchange *exchange) {
    if (!exchange || lacks_values(exchange->optim->ctx))
        return;
    const neap_optim *optim = exchange->optim;
    neap_ctx *ctx = optim->ctx;
    bucket_receive(&exchange->bucket); /* should the step have stopped with one away */
    if (!status_all_reduce(ctx, &(struct rank_status){STAGE_STEP_END, {model_term(optim)}}))
        return;
    combine_ranges(ctx);
    follow_first_rank(exchange, exchange->are_devices_unlike);
}

void agreement_note_update(struct exchange *exchange) {
    if (exchange && is_healthy(exchange->optim->ctx))
        exchange->versions = versions_of(exchange->optim);
}

void exchange_free(struct exchange *exchange) {
    if (!exchange)
        return;
    bucket_close(&exchange->bucket);
    free(exchange->numbers);
    free(exchange->has_gradient);
    free(exchange);
}
