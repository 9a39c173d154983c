/* Copies the layers' state to the host and back. The transfers go straight to the device, since
 * they belong to the batch and not to a part. */
#include "train/snapshot.h"

#include "tensor/context.h"

#include <stdlib.h>

struct saved_state {
    struct tensor *state;
    void *bytes;
    uint64_t version; /* when the last part ended */
};

static void download(const struct saved_state *saved) {
    struct device *device = saved->state->ctx->device;
    const struct buffer *buffer = saved->state->buffer;
    device->backend->download(device, saved->bytes, buffer->data, buffer->bytes);
}

static void upload(const struct saved_state *saved) {
    struct device *device = saved->state->ctx->device;
    struct buffer *buffer = saved->state->buffer;
    device->backend->upload(device, buffer->data, saved->bytes, buffer->bytes);
    buffer->version++;
}

/* Steps change their state in the same order each time, so the search starts after the last. */
static bool has_state(struct snapshot *snapshot, const struct tensor *state) {
    for (size_t i = 0; i < snapshot->count; i++) {
        snapshot->latest = (snapshot->latest + 1) % snapshot->count;
        if (snapshot->states[snapshot->latest].state == state)
            return true;
    }
    return false;
}

static void note_state(struct observer *self, const struct backup *backup) {
    struct snapshot *snapshot = CONTAINER_OF(self, struct snapshot, observer);
    struct tensor *state = resolve(backup->state, "update_state");
    neap_ctx *ctx = state->ctx;
    if (lacks_values(ctx) || state->count == 0 || has_state(snapshot, state))
        return;
    struct saved_state *states = host_grow(ctx, snapshot->states, snapshot->count, sizeof *states);
    snapshot->states = states ? states : snapshot->states;
    void *bytes = states ? host_allocate(ctx, state->buffer->bytes, 1) : NULL;
    if (!bytes)
        return;
    states[snapshot->count] = (struct saved_state){state, bytes, 0};
    download(&states[snapshot->count++]);
}

void snapshot_begin_part(neap_ctx *ctx, struct snapshot *snapshot, bool is_first) {
    if (lacks_values(ctx))
        return;
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct saved_state *saved = &snapshot->states[i];
        /* What was loaded or assigned between parts stands. */
        if (!snapshot->is_mid_batch || saved->version != saved->state->buffer->version)
            download(saved);
        else if (is_first)
            upload(saved);
    }
    device_check(ctx);
    static const struct observer_type type = {.backup = note_state};
    observer_add(ctx, &snapshot->observer, &type);
}

void snapshot_end_part(neap_ctx *ctx, struct snapshot *snapshot, enum part_outcome outcome) {
    if (lacks_values(ctx))
        return;
    observer_remove(ctx, &snapshot->observer);
    snapshot->is_mid_batch = outcome == BATCH_GOES_ON;
    if (outcome == BATCH_IS_LOST && snapshot->count > 0) /* a failed part may not have waited */
        ctx->device->backend->synchronize(ctx->device);
    for (size_t i = 0; i < snapshot->count; i++) {
        if (outcome == BATCH_IS_LOST)
            upload(&snapshot->states[i]);
        snapshot->states[i].version = snapshot->states[i].state->buffer->version;
    }
    device_check(ctx);
}

void snapshot_free(struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->count; i++)
        free(snapshot->states[i].bytes);
    free(snapshot->states);
}
