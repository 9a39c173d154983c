/* Homes. A buffer that has one may be absent from the arena, and comes back when it is used. This
 * is how one buffer comes and goes, and pager.h says when. */
#ifndef NEAP_RUNTIME_PAGING_HOME_H
#define NEAP_RUNTIME_PAGING_HOME_H

#include "runtime/paging/mover.h"

/* Where the buffer's contents are besides the arena. */
enum copy {
    COPY_NEEDLESS, /* it has none that matter */
    COPY_IN_SOURCE,
    COPY_IN_STORE,
    COPY_LACKING
};

struct home {
    struct buffer *buffer;
    struct home *older, *newer;
    struct source *source;        /* or NULL */
    struct extent *place;         /* in a store, or NULL */
    struct move *move;            /* that is under way, or NULL */
    uint32_t used_in, wished_for; /* an op and a turn, by the pager's counts */
    uint32_t bookmark;            /* its entry in the open one, from 1; or 0 */
    unsigned kind : 3, copy : 2, store : 1;
    bool is_kept : 1;    /* in the arena, from one turn to the next */
    bool is_visitor : 1; /* in the arena, and not kept */
    bool is_leaving : 1; /* being written */
    bool is_fresh : 1;   /* made by a costly source, and not changed since */
    bool is_trained : 1;
};

/* Gives a buffer that is not empty a home, which takes over the source. NULL on failure. */
struct home *home_open(neap_ctx *ctx, struct buffer *buffer, neap_memory_kind kind,
                       struct source *source);
void home_close(neap_ctx *ctx, struct home *home);

/* Whether it has somewhere to go, now and after any step. */
bool home_can_leave(const neap_ctx *ctx, const struct home *home);

/* Says whether it stays from turn to turn. */
void home_keep(neap_ctx *ctx, struct home *home, bool is_kept);

/* Starts to bring an absent buffer in. If there is no room, that is an error only if it is needed.
 */
void home_fetch(neap_ctx *ctx, struct home *home, bool is_needed);

/* Waits for its move. A buffer that was leaving stays. */
void home_await(neap_ctx *ctx, struct home *home);

/* Evicting has two parts, between which a buffer that has changed is being written. It stays if
 * either fails. */
void home_start_leaving(neap_ctx *ctx, struct home *home);
void home_leave(neap_ctx *ctx, struct home *home);

/* The contents are those of the source from now on, or with NULL the arena's alone. */
void home_set_source(neap_ctx *ctx, struct home *home, struct source *source);

#endif
