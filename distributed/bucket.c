/* Sends buckets. */
#include "distributed/bucket.h"

#include "backends/interconnect.h"
#include "distributed/status.h"

#include <stdlib.h>

static const struct interconnect *interconnect_of(const struct bucket *bucket) {
    return bucket->ctx->device->backend->interconnect;
}

static void go_through_hosts(struct bucket *bucket, const char *why) {
    if (bucket->link)
        interconnect_of(bucket)->close(bucket->link);
    bucket->link = NULL;
    (void)snprintf(bucket->route, sizeof bucket->route, "the host%s%.200s", *why ? ": " : "", why);
}

void bucket_open(neap_ctx *ctx, struct bucket *bucket, size_t bytes) {
    *bucket = (struct bucket){.ctx = ctx, .buffer = buffer_new(ctx, bytes, NEAP_MEMORY_GRADIENTS)};
    if (ctx->device->queued && !lacks_values(ctx))
        bucket->staging = host_allocate(ctx, bytes, 1);
    go_through_hosts(bucket, "");
}

/* Links may wait for each other as they close, so no rank may be waiting at a status exchange by
 * then. */
void bucket_close(struct bucket *bucket) {
    if (bucket->link) {
        share_error(bucket->ctx);
        status_all_reduce_until(team_of(bucket->ctx), STAGE_CLOSING);
    }
    go_through_hosts(bucket, "");
    buffer_release(bucket->ctx, bucket->buffer);
    free(bucket->staging);
}

/* The ranks poll in rounds and compare what they find, so that none goes on waiting for a link that
 * another has seen fail. That one's error reaches the rest at a status exchange. */
static bool await_links(struct bucket *bucket, bool until_summed) {
    neap_ctx *ctx = bucket->ctx;
    int64_t worst = LINK_BUSY;
    while (worst == LINK_BUSY) {
        worst = interconnect_of(bucket)->poll(bucket->link, until_summed);
        if (!combine_largest(ctx, &worst, 1))
            worst = LINK_FAILED;
    }
    if (worst == LINK_READY)
        return true;
    device_check(ctx);
    go_through_hosts(bucket, "the devices' own link has failed");
    status_all_reduce(ctx, &(struct rank_status){.stage = STAGE_BUCKET});
    return false;
}

/* NULL if the ranks can connect. An identity of 0 is a rank without a link. */
static const char *obstacle_in(const int64_t *identities, int size) {
    for (int rank = 0; rank < size; rank++) {
        if (identities[rank] == 0)
            return "another rank's device cannot be linked";
        for (int other = 0; other < rank; other++)
            if (identities[other] == identities[rank])
                return "ranks share a device";
    }
    return NULL;
}

static void connect_links(struct bucket *bucket) {
    neap_ctx *ctx = bucket->ctx;
    const struct interconnect *interconnect = interconnect_of(bucket);
    char ticket[LINK_TICKET_BYTES] = {0};
    if (team_of(ctx)->rank == 0)
        interconnect->issue_ticket(bucket->link, ticket);
    device_check(ctx);
    if (!status_all_reduce(ctx, &(struct rank_status){.stage = STAGE_OPTIMIZER}) ||
        !combine(ctx, (struct combination){COMBINE_SUM, NEAP_U8, ticket, sizeof ticket}))
        return;
    interconnect->connect(bucket->link, ticket, team_of(ctx)->rank, team_of(ctx)->size);
    if (await_links(bucket, false))
        (void)snprintf(bucket->route, sizeof bucket->route, "%s", interconnect->name);
}

void bucket_connect(struct bucket *bucket, int64_t *numbers) {
    neap_ctx *ctx = bucket->ctx;
    char why[DEVICE_TEXT_BYTES] = "";
    uint64_t identity = 0;
    if (interconnect_of(bucket))
        bucket->link = interconnect_of(bucket)->open(ctx->device, &identity, why);
    memset(numbers, 0, (size_t)team_of(ctx)->size * sizeof *numbers);
    numbers[team_of(ctx)->rank] = bucket->link ? (int64_t)(identity % INT64_MAX) + 1 : 0;
    if (!combine_largest(ctx, numbers, team_of(ctx)->size))
        return;
    const char *obstacle = bucket->link ? obstacle_in(numbers, team_of(ctx)->size) : why;
    if (obstacle)
        go_through_hosts(bucket, obstacle);
    else
        connect_links(bucket);
}

struct sending {
    struct bucket *bucket;
    struct payload payload;
};

/* A GPU is waited for first, so that its faults are known before any rank relies on its sums. */
static void start_sum(neap_ctx *ctx, void *data) {
    struct bucket *bucket = ((struct sending *)data)->bucket;
    struct payload payload = ((struct sending *)data)->payload;
    struct device *device = ctx->device;
    void *contents = bucket->buffer->data;
    if (is_healthy(ctx) && device->queued) {
        if (!bucket->link)
            device->backend->download(device, bucket->staging, contents, payload.bytes);
        context_synchronize(ctx);
    }
    struct rank_status status = {STAGE_BUCKET,
                                 {{"what they send", payload.bytes},
                                  {"the type of what they send", payload.dtype},
                                  {"how many tensors they send", (uint64_t)payload.mark_count}}};
    if (!status_all_reduce(ctx, &status) ||
        !combine(ctx,
                 (struct combination){COMBINE_MAX, NEAP_U8, payload.marks, payload.mark_count}) ||
        payload.bytes == 0)
        return;
    size_t count = payload.bytes / neap_dtype_size(payload.dtype);
    bucket->bytes_away = payload.bytes;
    if (bucket->link) {
        interconnect_of(bucket)->sum(bucket->link, payload.dtype, contents, count);
        bucket->is_away = await_links(bucket, false);
    } else {
        void *values = bucket->staging ? bucket->staging : contents;
        bucket->is_away = combine_start(
            ctx, (struct combination){COMBINE_SUM, payload.dtype, values, (int)count});
    }
}

static void finish_sum(neap_ctx *ctx, void *data) {
    struct bucket *bucket = ((struct sending *)data)->bucket;
    struct device *device = ctx->device;
    if (!bucket->is_away)
        return;
    bucket->is_away = false;
    if (bucket->link) {
        await_links(bucket, true);
    } else if (combine_finish(ctx) && bucket->staging && is_healthy(ctx)) {
        device->backend->upload(device, bucket->buffer->data, bucket->staging, bucket->bytes_away);
        device_check(ctx);
    }
}

static void perform(effect_function *function, struct sending sending) {
    if (!lacks_values(sending.bucket->ctx))
        run_effect(sending.bucket->ctx,
                   (struct effect){function, &sending, sizeof sending, .is_barrier = true});
}

void bucket_send(struct bucket *bucket, struct payload payload) {
    perform(start_sum, (struct sending){bucket, payload});
}

void bucket_receive(struct bucket *bucket) {
    if (bucket->is_away)
        perform(finish_sum, (struct sending){.bucket = bucket});
}

void bucket_advance(struct bucket *bucket) {
    if (bucket->is_away && !bucket->link)
        combine_advance(bucket->ctx);
}
