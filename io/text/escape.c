/* Keeps users' text from commanding a terminal or breaking out of JSON. Jansson will not do for the
 * second: it refuses bytes that are not UTF-8, which a model may well sample. */
#include "io/text/escape.h"

#include "io/text/utf8.h"
#include "neap/text.h"

enum { LINE_SEPARATOR = 0x2028, PARAGRAPH_SEPARATOR = 0x2029, LONGEST_ESCAPE = 8 };

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code <= 0x9F);
}

/* Moves past a character, or past one byte that starts none. */
static uint32_t take_character(const char **bytes, const char *end) {
    uint32_t code = 0;
    int length = utf8_decode(*bytes, (size_t)(end - *bytes), &code);
    *bytes += length ? length : 1;
    return code;
}

void neap_print_text(FILE *stream, const char *bytes, size_t count) {
    for (const char *at = bytes; stream && at && at < bytes + count;) {
        uint32_t code = take_character(&at, bytes + count);
        if (code == '\r') /* half of a Windows line ending, and not worth a mark */
            continue;
        if (is_control(code) && code != '\n' && code != '\t')
            code = REPLACEMENT_CHARACTER;
        char piece[UTF8_MAX_BYTES];
        (void)fwrite(piece, 1, (size_t)(utf8_put(piece, code) - piece), stream);
    }
}

static size_t escape(char *piece, uint32_t code) {
    if (code == '"' || code == '\\' || code == '\n')
        return (size_t)snprintf(piece, LONGEST_ESCAPE, "\\%c", code == '\n' ? 'n' : (int)code);
    /* Some readers of JSON lines would split at the two separators. */
    if (is_control(code) || code == LINE_SEPARATOR || code == PARAGRAPH_SEPARATOR)
        return (size_t)snprintf(piece, LONGEST_ESCAPE, "\\u%04x", (unsigned)code);
    return (size_t)(utf8_put(piece, code) - piece);
}

void write_json_string(const char *bytes, size_t count, text_sink *put, void *user) {
    put("\"", 1, user);
    for (const char *at = bytes; at && at < bytes + count;) {
        char piece[LONGEST_ESCAPE];
        put(piece, escape(piece, take_character(&at, bytes + count)), user);
    }
    put("\"", 1, user);
}

static void put_in_stream(const char *bytes, size_t count, void *stream) {
    (void)fwrite(bytes, 1, count, stream);
}

void neap_print_json_string(FILE *stream, const char *bytes, size_t count) {
    if (stream)
        write_json_string(bytes, count, put_in_stream, stream);
}
