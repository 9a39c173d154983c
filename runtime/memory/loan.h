/* Memory that is shared with other libraries: theirs that we borrow, and ours that we lend. */
#ifndef NEAP_RUNTIME_MEMORY_LOAN_H
#define NEAP_RUNTIME_MEMORY_LOAN_H

#include "runtime/memory/buffer.h"

#include <stdatomic.h>

/* Keeps memory alive for holders on any threads. The last to let go calls `release`. */
struct keeper {
    atomic_long holders;
    void (*release)(struct keeper *keeper);
};

void keeper_let_go(struct keeper *keeper);

/* A context's side of its loans. The user holds the keeper until neap_close, as does each loan. */
struct lender {
    struct keeper keeper;
    struct loan *_Atomic returned;
};

/* The first member of a block from malloc, which is freed some time after loan_return. */
struct loan {
    struct keeper *keeper;
    struct buffer *buffer; /* NULL if the memory is only passed on, having been borrowed */
    struct loan *next;
};

/* Keeps the buffer's memory alive and in its place until loan_return. */
void loan_open(neap_ctx *ctx, struct loan *loan, struct buffer *buffer);

/* For any thread, also while another uses the context, and after that has closed. */
void loan_return(struct loan *loan);

/* Gives the memory of returned loans back to the arena, unless an observer needs it still. */
void loans_collect(neap_ctx *ctx);

/* A buffer outside the arena, which holds `keeper` until it ends. NULL on failure. */
struct buffer *buffer_borrow(neap_ctx *ctx, void *data, struct keeper *keeper, bool is_read_only);

/* Lets go of a borrowed buffer's memory, once the device has finished with it. */
void buffer_give_back(neap_ctx *ctx, const struct buffer *buffer);

/* The user's letting go, as the context closes. Borrowers then see all that it has written. */
void lender_close(neap_ctx *ctx);

#endif
