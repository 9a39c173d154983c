/* Sources: where a buffer's first contents come from, when they are first needed. */
#ifndef NEAP_RUNTIME_PAGING_SOURCE_H
#define NEAP_RUNTIME_PAGING_SOURCE_H

#include "runtime/error.h"
#include "runtime/memory/buffer.h"

struct source;

/* A type has `make` or `read`. */
struct source_type {
    /* Launches kernels that fill the buffer. */
    void (*make)(neap_ctx *ctx, const struct source *source, const struct buffer *buffer);
    /* Puts some of the buffer's bytes in host memory, or says in `why` what stopped it. One thread
     * at a time calls this, and it need not be the context's. */
    bool (*read)(const struct source *source, size_t offset, size_t bytes, void *to,
                 char why[MESSAGE_BYTES]);
    void (*release)(struct source *source); /* may be NULL */
};

struct source {
    const struct source_type *type;
    union {
        uint64_t recipe; /* for `make`: a hash of all that decides the contents */
        size_t granule;  /* for `read`, whose offsets are multiples of this */
    };
    bool is_costly; /* too slow to ask more than once */
};

/* The most that a granule can be. */
enum { SOURCE_PIECE_BYTES = 4 << 20 };

/* Every byte is 0. */
struct source *source_of_zeros(void);

/* Accepts NULL. */
void source_release(struct source *source);

/* A hash of the `bytes` that a source gives, which no other thread may be reading. */
uint64_t source_hash(neap_ctx *ctx, const struct source *source, size_t bytes);

#endif
