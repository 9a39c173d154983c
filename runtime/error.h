/* Raises the context's sticky error, and allocates host memory in a way that does. */
#ifndef NEAP_RUNTIME_ERROR_H
#define NEAP_RUNTIME_ERROR_H

#include "neap/tensor.h"

enum { MESSAGE_BYTES = 1024 };

/* "path: text", after the running layer's path. Only the first error is kept, and a NULL context is
 * ignored. Returns false, so that a check can end with `return fail(...)`. */
bool fail(neap_ctx *ctx, neap_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same after the given path. */
bool fail_at(neap_ctx *ctx, const char *path, neap_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* "path: op text", after the name of the running op. */
bool fail_op(neap_ctx *ctx, neap_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For an error that was raised only to cut some work short, by whoever raised it. */
void error_withdraw(neap_ctx *ctx);

/* Zeroed host memory, to be given to free, or NULL with the error set. */
void *host_allocate(neap_ctx *ctx, size_t count, size_t size);
char *host_duplicate(neap_ctx *ctx, const char *text);

/* Gives the system the pages that many small blocks have left free, which the heap would keep. */
void host_trim(void);

/* Returns `array`, moved if need be, with room for one element more than `count`. On failure it
 * returns NULL and leaves the array as it was. The capacity is implied, so grow by one. */
void *host_grow(neap_ctx *ctx, void *array, size_t count, size_t size);

#endif
