/* A bucketed all-reduce sums tensors across the ranks, through one bucket. It lays them end to end
 * and cuts that into bucketfuls, so what travels together depends on their order and sizes alone,
 * and not on when each was loaded. One bucketful travels while the next tensors are computed. */
#ifndef NEAP_DISTRIBUTED_ALL_REDUCE_H
#define NEAP_DISTRIBUTED_ALL_REDUCE_H

#include "distributed/bucket.h"

struct piece {
    struct buffer *buffer; /* to which it holds a reference, until it is received */
    size_t start, bytes;
};

struct progress {
    int piece; /* how many are wholly before it */
    size_t offset;
};

/* Set the first four and zero the rest. all_reduce_finish must follow. */
struct all_reduce {
    struct bucket *bucket;
    neap_dtype dtype; /* of every tensor, or u8 if only one rank's are not muted */
    bool is_muted;    /* this rank adds zeros */
    uint8_t *marks;   /* NULL, or one for each tensor, which is combined as its end is sent */

    struct piece *pieces;
    int count;
    struct progress sent, received;
    size_t bytes_waiting, bytes_away;
};

/* For a dense tensor that is not empty, which is summed in place. */
void all_reduce_add(struct all_reduce *reduction, const struct tensor *x);

/* Sends a bucketful if that much is waiting, and returns whether it did. */
bool all_reduce_step(struct all_reduce *reduction);

/* Sends the rest, which exchanges a status even if nothing is left, and receives all. */
void all_reduce_finish(struct all_reduce *reduction);

#endif
