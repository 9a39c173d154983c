/* What checkpoints and sets of data know of a batcher. */
#ifndef NEAP_DATA_BATCHER_H
#define NEAP_DATA_BATCHER_H

#include "neap/batcher.h"

struct batching {
    neap_ctx *ctx;
    neap_batcher_options options;
    int64_t example_count, batch_size, window_length;
    int64_t next;  /* the batch that neap_next_batch moves to */
    int64_t first; /* the place in its batch of the current part */
};

/* All zeros for NULL. */
struct batching batching_of(const neap_batcher *batcher);

/* Of any batch, without moving there. One past the last has the size 0. */
int64_t batcher_size_at(const neap_batcher *batcher, int64_t number);
int64_t batcher_example(const neap_batcher *batcher, int64_t number, int64_t place);

/* That there is a current batch for the public `call` to take from `array`. */
bool check_batch_source(const neap_batcher *batcher, const char *call, neap_dtype dtype,
                        neap_shape example, const void *array);

/* A tensor of the current batch. `copy` is called for each example in turn, unless tensors have no
 * values, and may fail in the context. */
typedef void example_copier(void *user, int64_t example, void *to, size_t bytes);
neap_tensor collect_batch(const neap_batcher *batcher, neap_dtype dtype, neap_shape example,
                          example_copier *copy, void *user);

#endif
