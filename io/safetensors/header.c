/* Builds, searches and frees headers, and checks what a call on a safetensors file is given. */
#include "io/safetensors/header.h"

#include "runtime/context.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

void header_free(struct header *header) {
    for (int64_t i = 0; i < header->entry_count; i++)
        free(header->entries[i].name);
    for (int64_t i = 0; i < header->note_count; i++) {
        free(header->notes[i].key);
        free(header->notes[i].value);
    }
    free(header->entries);
    free(header->notes);
    *header = (struct header){.ctx = header->ctx, .path = header->path};
}

bool header_add_entry(struct header *header, const char *name, struct entry entry) {
    struct entry *entries =
        host_grow(header->ctx, header->entries, (size_t)header->entry_count, sizeof *entries);
    if (!entries)
        return false;
    header->entries = entries;
    entry.name = host_duplicate(header->ctx, name);
    entries[header->entry_count++] = entry;
    return entry.name != NULL;
}

bool header_add_note(struct header *header, const char *prefix, const char *key,
                     const char *value) {
    struct note *notes =
        host_grow(header->ctx, header->notes, (size_t)header->note_count, sizeof *notes);
    if (!notes)
        return false;
    header->notes = notes;
    size_t key_bytes = strlen(prefix) + strlen(key) + 1;
    struct note note = {host_allocate(header->ctx, key_bytes, 1),
                        host_duplicate(header->ctx, value)};
    if (note.key)
        (void)snprintf(note.key, key_bytes, "%s%s", prefix, key);
    notes[header->note_count++] = note;
    return note.key && note.value;
}

const char *header_note(const struct header *header, const char *prefix, const char *key) {
    size_t length = strlen(prefix);
    for (int64_t i = 0; i < header->note_count; i++) {
        const struct note *note = &header->notes[i];
        if (strncmp(note->key, prefix, length) == 0 && strcmp(note->key + length, key) == 0)
            return note->value;
    }
    return NULL;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool check_distinct(const struct header *header, const char *what, const char **texts,
                           int64_t count) {
    qsort(texts, (size_t)count, sizeof *texts, compare_texts);
    for (int64_t i = 1; i < count; i++)
        if (strcmp(texts[i - 1], texts[i]) == 0)
            return FAIL_ARGUMENT(header, "the %s %s is already taken", what, texts[i]);
    return true;
}

bool header_check_repeats(const struct header *header) {
    const char **keys = host_allocate(
        header->ctx, (size_t)(header->note_count + header->entry_count + 1), sizeof *keys);
    if (!keys)
        return false;
    const char **names = keys + header->note_count;
    for (int64_t i = 0; i < header->note_count; i++)
        keys[i] = header->notes[i].key;
    for (int64_t i = 0; i < header->entry_count; i++)
        names[i] = header->entries[i].name;
    names[header->entry_count] = METADATA_NAME;
    bool is_good = check_distinct(header, "metadata key", keys, header->note_count) &&
                   check_distinct(header, "name", names, header->entry_count + 1);
    free(keys);
    return is_good;
}

int64_t entry_bytes(const struct entry *entry) {
    int64_t bytes = entry->type->bits ? entry->type->bits : entry->type->bytes;
    bool is_empty = false;
    for (int axis = 0; axis < entry->shape.rank; axis++) {
        if (entry->shape.dims[axis] == 0)
            is_empty = true;
        else if (__builtin_mul_overflow(bytes, entry->shape.dims[axis], &bytes))
            return -1;
    }
    if (entry->type->bits) /* which is what was counted */
        bytes = bytes / CHAR_BIT + (bytes % CHAR_BIT > 0);
    return is_empty ? 0 : bytes;
}

bool is_own_name(const char *name) {
    return strncmp(name, OWN_KEY_PREFIX, strlen(OWN_KEY_PREFIX)) == 0;
}

bool check_metadata(const struct header *header, const char *option, const neap_metadata *items,
                    int64_t count) {
    if (count < 0 || (count > 0) != (items != NULL))
        return FAIL_ARGUMENT(header, ".%s is %s, but .%s_count is %" PRId64, option,
                             items ? "given" : "NULL", option, count);
    for (int64_t i = 0; i < count; i++) {
        if (!items[i].key || !items[i].value)
            return FAIL_ARGUMENT(header, "metadata cannot have NULL for its %s",
                                 items[i].key ? "value" : "key");
        if (is_own_name(items[i].key))
            return FAIL_ARGUMENT(header, "the metadata key %s is the library's own", items[i].key);
    }
    return true;
}

struct note_text integer_note(int64_t value) {
    struct note_text note;
    (void)snprintf(note.text, sizeof note.text, "%" PRId64, value);
    return note;
}

/* glibc and musl allocate nothing for it. */
static locale_t c_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

struct note_text number_note(double value) {
    struct note_text note;
    locale_t own = uselocale(c_locale());
    (void)snprintf(note.text, sizeof note.text, "%.*g", DBL_DIG, value);
    if (strtod(note.text, NULL) != value)
        (void)snprintf(note.text, sizeof note.text, "%.*g", DBL_DECIMAL_DIG, value);
    freelocale(uselocale(own));
    return note;
}

bool parse_note_number(const char *text, double *value) {
    char *end = NULL;
    locale_t own = uselocale(c_locale());
    *value = strtod(text, &end);
    freelocale(uselocale(own));
    return end != text && *end == '\0';
}

bool parse_note_integer(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return errno == 0 && end != text && *end == '\0';
}

bool can_use_path(neap_ctx *ctx, const char *path) {
    if (!is_healthy(ctx))
        return false;
    if (!path || !*path)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a file's path cannot be %s",
                    path ? "empty" : "NULL");
    return true;
}
