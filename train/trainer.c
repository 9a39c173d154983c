/* Makes optimizers, and applies the gradients of a user's own backward pass. */
#include "train/trainer.h"

#include "distributed/status.h"
#include "tensor/call.h"
#include "train/weighting.h"

#include <stdlib.h>

static void trainer_destroy(struct resource *resource) {
    struct trainer *trainer = CONTAINER_OF(resource, struct trainer, optim.resource);
    optim_close(&trainer->optim);
    tensor_release(trainer->sums);
    snapshot_free(&trainer->snapshot);
    exchange_free(trainer->exchange);
    free(trainer);
}

static neap_optim *trainer_new(neap_layer *layer, const neap_optim_options *options) {
    neap_ctx *ctx = layer->ctx;
    struct trainer *trainer = host_allocate(ctx, 1, sizeof *trainer);
    if (!trainer)
        return NULL;
    neap_optim *optim = &trainer->optim;
    optim_open(optim, layer, options);
    trainer->sums = tensor_adopt(weighting_new_sums(ctx));
    if (is_healthy(ctx))
        trainer->exchange = agree_on_optimizer(optim);
    if (!is_healthy(ctx)) {
        trainer_destroy(&optim->resource);
        return NULL;
    }
    optim_commit(optim, trainer_destroy);
    return optim;
}

neap_optim *neap_optim_with(neap_layer *layer, const neap_optim_options *options) {
    struct call call = {.op = "the optimizer", .ctx = neap_layer_context(layer)};
    neap_optim *optim = call_begin(&call) ? trainer_new(layer, options) : NULL;
    call_end_status(&call);
    share_error(call.ctx);
    return optim;
}

bool require_top_level(neap_ctx *ctx, const char *function) {
    return is_healthy(ctx) &&
           (ctx->frame == &ctx->top_frame ||
            fail(ctx, NEAP_ERROR_ARGUMENT, "%s cannot be called from a layer or a loss", function));
}

void finish_update(neap_optim *optim) {
    struct trainer *trainer = trainer_of(optim);
    update_finish(optim);
    trainer->examples = 0;
    if (!optim->ctx->sandbox)
        agreement_note_update(trainer->exchange);
}

static void update_now(neap_optim *optim) {
    struct exchange *exchange = trainer_of(optim)->exchange;
    agree_on_start(exchange, 0);
    update_mark_trained(optim);
    pager_settle(optim->ctx);
    update_prepare(optim);
    exchange_start(exchange, false);
    exchange_finish(exchange);
    update_launch(optim);
    pager_flush(optim->ctx);
    context_synchronize(optim->ctx);
    agree_on_end(exchange);
    if (!is_healthy(optim->ctx)) {
        update_abandon(optim);
        return;
    }
    finish_update(optim);
    update_release(optim);
    if (optim->launched > 0) /* a call without gradients only advances the schedule */
        update_require_progress(optim);
}

neap_status neap_update(neap_optim *optim) {
    if (!optim)
        return NEAP_ERROR_ARGUMENT;
    if (require_top_level(optim->ctx, "neap_update"))
        update_now(optim);
    share_error(optim->ctx);
    return neap_error(optim->ctx);
}

const char *neap_exchange_route(const neap_optim *optim) {
    const struct exchange *exchange = optim ? trainer_of(optim)->exchange : NULL;
    return exchange ? exchange->bucket.route : "";
}
