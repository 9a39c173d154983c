/* The mover's queue and its thread, which touches nothing of the context but the moves' bytes. */
#include "runtime/paging/mover.h"

#include "backends/copier.h"
#include "runtime/context.h"
#include "runtime/thread.h"

#include <stdio.h>
#include <stdlib.h>

struct move {
    struct move *next;
    struct route route;
    struct fence *fence; /* NULL if the arena is the host's memory */
    bool is_done;
    neap_status status;
    char why[MESSAGE_BYTES];
};

struct mover {
    struct device *device;
    char *bounce; /* pinned, for a GPU's moves to and from files */

    pthread_mutex_t lock; /* over all that follows, and each move's is_done */
    pthread_cond_t has_work, has_finished;
    struct move *first, *last;
    pthread_t thread;
    bool has_thread, is_busy, must_rest;
};

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Between the file and the host. */
static bool transfer(struct move *move, size_t done, size_t bytes, char *host) {
    const struct route *route = &move->route;
    const struct source *source = route->source;
    bool is_good = source ? source->type->read(source, done, bytes, host, move->why)
                          : store_transfer(route->store, route->offset + done, bytes, host,
                                           route->is_inward, move->why);
    move->status = is_good ? NEAP_OK : NEAP_ERROR_FILE;
    return is_good;
}

/* Between pinned memory and the device. */
static bool copy(const struct device *device, struct move *move, size_t done, size_t bytes,
                 char *pinned) {
    char *data = move->route.data + done;
    bool is_upload = move->route.is_inward;
    const char *why = device->backend->copier->copy(device, move->fence, is_upload ? data : pinned,
                                                    is_upload ? pinned : data, bytes, is_upload);
    if (why) {
        move->status = NEAP_ERROR_DEVICE;
        (void)snprintf(move->why, sizeof move->why, "%s: a copy failed: %s", device->name, why);
    }
    return !why;
}

static bool is_with_file(struct route route) {
    return route.source || route.store->folder;
}

static void copy_with_slabs(const struct device *device, struct move *move) {
    const struct route *route = &move->route;
    for (size_t done = 0, size; done < route->bytes && move->status == NEAP_OK; done += size) {
        size_t at = route->offset + done;
        size = smaller(route->bytes - done, SLAB_BYTES - at % SLAB_BYTES);
        copy(device, move, done, size, route->store->slabs[at / SLAB_BYTES] + at % SLAB_BYTES);
    }
}

static void bounce(const struct mover *mover, struct move *move) {
    const struct route *route = &move->route;
    size_t most = SOURCE_PIECE_BYTES;
    most -= route->source ? most % route->source->granule : 0;
    for (size_t done = 0; done < route->bytes && move->status == NEAP_OK; done += most) {
        size_t size = smaller(route->bytes - done, most);
        if (route->is_inward && transfer(move, done, size, mover->bounce))
            copy(mover->device, move, done, size, mover->bounce);
        else if (!route->is_inward && copy(mover->device, move, done, size, mover->bounce))
            transfer(move, done, size, mover->bounce);
    }
}

/* With the lock, which it lets go of meanwhile. */
static void make_first_move(struct mover *mover) {
    struct move *move = mover->first;
    mover->first = move->next;
    mover->is_busy = true;
    pthread_mutex_unlock(&mover->lock);
    if (!move->fence)
        transfer(move, 0, move->route.bytes, move->route.data);
    else if (is_with_file(move->route))
        bounce(mover, move);
    else
        copy_with_slabs(mover->device, move);
    pthread_mutex_lock(&mover->lock);
    mover->is_busy = false;
    move->is_done = true;
}

static void *serve(void *user) {
    struct mover *mover = user;
    pthread_mutex_lock(&mover->lock);
    while (!mover->must_rest) {
        if (mover->first && !mover->is_busy) {
            make_first_move(mover);
            pthread_cond_signal(&mover->has_finished);
        } else {
            pthread_cond_wait(&mover->has_work, &mover->lock);
        }
    }
    pthread_mutex_unlock(&mover->lock);
    return NULL;
}

static struct mover *mover_new(neap_ctx *ctx) {
    struct mover *mover = host_allocate(ctx, 1, sizeof *mover);
    if (mover)
        *mover = (struct mover){.device = ctx->device,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .has_work = PTHREAD_COND_INITIALIZER,
                                .has_finished = PTHREAD_COND_INITIALIZER};
    return mover;
}

static bool prepare_copy(neap_ctx *ctx, struct mover *mover, struct move *move) {
    const struct copier *copier = ctx->device->backend->copier;
    bool lacks_bounce = is_with_file(move->route) && !mover->bounce;
    if (lacks_bounce)
        mover->bounce = copier->pin(ctx->device, SOURCE_PIECE_BYTES);
    if (!lacks_bounce || mover->bounce)
        move->fence = copier->open_fence(ctx->device);
    device_check(ctx);
    return move->fence || fail(ctx, NEAP_ERROR_MEMORY, "the host has no memory left to pin");
}

struct move *move_begin(neap_ctx *ctx, struct mover **place, struct route route) {
    struct mover *mover = *place = *place ? *place : mover_new(ctx);
    struct move *move = mover ? host_allocate(ctx, 1, sizeof *move) : NULL;
    if (!move)
        return NULL;
    move->route = route;
    if (ctx->device->queued && !prepare_copy(ctx, mover, move)) {
        free(move);
        return NULL;
    }
    if (!mover->has_thread) /* without one, moves are made as they end */
        mover->has_thread = thread_start(&mover->thread, serve, mover);
    pthread_mutex_lock(&mover->lock);
    *(mover->first ? &mover->last->next : &mover->first) = move;
    mover->last = move;
    pthread_mutex_unlock(&mover->lock);
    pthread_cond_signal(&mover->has_work);
    return move;
}

bool move_end(neap_ctx *ctx, struct mover *mover, struct move *move) {
    pthread_mutex_lock(&mover->lock);
    while (!move->is_done) {
        if (mover->is_busy) {
            pthread_cond_wait(&mover->has_finished, &mover->lock);
        } else {
            make_first_move(mover); /* sooner than the thread would wake */
            pthread_cond_signal(&mover->has_work);
        }
    }
    pthread_mutex_unlock(&mover->lock);
    if (move->fence)
        mover->device->backend->copier->close_fence(mover->device, move->fence);
    bool has_arrived = move->status == NEAP_OK || fail_at(ctx, "", move->status, "%s", move->why);
    free(move);
    return has_arrived;
}

void mover_rest(struct mover *mover) {
    if (!mover || !mover->has_thread)
        return;
    pthread_mutex_lock(&mover->lock);
    mover->must_rest = true;
    pthread_mutex_unlock(&mover->lock);
    pthread_cond_signal(&mover->has_work);
    pthread_join(mover->thread, NULL);
    mover->has_thread = mover->must_rest = false;
}

void mover_close(neap_ctx *ctx, struct mover *mover) {
    mover_rest(mover);
    if (mover && mover->bounce)
        ctx->device->backend->copier->unpin(ctx->device, mover->bounce);
    free(mover);
}
