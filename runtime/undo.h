/* The one way to undo: a log of changes, which is reverted from newest to oldest.
 *
 * A transaction keeps its changes if it succeeds. A sandbox never does, so it also takes back what
 * a transaction would keep, such as memory that is allocated on first use. */
#ifndef NEAP_RUNTIME_UNDO_H
#define NEAP_RUNTIME_UNDO_H

#include "runtime/observer.h"

struct undo {
    void (*revert)(neap_ctx *ctx, const struct undo *undo); /* must work while an error sticks */
    void (*release)(const struct undo *undo);               /* in any case; may be NULL */
    void *subject, *old;
    int64_t number;
};

struct undo_log {
    struct undo *entries;
    size_t count;
    int depth; /* of the open transactions */
};

/* Transactions nest, and beginning one returns its mark. What an inner one keeps, an outer one may
 * still revert. */
size_t undo_begin(neap_ctx *ctx);
void undo_end(neap_ctx *ctx, size_t mark, bool keep_changes);

/* Only within a transaction. False if the host has no memory. */
bool undo_add(neap_ctx *ctx, struct undo undo);

/* Sets a number that the open transaction and the sandbox would both put back. */
void undoably_set(neap_ctx *ctx, struct tracked *number, int64_t value);

struct transaction {
    void (*prepare)(void *user); /* before it begins; may be NULL */
    void (*run)(void *user);
    bool (*is_kept)(void *user); /* after a run without an error; NULL if it is */
    void *user;
};

/* Returns whether the context is still healthy. */
bool transaction_prepare(const neap_ctx *ctx, const struct transaction *transaction);
void transaction_run(neap_ctx *ctx, const struct transaction *transaction);
bool transaction_is_kept(const neap_ctx *ctx, const struct transaction *transaction);

struct sandbox {
    struct undo_log log;
    uint64_t since; /* on the context's clock */
};

void sandbox_open(neap_ctx *ctx, struct sandbox *sandbox);

/* Reverts its changes. */
void sandbox_close(neap_ctx *ctx);

/* Does nothing outside a sandbox. */
void sandbox_add(neap_ctx *ctx, struct undo undo);

#endif
