/* Jansson's parser, made safe for a text that is hostile and a host that is short of memory. */
#ifndef NEAP_IO_SAFETENSORS_JANSSON_PARSE_H
#define NEAP_IO_SAFETENSORS_JANSSON_PARSE_H

#include "io/safetensors/header.h"

#include <jansson.h>

/* A new reference to the value of a header's text, or NULL with the error set. */
json_t *parse_json(const struct header *header, const char *text, size_t length);

/* As parse_json counts them, in a text that ends outside a string, and fails past its limit. */
size_t count_json_values(const char *text, size_t length);
bool check_json_values(const struct header *header, size_t values);

/* Returns false. */
bool fail_json_memory(const struct header *header);

#endif
