/* Reads and writes UTF-8 with utf8proc, which refuses overlong forms and surrogates. */
#include "io/text/utf8.h"

#include "neap/text.h"

#include <string.h>
#include <utf8proc.h>

int utf8_decode(const char *bytes, size_t count, uint32_t *code_point) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)bytes, (utf8proc_ssize_t)count, &code);
    *code_point = length > 0 ? (uint32_t)code : REPLACEMENT_CHARACTER;
    return length > 0 ? (int)length : 0;
}

bool utf8_next(const char **text, uint32_t *code_point) {
    int length = utf8_decode(*text, strnlen(*text, UTF8_MAX_BYTES), code_point);
    *text += length;
    return length > 0;
}

size_t utf8_valid_length(const char *bytes, size_t count) {
    size_t at = 0;
    uint32_t code = 0;
    for (int length = 1; at < count && length > 0; at += (size_t)length)
        length = bytes[at] & 0x80 ? utf8_decode(bytes + at, count - at, &code) : 1;
    return at;
}

bool is_white_space(uint32_t code_point) {
    enum { NEXT_LINE = 0x85 };
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return (code_point >= '\t' && code_point <= '\r') || code_point == NEXT_LINE ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

char *utf8_put(char *to, uint32_t code_point) {
    return to + utf8proc_encode_char((utf8proc_int32_t)code_point, (utf8proc_uint8_t *)to);
}

int64_t neap_text_length(const char *text) {
    int64_t length = 0;
    for (uint32_t code_point = 0; text && utf8_next(&text, &code_point);)
        length++;
    return text && !*text ? length : -1;
}
