/* The guard bytes that a context may put around its buffers. Without them these do nothing. */
#ifndef NEAP_RUNTIME_MEMORY_GUARD_H
#define NEAP_RUNTIME_MEMORY_GUARD_H

#include "runtime/memory/buffer.h"

bool guards_open(neap_ctx *ctx);
void guards_close(neap_ctx *ctx);

/* On each side of a buffer. */
size_t guard_bytes(const neap_ctx *ctx);

/* Writes its guards, and fills it with NaN. */
void guard_new_buffer(neap_ctx *ctx, const struct buffer *buffer);

/* Fails if its guards have changed: on a GPU, at the next synchronisation. */
void guard_freed_buffer(neap_ctx *ctx, const struct buffer *buffer);

/* The same at once, for a buffer that the running op has just written. The error names the op. */
void guard_written_buffer(neap_ctx *ctx, const struct buffer *buffer);

/* The same at once, for every live buffer. */
void guard_all_buffers(neap_ctx *ctx);

/* Call when the device has caught up. Looks at the guards that it has sent since the last time. */
void guards_inspect(neap_ctx *ctx);

#endif
