/* A conveyor sums tensors across the ranks, through one bucket. It lays them end to end and cuts
 * that into bucketfuls, so what travels together depends on their order and sizes alone, and not on
 * when each was loaded. One bucketful travels while the next tensors are computed. */
#ifndef NEAP_DISTRIBUTED_ALL_REDUCE_H
#define NEAP_DISTRIBUTED_ALL_REDUCE_H

#include "distributed/bucket.h"

struct parcel {
    char *data;
    size_t bytes;
};

struct milestone {
    int parcel; /* how many are wholly before it */
    size_t offset;
};

/* Set the first four and zero the rest. conveyor_finish must follow. */
struct conveyor {
    struct bucket *bucket;
    neap_dtype dtype; /* of every tensor, or u8 if only one rank's are not muted */
    bool is_muted;    /* this rank adds zeros */
    uint8_t *marks;   /* NULL, or one for each tensor, which is combined as its end is sent */

    struct parcel *parcels;
    int count;
    struct milestone sent, received;
    size_t bytes_waiting, bytes_away;
};

/* For a dense tensor that is not empty, and whose memory lasts until it is received. */
void conveyor_load(struct conveyor *conveyor, const struct tensor *x);

/* Sends a bucketful if that much is waiting, and returns whether it did. */
bool conveyor_step(struct conveyor *conveyor);

/* Sends the rest, which is a meeting even if nothing is left, and receives all. */
void conveyor_finish(struct conveyor *conveyor);

#endif
