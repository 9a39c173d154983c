/* The header of a safetensors file, in memory. On disk, its length in 8 bytes comes first, then the
 * header as JSON, and then the tensors' data with no gaps. */
#ifndef NEAP_IO_SAFETENSORS_HEADER_H
#define NEAP_IO_SAFETENSORS_HEADER_H

#include "io/access.h"
#include "io/stored_type.h"
#include "neap/files.h"

#define METADATA_NAME "__metadata__"
#define OWN_KEY_PREFIX "neap."
#define VERSION_KEY OWN_KEY_PREFIX "format_version"
#define CHECKSUM_KEY OWN_KEY_PREFIX "checksum"

/* A file has the lowest version that can hold it, so that older programs read all that they can. */
enum { FIRST_VERSION = 1, SHIFTED_MOMENTS_VERSION = 2, BASE_VERSION = 2, LATEST_VERSION = 2 };

/* A value takes a reader up to 300 bytes of memory for 3 of text. A tensor is about ten values. */
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000, MAX_HEADER_VALUES = 5000000 };

struct entry {
    char *name;
    const struct stored_type *type;
    neap_shape shape;
    int64_t begin, end; /* in bytes, from the start of the data */

    /* For reading. */
    int descriptor;
    int64_t data_start;
    struct base_file *base;   /* as long as its reader is open (streaming.h) */
    int64_t interleaved_rows; /* of each head, if its two halves alternate in the file; or 0 */
    float excess;             /* by which the file's values are too high */
};

struct note {
    char *key, *value;
};

/* Owns its strings. Start from the context and the path, with the rest zeroed. */
struct header {
    neap_ctx *ctx;
    const char *path; /* for messages; not owned */
    struct entry *entries;
    struct note *notes; /* the metadata */
    int64_t entry_count, note_count;
};

void header_free(struct header *header);

/* Adds a copy of `entry` under a copy of `name`. */
bool header_add_entry(struct header *header, const char *name, struct entry entry);

/* Adds metadata whose key is `prefix` followed by `key`. */
bool header_add_note(struct header *header, const char *prefix, const char *key, const char *value);

/* The value under such a key, or NULL. */
const char *header_note(const struct header *header, const char *prefix, const char *key);

/* Fails if two tensors have one name, or two items of metadata one key. */
bool header_check_repeats(const struct header *header);

/* The bytes that the entry's type and shape take, or -1 if they overflow. */
int64_t entry_bytes(const struct entry *entry);

/* Whether a key, or a tensor's name, is one of the library's own. */
bool is_own_name(const char *name);

/* Fails on a user's metadata that cannot be saved. `option` names the array in messages. */
bool check_metadata(const struct header *header, const char *option, const neap_metadata *items,
                    int64_t count);

struct note_text {
    char text[32];
};

struct note_text integer_note(int64_t value);

/* With 15 significant digits, or with 17 if those would read back as another value. It has a
 * decimal point in any locale. */
struct note_text number_note(double value);

/* Reads metadata that is a whole number in decimal, or any number. */
bool parse_note_integer(const char *text, int64_t *value);
bool parse_note_number(const char *text, double *value);

/* Whether a call may go ahead: the context is healthy, and there is a path. */
bool can_use_path(neap_ctx *ctx, const char *path);

#endif
