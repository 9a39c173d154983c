/* The public face of an open file: its list of tensors, its metadata, and one tensor at a time. */
#include "neap/files.h"

#include "io/safetensors/reader.h"
#include "tensor/context.h"

#include <stdlib.h>
#include <string.h>

/* This shell lasts as long as the context, so that a call on a closed file is not a crash. */
struct neap_file {
    struct resource resource;
    struct reader reader;
    char path[];
};

static void destroy_file(struct resource *resource) {
    neap_file *file = CONTAINER_OF(resource, neap_file, resource);
    reader_close(&file->reader);
    free(file);
}

neap_file *neap_file_open(neap_ctx *ctx, const char *path) {
    if (!can_use_path(ctx, path))
        return NULL;
    size_t path_bytes = strlen(path) + 1;
    neap_file *file = host_allocate(ctx, 1, sizeof *file + path_bytes);
    if (!file)
        return NULL;
    memcpy(file->path, path, path_bytes);
    if (!reader_open(&file->reader, ctx, file->path)) {
        destroy_file(&file->resource);
        return NULL;
    }
    context_own(ctx, &file->resource, destroy_file);
    return file;
}

void neap_file_close(neap_file *file) {
    if (file)
        reader_close(&file->reader);
}

static bool describe(const neap_file *file, const struct entry *entry, neap_file_entry *result) {
    if (!result)
        return true;
    if (result->size <= sizeof result->size || result->size > sizeof *result)
        return fail(file->reader.header.ctx, NEAP_ERROR_ARGUMENT,
                    "set the .size of a neap_file_entry to sizeof(neap_file_entry), not %zu",
                    result->size);
    neap_file_entry whole = {result->size, entry->name, entry->type->name, entry->shape,
                             entry->end - entry->begin};
    memcpy(result, &whole, whole.size);
    return true;
}

bool neap_file_list(const neap_file *file, int64_t index, neap_file_entry *entry) {
    return file && index >= 0 && index < file->reader.header.entry_count &&
           describe(file, &file->reader.header.entries[index], entry);
}

bool neap_file_find(const neap_file *file, const char *name, neap_file_entry *entry) {
    const struct entry *found = file ? reader_find(&file->reader, name) : NULL;
    return found && describe(file, found, entry);
}

bool neap_file_list_metadata(const neap_file *file, int64_t index, neap_metadata *item) {
    if (!file || index < 0 || index >= file->reader.header.note_count)
        return false;
    const struct note *note = &file->reader.header.notes[index];
    if (item)
        *item = (neap_metadata){note->key, note->value};
    return true;
}

const char *neap_file_metadata(const neap_file *file, const char *key) {
    return file && key ? header_note(&file->reader.header, "", key) : NULL;
}

static const struct entry *find_readable(const struct reader *reader, const char *name) {
    const struct header *header = &reader->header;
    const struct entry *entry = reader_find(reader, name);
    if (reader->descriptor < 0)
        fail_at(header->ctx, header->path, NEAP_ERROR_ARGUMENT, "was read after it was closed");
    else if (!entry)
        FAIL_FILE(header, "has no tensor %s", name ? name : "without a name");
    return entry && reader_check_type(reader, entry) ? entry : NULL;
}

neap_tensor neap_file_read(neap_file *file, const char *name) {
    neap_ctx *ctx = file ? file->reader.header.ctx : NULL;
    const struct entry *entry = file && is_healthy(ctx) ? find_readable(&file->reader, name) : NULL;
    if (!entry)
        return failed_handle(ctx);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor result = neap_zeros(ctx, entry->type->dtype, entry->shape);
    reader_copy(&file->reader, entry, resolve(result, "file_read"), NULL);
    return neap_scope_return(scope, is_healthy(ctx) ? result : failed_handle(ctx));
}

bool neap_file_equal(neap_file *file, const char *name, const char *other_name) {
    if (!file || !is_healthy(file->reader.header.ctx))
        return false;
    const struct entry *a = find_readable(&file->reader, name);
    const struct entry *b = find_readable(&file->reader, other_name);
    if (lacks_values(file->reader.header.ctx))
        return FAIL_ARGUMENT(&file->reader.header, "has no values to compare in %s",
                             file->reader.header.ctx->device->stand_in);
    return a && b && reader_compare(&file->reader, a, b);
}
