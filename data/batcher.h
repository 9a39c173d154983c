/* What a checkpoint knows of a batcher. */
#ifndef NEAP_DATA_BATCHER_H
#define NEAP_DATA_BATCHER_H

#include "neap/batcher.h"

struct batching {
    neap_ctx *ctx;
    neap_batcher_options options;
    int64_t example_count, batch_size, window_length;
    int64_t next; /* the batch that neap_next_batch moves to */
};

/* All zeros for NULL. */
struct batching batching_of(const neap_batcher *batcher);

#endif
