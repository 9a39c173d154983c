/* Sends buckets. */
#include "distributed/bucket.h"

#include "backends/interconnect.h"
#include "capture/graph.h"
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
    if (ctx->device->queued && !is_dry(ctx))
        bucket->staging = host_allocate(ctx, bytes, 1);
    go_through_hosts(bucket, "");
}

/* Links may wait for each other as they close, so no rank may be waiting at a meeting by then. */
void bucket_close(struct bucket *bucket) {
    if (bucket->link) {
        share_error(bucket->ctx);
        meet_to_part(bucket->ctx->team, OCCASION_CLOSING);
    }
    go_through_hosts(bucket, "");
    buffer_release(bucket->ctx, bucket->buffer);
    free(bucket->staging);
}

/* The ranks poll in rounds and compare what they find, so that none goes on waiting for a link that
 * another has seen fail. That one's error reaches the rest at a meeting. */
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
    meet(ctx, &(struct agenda){.occasion = OCCASION_BUCKET});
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
    if (ctx->team->rank == 0)
        interconnect->issue_ticket(bucket->link, ticket);
    device_check(ctx);
    if (!meet(ctx, &(struct agenda){.occasion = OCCASION_OPTIMIZER}) ||
        !combine(ctx, (struct combination){COMBINE_SUM, NEAP_U8, ticket, sizeof ticket}))
        return;
    interconnect->connect(bucket->link, ticket, ctx->team->rank, ctx->team->size);
    if (await_links(bucket, false))
        (void)snprintf(bucket->route, sizeof bucket->route, "%s", interconnect->name);
}

void bucket_connect(struct bucket *bucket, int64_t *numbers) {
    neap_ctx *ctx = bucket->ctx;
    char why[DEVICE_TEXT_BYTES] = "";
    uint64_t identity = 0;
    if (interconnect_of(bucket))
        bucket->link = interconnect_of(bucket)->open(ctx->device, &identity, why);
    memset(numbers, 0, (size_t)ctx->team->size * sizeof *numbers);
    numbers[ctx->team->rank] = bucket->link ? (int64_t)(identity % INT64_MAX) + 1 : 0;
    if (!combine_largest(ctx, numbers, ctx->team->size))
        return;
    const char *obstacle = bucket->link ? obstacle_in(numbers, ctx->team->size) : why;
    if (obstacle)
        go_through_hosts(bucket, obstacle);
    else
        connect_links(bucket);
}

struct trip {
    struct bucket *bucket;
    struct cargo cargo;
};

/* A GPU is waited for first, so that its faults are known before any rank relies on its sums. */
static void depart(neap_ctx *ctx, void *data) {
    struct bucket *bucket = ((struct trip *)data)->bucket;
    struct cargo cargo = ((struct trip *)data)->cargo;
    struct device *device = ctx->device;
    void *contents = bucket->buffer->data;
    if (is_healthy(ctx) && device->queued) {
        if (!bucket->link)
            device->backend->download(device, bucket->staging, contents, cargo.bytes);
        context_synchronize(ctx);
    }
    struct agenda agenda = {OCCASION_BUCKET,
                            {{"what they send", cargo.bytes},
                             {"the type of what they send", cargo.dtype},
                             {"how many tensors they send", (uint64_t)cargo.mark_count}}};
    if (!meet(ctx, &agenda) ||
        !combine(ctx, (struct combination){COMBINE_MAX, NEAP_U8, cargo.marks, cargo.mark_count}) ||
        cargo.bytes == 0)
        return;
    size_t count = cargo.bytes / neap_dtype_size(cargo.dtype);
    bucket->bytes_away = cargo.bytes;
    if (bucket->link) {
        interconnect_of(bucket)->sum(bucket->link, cargo.dtype, contents, count);
        bucket->is_away = await_links(bucket, false);
    } else {
        void *values = bucket->staging ? bucket->staging : contents;
        bucket->is_away =
            combine_start(ctx, (struct combination){COMBINE_SUM, cargo.dtype, values, (int)count});
    }
}

static void arrive(neap_ctx *ctx, void *data) {
    struct bucket *bucket = ((struct trip *)data)->bucket;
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

/* A transcript gets the cue alone, and nothing of what the cue does. */
static void perform(cue_function *cue, struct trip trip) {
    neap_ctx *ctx = trip.bucket->ctx;
    if (is_dry(ctx))
        return;
    transcribe_barrier(ctx, cue, &trip, sizeof trip);
    struct transcript *transcript = ctx->transcript;
    ctx->transcript = NULL;
    cue(ctx, &trip);
    ctx->transcript = transcript;
}

void bucket_send(struct bucket *bucket, struct cargo cargo) {
    perform(depart, (struct trip){bucket, cargo});
}

void bucket_receive(struct bucket *bucket) {
    if (bucket->is_away)
        perform(arrive, (struct trip){.bucket = bucket});
}

void bucket_advance(struct bucket *bucket) {
    if (bucket->is_away && !bucket->link)
        combine_advance(bucket->ctx);
}
