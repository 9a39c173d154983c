/* Runs work again when a stream overflows its range, until none does.
 *
 * Only the outermost call retries. That is usually one stack's forward pass. On a GPU it is the
 * whole training step, so that the host need not wait for the device in the middle of one. */
#ifndef NEAP_REVERSIBLE_ENGINE_RETRY_H
#define NEAP_REVERSIBLE_ENGINE_RETRY_H

#include "runtime/context.h"

/* `work` starts afresh each time, and its changes to layers' state count once, or not at all if it
 * fails. The outermost call ends with a synchronisation. */
void retry_on_overflow(neap_ctx *ctx, void (*work)(void *user), void *user);

/* Forgets an overflow, for work that has stopped halfway. */
void abandon_retry(neap_ctx *ctx);

#endif
