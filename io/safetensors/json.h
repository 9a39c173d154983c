/* Between a header and its JSON text. */
#ifndef NEAP_IO_SAFETENSORS_JSON_H
#define NEAP_IO_SAFETENSORS_JSON_H

#include "io/safetensors/header.h"

/* Adds what the text describes to the header, and may change the text. Checks each entry's form,
 * but not that it agrees with itself or with the others. */
bool decode_header(struct header *header, char *text, size_t length);

/* Hands the header's text to `take` in pieces, so that it is never held whole. Stops when that
 * returns false. Refuses bad UTF-8, and more values than a reader takes. */
typedef bool text_taker(const void *text, size_t length, void *user);
bool encode_header(const struct header *header, text_taker *take, void *user);

#endif
