/* Reads a corpus into memory. A mapping would crash the run if the file were edited meanwhile. */
#include "corpus.h"

#include "options.h"
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <neap.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_CORPUS_BYTES NEAP_GIB(4)
#define FIRST_PIPE_BYTES NEAP_MIB(1)

/* The model learns whatever bytes it is given, and these are seldom the ones that were meant. */
static const struct {
    const char *opening, *description;
} surprises[] = {
    {"\xFF\xFE", "UTF-16: iconv -f UTF-16 -t UTF-8 converts it"},
    {"\xFE\xFF", "UTF-16: iconv -f UTF-16 -t UTF-8 converts it"},
    {"\x1F\x8B\x08", "gzip: try zcat FILE | neap train lm --data -"},
    {"PK\3\4", "a zip archive or an office document"},
    {"%PDF-", "a PDF"},
    {"version https://git-lfs", "a Git LFS pointer: git lfs pull fetches the real file"},
};

static void warn_of_surprises(const struct corpus *corpus) {
    for (int i = 0; i < COUNT_OF(surprises); i++) {
        size_t length = strlen(surprises[i].opening);
        if ((size_t)corpus->length >= length &&
            memcmp(corpus->bytes, surprises[i].opening, length) == 0)
            warning("%s is read as plain bytes, but looks like %s", corpus->name,
                    surprises[i].description);
    }
}

static int refuse_size(const struct corpus *corpus) {
    return failure("%s: has more than the %s that --data may hold", corpus->name,
                   bytes_figure((double)MAX_CORPUS_BYTES).text);
}

static int read_to_end(int descriptor, int64_t expected, struct corpus *corpus) {
    for (int64_t allocated = 0; corpus->length <= MAX_CORPUS_BYTES;) {
        if (corpus->length == allocated) {
            /* With one byte to spare, the read that finds the end needs no more room. */
            int64_t wanted = allocated <= expected ? expected : 2 * allocated;
            allocated = (wanted < MAX_CORPUS_BYTES ? wanted : MAX_CORPUS_BYTES) + 1;
            uint8_t *grown = realloc(corpus->bytes, (size_t)allocated);
            if (!grown)
                return failure("%s: the host has no memory to read it into", corpus->name);
            corpus->bytes = grown;
        }
        ssize_t got =
            read(descriptor, corpus->bytes + corpus->length, (size_t)(allocated - corpus->length));
        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return failure("%s: cannot read: %s", corpus->name, strerror(errno));
        corpus->length += got < 0 ? 0 : got;
    }
    return refuse_size(corpus);
}

static int read_descriptor(int descriptor, struct corpus *corpus) {
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return failure("%s: cannot open: %s", corpus->name, strerror(errno));
    if (S_ISDIR(status.st_mode))
        return failure("%s: is a directory; --data takes one file, so join its files with cat",
                       corpus->name);
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return failure("%s: is a terminal or a device; --data takes a file or a pipe",
                       corpus->name);
    if (status.st_size > MAX_CORPUS_BYTES)
        return refuse_size(corpus);
    return read_to_end(descriptor, status.st_size > 0 ? status.st_size : FIRST_PIPE_BYTES, corpus);
}

int read_corpus(const char *path, struct corpus *corpus) {
    bool is_standard_input = strcmp(path, "-") == 0;
    *corpus = (struct corpus){.name = is_standard_input ? "standard input" : path};
    int descriptor = is_standard_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    int status = read_descriptor(descriptor, corpus);
    if (!is_standard_input && descriptor >= 0)
        close(descriptor);
    if (status == 0 && corpus->length == 0)
        return failure("%s: is empty", corpus->name);
    if (status == 0)
        warn_of_surprises(corpus);
    return status;
}
