/* Lets a tensor be read from its file whenever it is needed, long after the reader has closed. */
#ifndef NEAP_IO_SAFETENSORS_STREAMING_H
#define NEAP_IO_SAFETENSORS_STREAMING_H

#include "io/safetensors/reader.h"

/* The file itself, and not its name, so it may be renamed, replaced or deleted meanwhile. NULL if
 * the context gives no homes, and on failure. */
struct base_file *base_file_open(neap_ctx *ctx, int descriptor, const char *path);
void base_file_release(struct base_file *base);

/* A source for all of `target`, or NULL if that has no home, and on failure. */
struct source *entry_source(const struct entry *entry, const struct tensor *target);

#endif
