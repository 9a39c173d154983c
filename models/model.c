/* The parts that the ready-made models share. */
#include "models/model.h"

#include "layers/tree/tree.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

DEFINE_OPTIONS(task, NEAP_TASK_OPTIONS)

struct owned_memory {
    struct resource resource;
    max_align_t bytes[];
};

static void destroy_memory(struct resource *resource) {
    free(CONTAINER_OF(resource, struct owned_memory, resource));
}

void *model_allocate(neap_ctx *ctx, size_t bytes) {
    struct owned_memory *memory =
        is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *memory + bytes) : NULL;
    if (!memory)
        return NULL;
    context_own(ctx, &memory->resource, destroy_memory);
    return memory->bytes;
}

char *model_format(neap_ctx *ctx, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *text = model_allocate(ctx, bytes);
    va_start(values, format);
    (void)vsnprintf(text, text ? bytes : 0, format, values);
    va_end(values);
    return text;
}

static void destroy_text(struct resource *resource) {
    free(CONTAINER_OF(resource, struct model_text, resource)->bytes);
}

char *model_text_renew(neap_ctx *ctx, struct model_text *text, const char *start, size_t more) {
    char *room = host_allocate(ctx, strlen(start) + more + 1, 1);
    if (!room)
        return NULL;
    memcpy(room, start, strlen(start) + 1);
    if (!text->bytes)
        context_own(ctx, &text->resource, destroy_text);
    free(text->bytes);
    return text->bytes = room;
}

bool model_check_size(neap_ctx *ctx, const char *model, const char *option, int64_t size,
                      int64_t least, int64_t most) {
    return (size >= least && size <= most) ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "%s wants a %s from %" PRId64 " to %" PRId64 ", got %" PRId64, model, option, least,
                most, size);
}

bool model_finish(neap_layer *module, int earlier) {
    while (!is_healthy(module->ctx) && module->child_count > earlier)
        layer_discard(module->children[module->child_count - 1]);
    return is_healthy(module->ctx);
}

bool saved_open(struct saved_model *saved, const char *type, void *copy, const void *options) {
    if (!options)
        return fail(saved->ctx, NEAP_ERROR_ARGUMENT, "the %s to fill in are NULL", type);
    if (options_overlay(saved->ctx, type, copy, options))
        saved->file = neap_file_open(saved->ctx, saved->path);
    return saved->file != NULL;
}

neap_status saved_close(struct saved_model *saved) {
    neap_file_close(saved->file);
    return neap_error(saved->ctx);
}

bool saved_matrix_shape(const struct saved_model *saved, const char *name, neap_shape *shape) {
    neap_file_entry entry = {.size = sizeof entry};
    if (!neap_file_find(saved->file, name,
                        &entry)) /* a glimpse of the names shows a stray prefix */
        return FAIL_FILE(saved, "lacks %s, which %s needs; its first tensor is %s", name,
                         saved->kind,
                         neap_file_list(saved->file, 0, &entry) ? entry.name : "missing too");
    *shape = entry.shape;
    return entry.shape.rank == 2 ||
           FAIL_FILE(saved, "%s has %d axes, but %s's has 2", name, entry.shape.rank, saved->kind);
}

bool task_read_options(neap_ctx *ctx, const neap_task_options *given, int64_t count,
                       neap_task_options *options) {
    if (count < 1)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task's data cannot be empty");
    return read_task_options(ctx, given, options) &&
           model_check_size(ctx, "a task", ".held_out", options->held_out, 0, count);
}

void task_deal_examples(neap_task *task, const neap_task_options *options, int64_t count,
                        int64_t validation_count) {
    neap_ctx *ctx = task->model->ctx;
    int64_t batch = count > 0 && count < options->batch ? count : options->batch;
    if (count > 0)
        task->training =
            neap_examples(ctx, count, batch, .epochs = NEAP_ENDLESS, .shuffle = options->shuffle);
    if (validation_count > 0)
        task->validation = neap_examples(ctx, validation_count, batch, .shuffle = false);
}
