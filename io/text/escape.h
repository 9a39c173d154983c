/* Writes bytes of unknown origin as a JSON string. What is not UTF-8 becomes U+FFFD. */
#ifndef NEAP_IO_TEXT_ESCAPE_H
#define NEAP_IO_TEXT_ESCAPE_H

#include <stddef.h>

/* Hands the string, with its quotes, to `put` in pieces. */
typedef void text_sink(const char *bytes, size_t count, void *user);
void write_json_string(const char *bytes, size_t count, text_sink *put, void *user);

#endif
