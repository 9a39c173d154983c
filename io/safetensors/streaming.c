/* Entries of a file as sources. */
#include "io/safetensors/streaming.h"

#include "io/access.h"
#include "io/pieces.h"
#include "runtime/context.h"
#include "tensor/shape.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct base_file {
    int64_t references;
    struct reader reader; /* with no entries */
    neap_ctx errors;      /* the reader's, since another thread may not touch the real one */
    struct stat status;   /* when it was opened */
    char path[];
};

struct base_file *base_file_open(neap_ctx *ctx, int descriptor, const char *path) {
    size_t length = strlen(path) + 1;
    struct base_file *base =
        ctx->pager.gives_homes ? host_allocate(ctx, 1, sizeof *base + length) : NULL;
    if (!base)
        return NULL;
    base->references = 1;
    context_init(&base->errors);
    base->reader =
        (struct reader){.header = {.ctx = &base->errors, .path = memcpy(base->path, path, length)},
                        .descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)};
    if (base->reader.descriptor < 0 || fstat(descriptor, &base->status) != 0)
        fail_errno(ctx, path, "open");
    base->reader.piece = host_allocate(ctx, 2, PIECE_BYTES);
    return base;
}

void base_file_release(struct base_file *base) {
    if (!base || --base->references > 0)
        return;
    reader_close(&base->reader);
    free(base);
}

static bool is_unchanged(const struct base_file *base) {
    struct stat now;
    const struct stat *then = &base->status;
    return fstat(base->reader.descriptor, &now) == 0 && now.st_size == then->st_size &&
           now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

/* Of the entry it keeps only what reading needs, since a deep model has many. */
struct entry_source {
    struct source source;
    struct base_file *base;
    const struct stored_type *type;
    int64_t start, width, interleaved_rows;
    struct element_form form;
    float excess;
};

static int64_t elements_in(struct element_form form, size_t bytes) {
    int64_t block = traits_of(form.format).elements;
    return (int64_t)bytes / form_bytes(form, block) * block;
}

/* A write changes the file's time before its bytes, so looking afterwards misses none. */
static bool read_entry(const struct source *source, size_t offset, size_t bytes, void *to,
                       char why[MESSAGE_BYTES]) {
    const struct entry_source *own = CONTAINER_OF(source, struct entry_source, source);
    struct base_file *base = own->base;
    struct entry entry = {.type = own->type,
                          .shape = NEAP_SHAPE(1, own->width),
                          .descriptor = base->reader.descriptor,
                          .data_start = own->start,
                          .interleaved_rows = own->interleaved_rows,
                          .excess = own->excess};
    base->errors.status = NEAP_OK;
    bool is_read = reader_read(&base->reader, &entry, elements_in(own->form, offset),
                               elements_in(own->form, bytes), own->form, to);
    if (!is_unchanged(base)) {
        base->errors.status = NEAP_OK;
        is_read = FAIL_FILE(&base->reader.header,
                            "has changed since it was loaded, and weights are still read from it");
    }
    if (!is_read)
        memcpy(why, base->errors.message, MESSAGE_BYTES);
    return is_read;
}

static void release_entry(struct source *source) {
    base_file_release(CONTAINER_OF(source, struct entry_source, source)->base);
    free(source);
}

struct source *entry_source(const struct entry *entry, const struct tensor *target) {
    static const struct source_type type = {.read = read_entry, .release = release_entry};
    struct entry_source *own =
        target && target->buffer->home ? host_allocate(target->ctx, 1, sizeof *own) : NULL;
    if (!own)
        return NULL;
    struct element_form form = form_of(target);
    *own = (struct entry_source){
        .source = {.type = &type,
                   .granule = (size_t)form_bytes(form, PIECE_ELEMENTS),
                   .is_costly = is_quantized(form.format) && form.format != entry->type->format},
        .base = entry->base,
        .type = entry->type,
        .start = entry->data_start + entry->begin,
        .width = entry->shape.rank > 1 ? shape_last(entry->shape) : 1,
        .interleaved_rows = entry->interleaved_rows,
        .form = form,
        .excess = entry->excess};
    own->base->references++;
    return &own->source;
}
