/* Runs work again when a stream does not fit its range, until every one does.
 *
 * Only the outermost attempt repeats. That is usually one stack's forward pass. On a GPU it is the
 * whole training step, so that the host need not wait for the device in the middle of one. */
#ifndef NEAP_REVERSIBLE_ENGINE_RETRY_H
#define NEAP_REVERSIBLE_ENGINE_RETRY_H

#include "runtime/context.h"

enum { WATCHER_FIGURES = 2 };

enum attempt_outcome { ATTEMPT_SUCCEEDED, ATTEMPT_REPEATS, ATTEMPT_ABANDONED };

/* Something that follows the values that pass through it. */
struct watcher {
    struct watcher *next;
    /* Called after each attempt, with mirrors up to date. If the attempt repeats because of this
     * watcher, it must change its range or fail. */
    void (*end_attempt)(struct watcher *watcher, enum attempt_outcome outcome);
    void (*begin_step)(struct watcher *watcher);
    void (*end_step)(struct watcher *watcher);
    /* In a team, each rank offers its figures between attempts, and adopts the largest of each. */
    void (*offer)(const struct watcher *watcher, int64_t figures[WATCHER_FIGURES]);
    void (*adopt)(struct watcher *watcher, const int64_t figures[WATCHER_FIGURES]);
};

void watcher_add(neap_ctx *ctx, struct watcher *watcher);
void watcher_remove(neap_ctx *ctx, struct watcher *watcher);
int watcher_count(const neap_ctx *ctx);

/* `work` starts afresh each time, and its changes to layers' state count once, or not at all if it
 * fails. The outermost attempt ends with a synchronisation. */
void attempt(neap_ctx *ctx, void (*work)(void *user), void *user);

/* Tells the watchers, and forgets an overflow. For a playback that stopped inside an attempt. */
void abandon_attempt(neap_ctx *ctx);

/* Has the watchers forget the calls since the last step, which were no part of this one. */
void start_step(neap_ctx *ctx);

/* Tells the watchers, and advances the context's step. */
void finish_step(neap_ctx *ctx);

#endif
