/* A bucket: a piece of the arena whose contents the ranks sum, in the background. It travels over
 * the devices' interconnect if every rank has one, and otherwise through the hosts. */
#ifndef NEAP_DISTRIBUTED_BUCKET_H
#define NEAP_DISTRIBUTED_BUCKET_H

#include "distributed/team.h"

struct bucket {
    neap_ctx *ctx;
    struct buffer *buffer;
    void *staging;            /* the host's copy, if the device's memory is not the host's */
    struct device_link *link; /* or NULL */
    bool is_away;
    size_t bytes_away;
    char route[DEVICE_TEXT_BYTES]; /* for people */
};

/* Allocates it. bucket_close must follow, also after a failure. */
void bucket_open(neap_ctx *ctx, struct bucket *bucket, size_t bytes);
void bucket_close(struct bucket *bucket);

/* Finds the best route. For use after a good status exchange, with room for a number from each
 * rank. */
void bucket_connect(struct bucket *bucket, int64_t *numbers);

/* What a bucket carries: its first `bytes`, and marks on the host, of which each rank gets the
 * largest at once. */
struct payload {
    neap_dtype dtype;
    size_t bytes;
    uint8_t *marks;
    int mark_count;
};

/* Sending exchanges a status, and comes after the kernels that fill the bucket. Receiving waits for
 * the sums, and must come before any other status exchange, even under an error. */
void bucket_send(struct bucket *bucket, struct payload payload);
void bucket_receive(struct bucket *bucket);

/* Keeps it moving, and never waits. */
void bucket_advance(struct bucket *bucket);

#endif
