/* Reads a whole text into an array. A mapping would crash the run if the file were edited. */
#include "io/access.h"
#include "io/arrays/array.h"
#include "io/text/decoder.h"
#include "runtime/context.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

DEFINE_OPTIONS(read_text, NEAP_READ_TEXT_OPTIONS)

struct text {
    neap_ctx *ctx;
    const char *path;
    neap_read_text_options options;
    char *bytes;
    int64_t length, room;
};

static bool check_length(const struct text *text, int64_t length) {
    return length <= text->options.max_bytes ||
           FAIL_FILE(text, "has more than the limit of %" PRId64 " bytes", text->options.max_bytes);
}

/* A descriptor of our own, or -1. */
static int open_text(const struct text *text, const char *path) {
    int64_t bytes = 0;
    int descriptor = open_file_or_pipe(text->ctx, path, &bytes);
    if (descriptor < 0 || check_length(text, bytes))
        return descriptor;
    close(descriptor);
    return -1;
}

static bool append(struct text *text, const char *bytes, int64_t count) {
    if (!check_length(text, text->length + count))
        return false;
    if (text->length + count > text->room) {
        text->room = text->length + count + text->length / 4;
        char *grown = realloc(text->bytes, (size_t)text->room);
        if (!grown)
            return fail_at(text->ctx, text->path, NEAP_ERROR_MEMORY,
                           "the host has no memory to read it into");
        text->bytes = grown;
    }
    memcpy(text->bytes + text->length, bytes, (size_t)count);
    text->length += count;
    return true;
}

static void read_all(struct text *text, struct decoder *decoder) {
    const int64_t mark = sizeof BYTE_ORDER_MARK - 1;
    const char *bytes = NULL;
    int64_t count = decoder_next(decoder, &bytes);
    bool has_mark = count >= mark && memcmp(bytes, BYTE_ORDER_MARK, (size_t)mark) == 0;
    for (int64_t skipped = has_mark && !text->options.keep_mark ? mark : 0; count > 0;
         skipped = 0) {
        if (count > skipped && !append(text, bytes + skipped, count - skipped))
            return;
        count = decoder_next(decoder, &bytes);
    }
}

const neap_array *neap_read_text_with(neap_ctx *ctx, const char *path,
                                      const neap_read_text_options *given) {
    struct text text = {.ctx = ctx};
    if (!is_healthy(ctx) || !read_read_text_options(ctx, given, &text.options))
        return NULL;
    if (!path || !path[0]) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "neap_read_text wants a path");
        return NULL;
    }
    text.path = name_of_input(path);
    struct decoder *decoder =
        decoder_open(ctx, text.path, source_of(ctx, text.path, open_text(&text, path)));
    if (!decoder)
        return NULL;
    read_all(&text, decoder);
    decoder_close(decoder);
    return array_adopt(ctx, (neap_array){NEAP_U8, NEAP_SHAPE(text.length), text.bytes});
}
