/* Stands in for json_jansson.c on a host without Jansson, and says so to whoever wants a file. */
#include "io/safetensors/json.h"

#include "runtime/error.h"

bool check_json_support(neap_ctx *ctx, const char *path) {
    return fail_at(ctx, path, NEAP_ERROR_FILE,
                   "this build has no safetensors files: install Jansson (libjansson-dev) and "
                   "build neap again");
}

/* NOLINTNEXTLINE(readability-non-const-parameter): Jansson's changes the text */
bool decode_header(struct header *header, char *text, size_t length) {
    return check_json_support(header->ctx, header->path);
}

bool encode_header(const struct header *header, text_taker *take, void *user) {
    return check_json_support(header->ctx, header->path);
}
