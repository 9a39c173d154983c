/* Lines end with LF, CRLF or CR. */
#include "io/text/lines.h"

#include "io/access.h"
#include "io/text/decoder.h"
#include "neap/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NO_BYTE = -1 };

struct lines {
    neap_ctx *ctx;
    const char *path;
    struct decoder *decoder;
    int64_t number;
    bool follows_return;
    const char *next;
    int64_t left; /* of the decoder's bytes, or -1 once it has failed */
    char line[MAX_LINE_BYTES + 1];
};

static int next_byte(struct lines *lines) {
    if (lines->left == 0)
        lines->left = decoder_next(lines->decoder, &lines->next);
    if (lines->left <= 0)
        return NO_BYTE;
    lines->left--;
    return (unsigned char)*lines->next++;
}

static bool append(struct lines *lines, size_t length, int byte) {
    if (byte < ' ' && byte != '\t' && byte != '\v' && byte != '\f')
        return FAIL_FILE(lines, "line %" PRId64 " is not text: it has the control character 0x%02X",
                         lines->number, (unsigned)byte);
    if (length == MAX_LINE_BYTES)
        return FAIL_FILE(lines, "line %" PRId64 " is longer than the limit of %d bytes",
                         lines->number, MAX_LINE_BYTES);
    lines->line[length] = (char)byte;
    return true;
}

char *lines_next(struct lines *lines) {
    lines->number++;
    int byte = next_byte(lines);
    if (byte == '\n' && lines->follows_return)
        byte = next_byte(lines);
    if (byte == NO_BYTE)
        return NULL;
    size_t length = 0;
    for (; byte != NO_BYTE && byte != '\n' && byte != '\r'; byte = next_byte(lines))
        if (!append(lines, length++, byte))
            return NULL;
    lines->follows_return = byte == '\r';
    lines->line[length] = '\0';
    if (lines->left < 0)
        return NULL;
    if (neap_text_length(lines->line) < 0) {
        FAIL_FILE(lines, "line %" PRId64 " has bytes that are not UTF-8 text; save it as UTF-8",
                  lines->number);
        return NULL;
    }
    /* On any line, because joining files leaves their marks in the middle. */
    size_t mark = strlen(BYTE_ORDER_MARK);
    return lines->line + (strncmp(lines->line, BYTE_ORDER_MARK, mark) == 0 ? mark : 0);
}

int64_t lines_number(const struct lines *lines) {
    return lines->number;
}

struct lines *lines_open(neap_ctx *ctx, const char *path) {
    struct lines *lines = host_allocate(ctx, 1, sizeof *lines);
    if (!lines)
        return NULL;
    lines->ctx = ctx;
    lines->path = path;
    lines->decoder = decoder_open(ctx, path, source_open(ctx, path));
    if (lines->decoder)
        return lines;
    free(lines);
    return NULL;
}

void lines_close(struct lines *lines) {
    decoder_close(lines->decoder);
    free(lines);
}
