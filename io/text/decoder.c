/* Decodes text through iconv, a buffer at a time. */
#include "io/text/decoder.h"

#include "io/access.h"
#include "runtime/context.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 16 };

struct decoder {
    neap_ctx *ctx;
    const char *path;
    struct source *source;
    const char *encoding; /* NULL if the bytes pass as they are */
    iconv_t converter;
    int64_t line; /* that the converter has reached */
    size_t raw_count;
    char raw[BUFFER_BYTES], converted[BUFFER_BYTES];
};

struct magic {
    const char *opening;
    size_t length;
    const char *meaning;
};

#define MAGIC(opening, meaning) \
    { opening, sizeof(opening) - 1, meaning }

static const struct magic marks[] = {
    MAGIC("\xFF\xFE\0\0", "UTF-32LE"),
    MAGIC("\0\0\xFE\xFF", "UTF-32BE"),
    MAGIC("\xFF\xFE", "UTF-16LE"),
    MAGIC("\xFE\xFF", "UTF-16BE"),
};

static const struct magic other_formats[] = {
    MAGIC("\xFD"
          "7zXZ\0",
          "compressed with xz: unpack it with unxz"),
    MAGIC("BZh91AY&SY", "compressed with bzip2: unpack it with bunzip2"),
    MAGIC("\x28\xB5\x2F\xFD", "compressed with zstd: unpack it with unzstd"),
    MAGIC("\x04\x22\x4D\x18", "compressed with lz4: unpack it with unlz4"),
    MAGIC("\x1F\x8B\x08", "gzipped twice: unpack it once"),
    MAGIC("7z\xBC\xAF\x27\x1C", "a 7z archive: unpack it"),
    MAGIC("PK\3\4", "a zip archive or an office document: unpack it, or export its text"),
    MAGIC("\xD0\xCF\x11\xE0", "an office document: export its text"),
    MAGIC("PAR1\x15", "a Parquet file: export its text"),
    MAGIC("%PDF-", "a PDF: export its text"),
    MAGIC("version https://git-lfs", "a Git LFS pointer: git lfs pull fetches the real file"),
};

static const char *meaning_of(const char *start, size_t length, const struct magic *magics,
                              int count) {
    for (int i = 0; i < count; i++)
        if (length >= magics[i].length && memcmp(start, magics[i].opening, magics[i].length) == 0)
            return magics[i].meaning;
    return NULL;
}

static bool is_unmarked_utf16(const char *start, size_t length) {
    enum { SAMPLE_BYTES = 16 };
    for (size_t i = 0; i + 1 < length && i < SAMPLE_BYTES; i += 2)
        if (!start[i] == !start[i + 1] || !start[i] != !start[0])
            return false;
    return length >= SAMPLE_BYTES;
}

static const char *other_format_of(const char *start, size_t length) {
    enum { BZIP2_LEVEL = 3, TAR_MAGIC = 257 };
    char opening[32] = "";
    memcpy(opening, start, length < sizeof opening ? length : sizeof opening);
    if (strncmp(opening, "BZh", BZIP2_LEVEL) == 0)
        opening[BZIP2_LEVEL] = '9';
    if (length > TAR_MAGIC + sizeof "ustar" && start[TAR_MAGIC - 1] == '\0' &&
        memcmp(start + TAR_MAGIC, "ustar", strlen("ustar")) == 0)
        return "a tar archive: unpack it";
    if (is_unmarked_utf16(start, length))
        return "in 16-bit units, such as UTF-16 without a byte-order mark: save it as UTF-8";
    return meaning_of(opening, length, other_formats, COUNT_OF(other_formats));
}

static bool read_raw(struct decoder *decoder) {
    int64_t got = source_read(decoder->source, decoder->raw + decoder->raw_count,
                              (int64_t)(BUFFER_BYTES - decoder->raw_count));
    decoder->raw_count += got > 0 ? (size_t)got : 0;
    return got >= 0;
}

static bool begin(struct decoder *decoder) {
    if (!read_raw(decoder))
        return false;
    const char *encoding = meaning_of(decoder->raw, decoder->raw_count, marks, COUNT_OF(marks));
    if (!encoding) {
        const char *format = other_format_of(decoder->raw, decoder->raw_count);
        return !format || FAIL_FILE(decoder, "is %s", format);
    }
    decoder->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder->converter == -1)
        return fail_errno(decoder->ctx, decoder->path, "convert it to UTF-8");
    decoder->encoding = encoding;
    return true;
}

struct decoder *decoder_open(neap_ctx *ctx, const char *path, struct source *source) {
    struct decoder *decoder = source ? host_allocate(ctx, 1, sizeof *decoder) : NULL;
    if (!decoder) {
        if (source)
            source_close(source);
        return NULL;
    }
    decoder->ctx = ctx;
    decoder->path = path;
    decoder->source = source;
    decoder->line = 1;
    if (begin(decoder))
        return decoder;
    decoder_close(decoder);
    return NULL;
}

void decoder_close(struct decoder *decoder) {
    if (decoder->encoding)
        iconv_close(decoder->converter);
    source_close(decoder->source);
    free(decoder);
}

bool decoder_is_verbatim(const struct decoder *decoder) {
    return !decoder->encoding && !source_is_gzip(decoder->source);
}

/* Bad bytes fail only once all that precedes them is used. */
static int64_t convert(struct decoder *decoder) {
    char *from = decoder->raw, *to = decoder->converted;
    size_t room = BUFFER_BYTES;
    (void)iconv(decoder->converter, &from, &decoder->raw_count, &to, &room);
    memmove(decoder->raw, from, decoder->raw_count);
    for (const char *at = decoder->converted; at < to; at++)
        decoder->line += *at == '\n';
    if (room < BUFFER_BYTES || decoder->raw_count == 0)
        return to - decoder->converted;
    FAIL_FILE(decoder, "line %" PRId64 " has bytes that are not %s text; save it as UTF-8",
              decoder->line, decoder->encoding);
    return -1;
}

int64_t decoder_next(struct decoder *decoder, const char **bytes) {
    if (!read_raw(decoder))
        return -1;
    *bytes = decoder->encoding ? decoder->converted : decoder->raw;
    if (decoder->encoding)
        return convert(decoder);
    int64_t count = (int64_t)decoder->raw_count;
    decoder->raw_count = 0;
    return count;
}
