/* Reads a file from start to end, and unpacks it on the way if it is gzipped. */
#ifndef NEAP_IO_SOURCE_H
#define NEAP_IO_SOURCE_H

#include "neap/tensor.h"

struct source;

/* The path must outlive the source. NULL on failure. */
struct source *source_open(neap_ctx *ctx, const char *path);

/* The same for an open file or pipe, which it takes over. NULL for a descriptor of -1. */
struct source *source_of(neap_ctx *ctx, const char *path, int descriptor);

void source_close(struct source *source);

bool source_is_gzip(const struct source *source);

/* Returns the bytes that were read, which are fewer than were asked for only at the end, or -1 on
 * failure. Gzip's checksum is verified by the read that finds the end. */
int64_t source_read(struct source *source, void *to, int64_t bytes);

#endif
