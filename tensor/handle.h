/* The table behind tensor handles, and the scopes that own its entries. */
#ifndef NEAP_TENSOR_HANDLE_H
#define NEAP_TENSOR_HANDLE_H

#include "tensor/tensor.h"

struct scope {
    uint64_t id;
    struct tensor *newest;
    bool recording;
    bool internal; /* the library's own, which the user may not close */
};

struct handles {
    struct tensor **pages; /* entries never move, so pointers to them stay good */
    uint32_t used;
    struct tensor *unused;
    struct scope *scopes; /* the first holds what was kept, and never closes */
    int depth, deepest;
    uint64_t scope_count;
    const char *stale_hint; /* added to the error for a stale handle; or NULL */
};

bool handles_open(neap_ctx *ctx);
void handles_close(neap_ctx *ctx);

/* A blank entry in the current scope. */
struct tensor *handle_take(neap_ctx *ctx);

/* The tensor, or NULL with an error that names `op`. Works while another error sticks. */
struct tensor *resolve(neap_tensor handle, const char *op);

/* For a slot below handles.used: its tensor, or NULL if it is vacant. */
struct tensor *tensor_in_slot(const neap_ctx *ctx, uint32_t slot);

neap_tensor handle_of(const struct tensor *tensor);

/* What a failed call returns. It carries the context, so that later calls can find the error. */
static inline neap_tensor failed_handle(neap_ctx *ctx) {
    return (neap_tensor){.ctx = ctx};
}

/* Takes a tensor out of its scope, for the library to release itself. Returns it. Accepts NULL. */
struct tensor *tensor_adopt(struct tensor *tensor);

/* Ends a tensor, whoever owns it. Accepts NULL. */
void tensor_release(struct tensor *tensor);

/* Opens a scope and returns its depth, or 0 with the error set. */
int scope_open(neap_ctx *ctx, bool recording);

/* Closes the scopes from that depth up; 0 does nothing. Results that they own move out first. */
void scope_close(neap_ctx *ctx, int depth);
void scope_return(neap_ctx *ctx, int depth, struct tensor *const *results, int count);

/* Ends the tensors that were made in a sandbox and kept. Returns whether there were any. */
bool release_sandboxed(neap_ctx *ctx);

/* A scope that the user closes. */
neap_scope scope_open_public(neap_ctx *ctx, bool recording);

bool is_recording(const neap_ctx *ctx);

#endif
