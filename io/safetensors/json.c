/* Reads and writes a header's JSON with Jansson, which keeps keys in order and checks UTF-8. */
#include "io/safetensors/json.h"

#include "neap/text.h"
#include "runtime/error.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* An upper bound, for a text that ends outside a string. Each value costs Jansson memory. */
static size_t count_json_values(const char *text, size_t length) {
    size_t values = 0;
    bool is_quoted = false, is_escaped = false;
    for (size_t i = 0; i < length; i++) {
        is_quoted ^= text[i] == '"' && !is_escaped;
        is_escaped = is_quoted && text[i] == '\\' && !is_escaped;
        values += !is_quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
    }
    return values;
}

static bool check_json_values(const struct header *header, size_t values) {
    return values <= MAX_HEADER_VALUES ||
           FAIL_FILE(header, "the header has %zu values, and the limit is %d", values,
                     MAX_HEADER_VALUES);
}

static bool fail_json_memory(const struct header *header) {
    return fail_at(header->ctx, header->path, NEAP_ERROR_MEMORY,
                   "the host has no memory for the header");
}

/* A new reference, or NULL with the error set. */
static json_t *parse_json(const struct header *header, const char *text, size_t length) {
    if (!check_json_values(header, count_json_values(text, length)))
        return NULL;
    json_error_t error;
    errno = 0;
    json_t *value = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
    /* Jansson blames the text for some of its failed allocations. */
    if (!value && errno == ENOMEM)
        fail_json_memory(header);
    else if (!value)
        FAIL_FILE(header, "the header is damaged at byte %d: %s", LENGTH_BYTES + error.position,
                  error.text);
    return value;
}

/* Reads an array of whole numbers that are not negative. */
static bool decode_sizes(const json_t *array, int64_t *sizes) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *size = json_array_get(array, i);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return false;
        sizes[i] = json_integer_value(size);
    }
    return json_is_array(array);
}

static bool decode_entry(struct header *header, const char *name, const json_t *object) {
    const char *type = json_string_value(json_object_get(object, "dtype"));
    const json_t *shape = json_object_get(object, "shape");
    const json_t *offsets = json_object_get(object, "data_offsets");
    if (!type)
        return FAIL_FILE(header, "%s has no dtype", name);
    struct entry entry = {.type = stored_type_named(type)};
    if (!entry.type)
        return FAIL_FILE(header, "%s has the unknown dtype %s", name, type);
    if (json_array_size(shape) > NEAP_MAX_RANK)
        return FAIL_FILE(header, "%s has %zu axes, and the limit is %d", name,
                         json_array_size(shape), NEAP_MAX_RANK);
    entry.shape.rank = (int)json_array_size(shape);
    if (!decode_sizes(shape, entry.shape.dims))
        return FAIL_FILE(header, "the shape of %s is not a list of sizes", name);
    int64_t range[2] = {0, 0};
    if (json_array_size(offsets) != 2 || !decode_sizes(offsets, range) || range[0] > range[1])
        return FAIL_FILE(header, "the data_offsets of %s are not a start and an end", name);
    entry.begin = range[0];
    entry.end = range[1];
    return header_add_entry(header, name, entry);
}

static bool decode_notes(struct header *header, json_t *object) {
    if (!json_is_object(object) && !json_is_null(object))
        return FAIL_FILE(header, METADATA_NAME " is not an object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        if (!json_is_string(value))
            return FAIL_FILE(header, "the metadata under %s is not a string", key);
        if (!header_add_note(header, "", key, json_string_value(value)))
            return false;
    }
    return true;
}

static bool decode_root(struct header *header, json_t *root) {
    if (!json_is_object(root))
        return FAIL_FILE(header, "the header is not a JSON object");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(root, name, value) {
        bool is_metadata = strcmp(name, METADATA_NAME) == 0;
        if (!(is_metadata ? decode_notes(header, value) : decode_entry(header, name, value)))
            return false;
    }
    return true;
}

