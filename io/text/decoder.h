/* Reads a file's text as UTF-8. It unpacks gzip and converts from what a byte-order mark declares,
 * and the mark becomes UTF-8's. Other bytes pass as they are, unless they start a format that is
 * known not to be text, which is refused by name. */
#ifndef NEAP_IO_TEXT_DECODER_H
#define NEAP_IO_TEXT_DECODER_H

#include "io/source.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct decoder;

/* Takes over the source, which may be NULL. NULL on failure. */
struct decoder *decoder_open(neap_ctx *ctx, const char *path, struct source *source);
void decoder_close(struct decoder *decoder);

/* Whether it gives the file's own bytes. */
bool decoder_is_verbatim(const struct decoder *decoder);

/* Points at the next bytes, which are valid until the next call, and returns how many there are: 0
 * at the end, or -1 on failure. */
int64_t decoder_next(struct decoder *decoder, const char **bytes);

#endif
