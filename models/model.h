/* What the ready-made models share: their memory, their checks and their tasks. */
#ifndef NEAP_MODELS_MODEL_H
#define NEAP_MODELS_MODEL_H

#include "io/access.h"
#include "layers/tree/layer.h"
#include "neap.h"

/* Zeroed memory that lasts as long as the context, or NULL. */
void *model_allocate(neap_ctx *ctx, size_t bytes);

/* Text that lasts as long, or NULL. */
char *model_format(neap_ctx *ctx, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A model's latest output as text. */
struct model_text {
    struct resource resource;
    char *bytes;
};

/* Replaces it by a copy of `start`, which may be part of it, with zeroed room for `more` bytes.
 * NULL on failure. */
char *model_text_renew(neap_ctx *ctx, struct model_text *text, const char *start, size_t more);

/* Fails unless an option such as ".depth" is from `least` to `most`. */
bool model_check_size(neap_ctx *ctx, const char *model, const char *option, int64_t size,
                      int64_t least, int64_t most);

/* Ends a builder that has added layers to a module, which had `earlier` children. If an error
 * sticks it takes them out again, so that their names are free, and returns false. */
bool model_finish(neap_layer *module, int earlier);

/* A file from which a model's sizes are read. */
struct saved_model {
    neap_ctx *ctx;
    const char *path;
    const char *kind; /* for messages, such as "an lm" */
    neap_file *file;
};

/* Also copies the caller's options, of that type, over the defaults in `copy`. Close it whether or
 * not it opens. */
bool saved_open(struct saved_model *saved, const char *type, void *copy, const void *options);
neap_status saved_close(struct saved_model *saved);

/* The shape of one of its weights, which must be a matrix. */
bool saved_matrix_shape(const struct saved_model *saved, const char *name, neap_shape *shape);

/* Fills in the defaults. There are `count` examples or tokens. */
bool task_read_options(neap_ctx *ctx, const neap_task_options *given, int64_t count,
                       neap_task_options *options);

/* Gives a task its batchers over whole examples. An epoch keeps its short last batch. */
void task_deal_examples(neap_task *task, const neap_task_options *options, int64_t count,
                        int64_t validation_count);

#endif