/* A C string cannot hold U+0000, so it is read as U+FFFD, whose escape is as long. */
static void replace_nulls(char *text, size_t length) {
    static const char null[] = "\\u0000", replacement[] = "\\uFFFD";
    for (size_t i = 0; i + strlen(null) <= length; i += text[i] == '\\' ? 2 : 1)
        if (text[i] == '\\' && memcmp(text + i, null, strlen(null)) == 0)
            memcpy(text + i, replacement, sizeof replacement - 1);
}

bool decode_header(struct header *header, char *text, size_t length) {
    replace_nulls(text, length);
    json_t *root = parse_json(header, text, length);
    bool decoded = root && decode_root(header, root);
    json_decref(root);
    return decoded;
}

/* Not left to Jansson, which fails alike for bad text and for want of memory. */
static bool check_text(const struct header *header, const char *what, const char *text) {
    return neap_text_length(text) >= 0 || fail_at(header->ctx, header->path, NEAP_ERROR_ARGUMENT,
                                                  "the %s %s is not UTF-8", what, text);
}

static json_t *encode_entry(const struct entry *entry) {
    json_t *shape = json_array();
    for (int axis = 0; axis < entry->shape.rank; axis++) {
        if (json_array_append_new(shape, json_integer(entry->shape.dims[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", entry->type->name, "shape", shape,
                     "data_offsets", (json_int_t)entry->begin, (json_int_t)entry->end);
}

struct encoding {
    const struct header *header;
    text_taker *take;
    void *user;
    char *buffer;
    size_t room, values;
};

static bool put(struct encoding *encoding, const char *text, size_t length) {
    encoding->values += count_json_values(text, length);
    return encoding->take(text, length, encoding->user);
}

/* Takes over `value`, which is NULL if there was no memory for it. Not json_dumps, which leaves a
 * hole in a key if its buffer cannot grow. */
static bool put_json(struct encoding *encoding, json_t *value) {
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    size_t length = json_dumpb(value, encoding->buffer, encoding->room, flags);
    if (length > encoding->room) {
        free(encoding->buffer);
        encoding->buffer = malloc(2 * length);
        encoding->room = encoding->buffer ? 2 * length : 0;
        length = json_dumpb(value, encoding->buffer, encoding->room, flags);
    }
    json_decref(value);
    return length > 0 && length <= encoding->room ? put(encoding, encoding->buffer, length)
                                                  : fail_json_memory(encoding->header);
}

static bool put_key(struct encoding *encoding, bool is_first, const char *what, const char *key) {
    return check_text(encoding->header, what, key) && (is_first || put(encoding, ",", 1)) &&
           put_json(encoding, json_string(key)) && put(encoding, ":", 1);
}

static bool put_root(struct encoding *encoding) {
    static const char opening[] = "{\"" METADATA_NAME "\":{";
    const struct header *header = encoding->header;
    bool is_good = put(encoding, opening, strlen(opening));
    for (int64_t i = 0; is_good && i < header->note_count; i++)
        is_good = put_key(encoding, i == 0, "metadata key", header->notes[i].key) &&
                  check_text(header, "metadata", header->notes[i].value) &&
                  put_json(encoding, json_string(header->notes[i].value));
    is_good = is_good && put(encoding, "}", 1);
    for (int64_t i = 0; is_good && i < header->entry_count; i++)
        is_good = put_key(encoding, false, "name", header->entries[i].name) &&
                  put_json(encoding, encode_entry(&header->entries[i]));
    return is_good && put(encoding, "}", 1);
}

bool encode_header(const struct header *header, text_taker *take, void *user) {
    struct encoding encoding = {.header = header, .take = take, .user = user};
    bool is_whole = put_root(&encoding);
    free(encoding.buffer);
    return is_whole && check_json_values(header, encoding.values);
}
