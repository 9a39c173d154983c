/* Chat templates: the part of Jinja that they use, with transformers' settings and functions. */
#ifndef NEAP_DATA_TEMPLATE_TEMPLATE_H
#define NEAP_DATA_TEMPLATE_TEMPLATE_H

#include "io/json.h"

enum {
    MOST_TEMPLATE_BYTES = 1 << 20,
    MOST_TEMPLATE_MEMORY = 64 << 20, /* for its tree, and again for one rendering */
    MOST_TEMPLATE_STEPS = 1 << 24,   /* of one rendering; 16 bytes of text count as one */
    MOST_TEMPLATE_DEPTH = 256
};

/* Stands after the first character of a special token's spelling that is only text. It is no part
 * of UTF-8, and a template counts it as part of that character. */
#define GUARD '\xFF'

struct template;

/* An `occasion`, such as "chats.jsonl: line 3", starts a message. Without one the call is a trial,
 * and only a lack of memory becomes the context's error. */

/* The name is for messages, and must outlive it. NULL on failure. */
struct template *template_parse(neap_ctx *ctx, const char *name, struct string source,
                                const char *occasion);
void template_free(struct template *template);

/* Renders it with an object's members for variables. The text is valid until the next call, and has
 * no address on failure. */
struct string template_render(struct template *template, neap_ctx *ctx, const json_t *variables,
                              const char *occasion);

#endif
