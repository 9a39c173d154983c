/* Packs and unpacks buckets. */
#include "distributed/all_reduce.h"

#include <stdlib.h>

void all_reduce_add(struct all_reduce *reduction, const struct tensor *x) {
    neap_ctx *ctx = reduction->bucket->ctx;
    struct piece *pieces = is_healthy(ctx) ? host_grow(ctx, reduction->pieces,
                                                       (size_t)reduction->count, sizeof *pieces)
                                           : NULL;
    if (!pieces)
        return;
    size_t bytes = (size_t)x->count * neap_dtype_size(x->dtype);
    reduction->pieces = pieces;
    NOTIFY(ctx, used, handle_of(x));
    x->buffer->references++;
    pieces[reduction->count++] =
        (struct piece){x->buffer, (size_t)x->offset * neap_dtype_size(x->dtype), bytes};
    reduction->bytes_waiting += bytes;
}

enum direction { PACK, UNPACK };

static void copy_pieces(struct all_reduce *reduction, enum direction direction, size_t bytes) {
    neap_ctx *ctx = reduction->bucket->ctx;
    struct progress *at = direction == PACK ? &reduction->sent : &reduction->received;
    for (size_t done = 0; done < bytes && is_healthy(ctx);) {
        struct piece piece = reduction->pieces[at->piece];
        size_t left = piece.bytes - at->offset, taken = left < bytes - done ? left : bytes - done;
        if (direction == UNPACK)
            buffer_will_change(ctx, piece.buffer);
        bool is_copied = direction == UNPACK || !reduction->is_muted;
        char *inside = reduction->bucket->buffer->data + done;
        char *outside = is_copied ? buffer_data(ctx, piece.buffer) : NULL;
        if (outside && direction == UNPACK)
            copy_regardless(ctx, outside + piece.start + at->offset, inside, taken);
        else if (outside)
            copy_regardless(ctx, inside, outside + piece.start + at->offset, taken);
        if (direction == UNPACK && taken == left)
            buffer_release(ctx, piece.buffer);
        done += taken;
        at->piece += taken == left;
        at->offset = taken == left ? 0 : at->offset + taken;
    }
}

static void receive(struct all_reduce *reduction) {
    bucket_receive(reduction->bucket);
    copy_pieces(reduction, UNPACK, reduction->bytes_away);
    reduction->bytes_away = 0;
}

static void send(struct all_reduce *reduction, size_t bytes) {
    struct bucket *bucket = reduction->bucket;
    receive(reduction);
    int first = reduction->sent.piece;
    if (reduction->is_muted && bytes > 0)
        launch_fill(bucket->ctx, &(struct fill_args){.dtype = NEAP_U8,
                                                     .count = (int64_t)bytes,
                                                     .out = bucket->buffer->data});
    copy_pieces(reduction, PACK, bytes);
    struct payload payload = {.dtype = reduction->dtype, .bytes = bytes};
    if (reduction->marks) {
        payload.marks = reduction->marks + first;
        payload.mark_count = reduction->sent.piece - first;
    }
    bucket_send(bucket, payload);
    reduction->bytes_waiting -= bytes;
    reduction->bytes_away = bytes;
}

bool all_reduce_step(struct all_reduce *reduction) {
    size_t bucketful = reduction->bucket->buffer->bytes;
    bool is_due = reduction->bytes_waiting >= bucketful && is_healthy(reduction->bucket->ctx);
    if (is_due)
        send(reduction, bucketful);
    else
        bucket_advance(reduction->bucket);
    return is_due;
}

void all_reduce_finish(struct all_reduce *reduction) {
    while (all_reduce_step(reduction))
        pager_turn(reduction->bucket->ctx);
    send(reduction, reduction->bytes_waiting);
    receive(reduction);
    for (int i = reduction->received.piece; i < reduction->count; i++) /* after a failure */
        buffer_release(reduction->bucket->ctx, reduction->pieces[i].buffer);
    free(reduction->pieces);
    reduction->pieces = NULL;
}
