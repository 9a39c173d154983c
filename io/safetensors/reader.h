/* A file of tensors that is open, with a header that agrees with itself and with the file. */
#ifndef NEAP_IO_SAFETENSORS_READER_H
#define NEAP_IO_SAFETENSORS_READER_H

#include "backends/kernels/math/formats.h"
#include "io/safetensors/header.h"
#include "tensor/tensor.h"

struct reader {
    struct header header; /* with its entries in order of name */
    int descriptor;
    int64_t data_start;
    void *piece;           /* PIECE_BYTES, filled by reader_fetch, and as many to spare */
    struct reader *shards; /* whose entries it has taken over */
    size_t shard_count;
    struct json_t *metadata; /* GGUF's, or NULL */
    struct base_file *base;  /* or NULL */
    bool skips_checksum;
};

/* Opens a safetensors file, the index of several, or a GGUF file, and verifies any checksum. The
 * path must outlive the reader. Close it also after a failure; closing twice is harmless. */
bool reader_open(struct reader *reader, neap_ctx *ctx, const char *path);
void reader_close(struct reader *reader);

/* The same without the checksum, which would take reading all of it. */
bool reader_open_header(struct reader *reader, neap_ctx *ctx, const char *path);

/* shards.c. */
bool read_shards(struct reader *reader);

/* After entries were added or renamed. Fails if two have one name. */
bool reader_sort(struct reader *reader);

/* Takes a copy of the name. */
bool reader_rename(struct reader *reader, struct entry *entry, const char *name);

/* Whether two entries have one type, one shape and the same bytes. */
bool reader_compare(struct reader *reader, const struct entry *a, const struct entry *b);

/* The row of the file that holds one of a model's, for heads of that many interleaved rows. */
static inline int64_t interleaved_row(int64_t row, int64_t head_rows) {
    int64_t within = head_rows ? row % head_rows : 0, half = head_rows / 2;
    return head_rows ? row - within + within % half * 2 + within / half : row;
}

/* NULL, without an error, for a name that is not there. */
const struct entry *reader_find(const struct reader *reader, const char *name);

/* Fails for a type that neap can only list. */
bool reader_check_type(const struct reader *reader, const struct entry *entry);

/* Puts up to PIECE_ELEMENTS of a tensor in reader->piece: as entry->type->dtype, or in a format.
 * Both ends are between blocks. */
bool reader_fetch(struct reader *reader, const struct entry *entry, int64_t first, int64_t count);
bool reader_fetch_in(struct reader *reader, const struct entry *entry, int64_t first, int64_t count,
                     neap_format format);

/* How a tensor keeps its elements. */
struct element_form {
    neap_dtype dtype;
    neap_format format;
};

static inline struct element_form form_of(const struct tensor *x) {
    return (struct element_form){x->dtype, is_encoded(x) ? x->buffer->format : NEAP_FORMAT_PLAIN};
}

static inline int64_t form_bytes(struct element_form form, int64_t count) {
    return form.format ? format_bytes(form.format, count)
                       : count * (int64_t)neap_dtype_size(form.dtype);
}

/* Any number of elements, to any place, which may be reader->piece if they are few enough. */
bool reader_read(struct reader *reader, const struct entry *entry, int64_t first, int64_t count,
                 struct element_form form, char *to);

/* Overwrites `target`, which is dense and has the entry's shape, and takes over what entry_source
 * gave for it. Allocates nothing. */
void reader_copy(struct reader *reader, const struct entry *entry, struct tensor *target,
                 struct source *source);

#endif
