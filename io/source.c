/* The one file that knows zlib. It calls inflate, since gzread can miss a cut-off checksum. */
#include "io/source.h"

#include "io/access.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { BUFFER_BYTES = 1 << 16 };

struct source {
    neap_ctx *ctx;
    const char *path;
    int descriptor;
    bool is_gzip;
    z_stream stream;
    bool in_member; /* a gzip file is one or more members, each with a checksum at its end */
    size_t used, filled;
    unsigned char buffer[BUFFER_BYTES];
};

/* Leaves bytes in the buffer, unless the file has ended. */
static bool refill(struct source *source) {
    while (source->used == source->filled) {
        ssize_t got = read(source->descriptor, source->buffer, sizeof source->buffer);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return fail_errno(source->ctx, source->path, "read");
        source->used = 0;
        source->filled = (size_t)got;
        break;
    }
    return true;
}

/* This and `unpack` return some bytes, 0 at the end, or -1. */
static int64_t pass_on(struct source *source, void *to, size_t bytes) {
    if (!refill(source))
        return -1;
    if (bytes > source->filled - source->used)
        bytes = source->filled - source->used;
    memcpy(to, source->buffer + source->used, bytes);
    source->used += bytes;
    return (int64_t)bytes;
}

static bool fail_zlib(const struct source *source, int status) {
    if (status == Z_MEM_ERROR)
        return fail_at(source->ctx, source->path, NEAP_ERROR_MEMORY,
                       "the host has no memory to unpack it");
    if (status == Z_BUF_ERROR)
        return FAIL_FILE(source, "is cut off: its gzip data ends early");
    return FAIL_FILE(source, "is damaged: zlib says \"%s\"",
                     source->stream.msg ? source->stream.msg : zError(status));
}

static bool begin_unpacking(struct source *source) {
    enum { GZIP_ONLY = 16 };
    int status = inflateInit2(&source->stream, GZIP_ONLY + MAX_WBITS);
    source->is_gzip = status == Z_OK;
    return source->is_gzip || fail_zlib(source, status);
}

static int64_t unpack(struct source *source, void *to, size_t bytes) {
    z_stream *stream = &source->stream;
    stream->next_out = to;
    stream->avail_out = (uInt)bytes;
    while (stream->avail_out == bytes) {
        if (!refill(source))
            return -1;
        if (source->used == source->filled && !source->in_member)
            break;
        if (!source->in_member && source->buffer[source->used] == 0) {
            source->used++; /* tar and tapes pad a file with zeros */
            continue;
        }
        stream->next_in = source->buffer + source->used;
        stream->avail_in = (uInt)(source->filled - source->used);
        int status = inflate(stream, Z_NO_FLUSH);
        source->used = source->filled - stream->avail_in;
        source->in_member = status != Z_STREAM_END;
        if (status == Z_STREAM_END)
            status = inflateReset(stream);
        if (status != Z_OK) {
            fail_zlib(source, status);
            return -1;
        }
    }
    return (int64_t)(bytes - stream->avail_out);
}

/* A pipe may deliver even the first two bytes apart. */
static bool begin(struct source *source) {
    static const char gzip[] = "\x1F\x8B";
    while (source->filled < strlen(gzip)) {
        ssize_t got = read(source->descriptor, source->buffer + source->filled,
                           sizeof source->buffer - source->filled);
        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return fail_errno(source->ctx, source->path, "read");
        source->filled += got < 0 ? 0 : (size_t)got;
    }
    return memcmp(source->buffer, gzip, strlen(gzip)) != 0 || begin_unpacking(source);
}

struct source *source_of(neap_ctx *ctx, const char *path, int descriptor) {
    struct source *source = descriptor < 0 ? NULL : host_allocate(ctx, 1, sizeof *source);
    if (!source) {
        if (descriptor >= 0)
            close(descriptor);
        return NULL;
    }
    source->ctx = ctx;
    source->path = path;
    source->descriptor = descriptor;
    if (begin(source))
        return source;
    source_close(source);
    return NULL;
}

struct source *source_open(neap_ctx *ctx, const char *path) {
    return source_of(ctx, path, open_regular_file(ctx, path, "a file", NULL));
}

void source_close(struct source *source) {
    if (source->is_gzip)
        (void)inflateEnd(&source->stream);
    close(source->descriptor);
    free(source);
}

bool source_is_gzip(const struct source *source) {
    return source->is_gzip;
}

int64_t source_read(struct source *source, void *to, int64_t bytes) {
    int64_t done = 0;
    while (done < bytes) {
        size_t wanted = bytes - done < BUFFER_BYTES ? (size_t)(bytes - done) : BUFFER_BYTES;
        int64_t got = (source->is_gzip ? unpack : pass_on)(source, (char *)to + done, wanted);
        if (got <= 0)
            return got < 0 ? got : done;
        done += got;
    }
    return done;
}
