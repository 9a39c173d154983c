/* The pager decides which of the buffers that have homes are in the arena.
 *
 * Some are kept there. The others visit: they come when they are wished for or used, and leave at
 * the next turn that does not wish for them. What comes and goes follows from the calls and from
 * `struct paging`, and never from timing, so that it can be measured beforehand. */
#ifndef NEAP_RUNTIME_PAGING_PAGER_H
#define NEAP_RUNTIME_PAGING_PAGER_H

#include "runtime/paging/home.h"

#define ALL_BYTES INT64_MAX

/* What a plan decides. Without one, which is all zeros, the pager keeps what is likely to fit. */
struct paging {
    bool is_planned;
    bool is_frugal;           /* nothing comes early or leaves late, and logits are made twice */
    int64_t kept_bytes;       /* of weights, gradients and state that could leave */
    int64_t kept_input_bytes; /* of blocks' inputs */
};

#define ALL_RESIDENT ((struct paging){true, false, ALL_BYTES, ALL_BYTES})

struct homes {
    struct home **at;
    size_t count, room;
};

struct traffic {
    int64_t read_bytes, written_bytes; /* by visitors */
};

struct pager {
    bool gives_homes; /* to new weights, gradients and state */
    struct paging paging;
    struct store stores[STORE_KINDS];
    struct mover *mover; /* NULL until something moves */
    struct home *oldest, *newest;
    struct homes visitors, wishes;
    uint32_t op, turn;
    bool is_settled;   /* what is kept follows from the paging and the homes as they are */
    bool is_streaming; /* not everything is kept */
    int64_t kept_input_bytes;
    struct traffic traffic;
    struct page_bookmark *bookmark; /* the open one, or NULL */
};

static inline bool pager_has_store(const struct pager *pager) {
    return store_is_open(&pager->stores[STORE_HOST]) || store_is_open(&pager->stores[STORE_DISK]);
}

bool homes_add(neap_ctx *ctx, struct homes *homes, struct home *home);

/* After every buffer has ended. */
void pager_close(neap_ctx *ctx);

void pager_set_paging(neap_ctx *ctx, struct paging paging);

/* The bytes of all weights, gradients and state that have homes, and of those that could leave. */
struct homed_bytes {
    int64_t all, able_to_leave, largest;
};
struct homed_bytes pager_count(const neap_ctx *ctx);

/* Has the arena hold all that is kept and nothing that is not, packed as low as it can be. */
void pager_settle(neap_ctx *ctx);

/* Whether turns are worth taking. */
bool pager_is_streaming(neap_ctx *ctx);

/* Asks the next turn for a buffer: one that is about to be used, or that will be after the turn
 * that follows. Both accept NULL. */
typedef void wish_function(neap_ctx *ctx, const struct buffer *buffer);
wish_function pager_wish, pager_wish_ahead;

/* Sends away the visitors that were not wished for, and starts to bring in those that were. The
 * caller and its callers may hold no address of a buffer that has a home. */
void pager_turn(neap_ctx *ctx);

/* Sends all of them away, and waits until no move is under way. */
void pager_flush(neap_ctx *ctx);

/* Only waits, also while an error sticks. */
void pager_finish_moves(neap_ctx *ctx);

/* Sends one visitor away at once. */
void pager_dismiss(neap_ctx *ctx, const struct buffer *buffer);

/* Says that nobody holds such an address, so that any buffer may make room for another. */
static inline void pager_begin_op(struct pager *pager) {
    pager->op++;
}

/* The last resort of an allocation that has failed. Returns whether a buffer has left. */
bool pager_make_room(neap_ctx *ctx);

/* For buffer.h. */
void pager_use(neap_ctx *ctx, struct home *home);

/* A block's input may leave from now on, whenever the block alone refers to it; or no longer. */
void pager_admit_input(neap_ctx *ctx, struct buffer *buffer);
void pager_discharge_input(neap_ctx *ctx, struct buffer *buffer);

/* bookmark.c remembers where every buffer is, for work that moves no bytes, and puts all back. */
struct bookmark_entry {
    struct home *home; /* NULL once it has closed */
    size_t offset;     /* SIZE_MAX if it is absent */
    unsigned copy : 2;
    bool is_kept : 1, is_fresh : 1, has_place : 1;
};

struct page_bookmark {
    struct bookmark_entry *entries;
    size_t count;
    struct paging paging;
    bool is_settled, is_streaming;
    bool has_failed; /* to open, so that the work did not run */
    struct traffic traffic;
};

/* The traffic and the stores' reach and peaks start afresh. Closing must follow, and returns false
 * if the work has left buffers of its own, or if the host has no memory to put the others back. */
void bookmark_open(neap_ctx *ctx, struct page_bookmark *bookmark);
bool bookmark_close(neap_ctx *ctx);

#endif
