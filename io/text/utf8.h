/* Characters in UTF-8, whatever the locale. */
#ifndef NEAP_IO_TEXT_UTF8_H
#define NEAP_IO_TEXT_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { UTF8_MAX_BYTES = 4, CODE_POINT_COUNT = 0x110000, REPLACEMENT_CHARACTER = 0xFFFD };

/* Reads the first character and returns its length. Where there is none, that is 0 and the
 * character is U+FFFD. */
int utf8_decode(const char *bytes, size_t count, uint32_t *code_point);

/* Reads a character and moves past it. False, without moving, at the text's end and at bytes that
 * are not UTF-8, so the byte at *text tells which. */
bool utf8_next(const char **text, uint32_t *code_point);

/* Where the first bytes that are not UTF-8 stand, or the count. */
size_t utf8_valid_length(const char *bytes, size_t count);

static inline bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Unicode's property. */
bool is_white_space(uint32_t code_point);

/* Writes a character, and returns its end. */
char *utf8_put(char *to, uint32_t code_point);

#endif
