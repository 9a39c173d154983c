/* Packs and unpacks buckets. */
#include "distributed/all_reduce.h"

#include <stdlib.h>

void conveyor_load(struct conveyor *conveyor, const struct tensor *x) {
    neap_ctx *ctx = conveyor->bucket->ctx;
    struct parcel *parcels = is_healthy(ctx) ? host_grow(ctx, conveyor->parcels,
                                                         (size_t)conveyor->count, sizeof *parcels)
                                             : NULL;
    if (!parcels)
        return;
    size_t bytes = (size_t)x->count * neap_dtype_size(x->dtype);
    conveyor->parcels = parcels;
    parcels[conveyor->count++] = (struct parcel){tensor_data(x), bytes};
    conveyor->bytes_waiting += bytes;
}

enum direction { PACK, UNPACK };

static void carry(struct conveyor *conveyor, enum direction direction, size_t bytes) {
    neap_ctx *ctx = conveyor->bucket->ctx;
    struct milestone *at = direction == PACK ? &conveyor->sent : &conveyor->received;
    for (size_t done = 0; done < bytes && is_healthy(ctx);) {
        struct parcel parcel = conveyor->parcels[at->parcel];
        size_t left = parcel.bytes - at->offset, piece = left < bytes - done ? left : bytes - done;
        char *inside = conveyor->bucket->buffer->data + done, *outside = parcel.data + at->offset;
        if (direction == UNPACK)
            copy_regardless(ctx, outside, inside, piece);
        else if (!conveyor->is_muted)
            copy_regardless(ctx, inside, outside, piece);
        done += piece;
        at->parcel += piece == left;
        at->offset = piece == left ? 0 : at->offset + piece;
    }
}

static void receive(struct conveyor *conveyor) {
    bucket_receive(conveyor->bucket);
    carry(conveyor, UNPACK, conveyor->bytes_away);
    conveyor->bytes_away = 0;
}

static void send(struct conveyor *conveyor, size_t bytes) {
    struct bucket *bucket = conveyor->bucket;
    receive(conveyor);
    int first = conveyor->sent.parcel;
    if (conveyor->is_muted && bytes > 0)
        launch_fill(bucket->ctx, &(struct fill_args){.dtype = NEAP_U8,
                                                     .count = (int64_t)bytes,
                                                     .out = bucket->buffer->data});
    carry(conveyor, PACK, bytes);
    struct cargo cargo = {.dtype = conveyor->dtype, .bytes = bytes};
    if (conveyor->marks) {
        cargo.marks = conveyor->marks + first;
        cargo.mark_count = conveyor->sent.parcel - first;
    }
    bucket_send(bucket, cargo);
    conveyor->bytes_waiting -= bytes;
    conveyor->bytes_away = bytes;
}

bool conveyor_step(struct conveyor *conveyor) {
    size_t bucketful = conveyor->bucket->buffer->bytes;
    bool is_due = conveyor->bytes_waiting >= bucketful && is_healthy(conveyor->bucket->ctx);
    if (is_due)
        send(conveyor, bucketful);
    else
        bucket_advance(conveyor->bucket);
    return is_due;
}

void conveyor_finish(struct conveyor *conveyor) {
    while (conveyor_step(conveyor))
        continue;
    send(conveyor, conveyor->bytes_waiting);
    receive(conveyor);
    free(conveyor->parcels);
    conveyor->parcels = NULL;
}
