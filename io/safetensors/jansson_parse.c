/* Jansson keeps each token in a buffer that doubles and never shrinks. If that buffer cannot grow,
 * it drops the character and carries on, and then misreads the token or runs off its end. So it is
 * given ["PADDING",TEXT] in place of the text: the padding grows the buffer past every token to
 * come, and is cut off before its closing quote if memory ran out. */
#include "io/safetensors/jansson_parse.h"

#include "runtime/error.h"

#include <errno.h>
#include <string.h>

enum { LEAST_PADDING = 16 };

/* Both are upper bounds. */
struct survey {
    size_t values, longest_token;
};

static struct survey survey_of(const char *text, size_t length) {
    struct survey survey = {0};
    bool is_quoted = false, is_escaped = false;
    for (size_t i = 0, token = 1; i < length; i++, token++) {
        survey.longest_token = token > survey.longest_token ? token : survey.longest_token;
        is_quoted ^= text[i] == '"' && !is_escaped;
        is_escaped = is_quoted && text[i] == '\\' && !is_escaped;
        if (!is_quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{')) {
            survey.values++;
            token = 0;
        }
    }
    return survey;
}

size_t count_json_values(const char *text, size_t length) {
    return survey_of(text, length).values;
}

bool check_json_values(const struct header *header, size_t values) {
    return values <= MAX_HEADER_VALUES ||
           FAIL_FILE(header, "the header has %zu values, and the limit is %d", values,
                     MAX_HEADER_VALUES);
}

bool fail_json_memory(const struct header *header) {
    return fail_at(header->ctx, header->path, NEAP_ERROR_MEMORY,
                   "the host has no memory for the header");
}

enum part { OPENING, PADDING, JOINT, TEXT, CLOSING, PART_COUNT };

struct feed {
    struct {
        const char *at; /* NULL for spaces */
        size_t left;
    } parts[PART_COUNT];
    enum part current;
    bool lacks_memory;
};

static size_t feed_parser(void *to, size_t room, void *user) {
    struct feed *feed = user;
    while (feed->current < PART_COUNT && feed->parts[feed->current].left == 0)
        feed->current++;
    feed->lacks_memory |= feed->current <= JOINT && errno == ENOMEM;
    if (feed->current == PART_COUNT || feed->lacks_memory)
        return 0;
    const char **at = &feed->parts[feed->current].at;
    size_t *left = &feed->parts[feed->current].left, count = room < *left ? room : *left;
    if (*at) {
        memcpy(to, *at, count);
        *at += count;
    } else {
        memset(to, ' ', count);
    }
    *left -= count;
    return count;
}

json_t *parse_json(const struct header *header, const char *text, size_t length) {
    struct survey survey = survey_of(text, length);
    if (!check_json_values(header, survey.values))
        return NULL;
    /* A power of two, so that the buffer has just doubled when the closing quote comes. */
    size_t padding = LEAST_PADDING;
    while (padding < survey.longest_token)
        padding *= 2;
    struct feed feed = {
        .parts = {{"[\"", 2}, {NULL, padding}, {"\",", 2}, {text, length}, {"]", 1}}};
    json_error_t error;
    errno = 0;
    json_t *both = json_load_callback(feed_parser, &feed, JSON_REJECT_DUPLICATES, &error);
    /* Jansson blames the text for some of its failed allocations, and says nothing of others. */
    bool lacks_memory = !both && (feed.lacks_memory || errno == ENOMEM || !error.text[0]);
    json_t *value = json_array_size(both) == 2 ? json_incref(json_array_get(both, 1)) : NULL;
    int64_t position = error.position - (int64_t)padding - 4;
    if (lacks_memory)
        fail_json_memory(header);
    else if (!both && position <= (int64_t)length)
        FAIL_FILE(header, "the header is damaged at byte %d: %s", LENGTH_BYTES + (int)position,
                  error.text);
    else if (!value)
        FAIL_FILE(header, "the header is damaged: it is not one whole JSON value");
    json_decref(both);
    return value;
}
