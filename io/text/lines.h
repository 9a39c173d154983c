/* Reads a text file line by line, as decoder.h gives it. */
#ifndef NEAP_IO_TEXT_LINES_H
#define NEAP_IO_TEXT_LINES_H

#include "neap/tensor.h"

enum { MAX_LINE_BYTES = 1 << 20 };

struct lines;

/* The path must outlive the reader. NULL on failure. */
struct lines *lines_open(neap_ctx *ctx, const char *path);
void lines_close(struct lines *lines);

/* The next line without its ending, which the caller may change until the next call. It is valid
 * UTF-8, with no control character but white space. NULL at the end and on failure. */
char *lines_next(struct lines *lines);

/* Of the last line, from 1. */
int64_t lines_number(const struct lines *lines);

#endif
