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

char *utf8_put(char *to, uint32_t code_point) {
    return to + utf8proc_encode_char((utf8proc_int32_t)code_point, (utf8proc_uint8_t *)to);
}

int64_t neap_text_length(const char *text) {
    int64_t length = 0;
    for (uint32_t code_point = 0; text && utf8_next(&text, &code_point);)
        length++;
    return text && !*text ? length : -1;
}
