/* GGUF, llama.cpp's format: typed metadata, a list of tensors, and their aligned data. The metadata
 * is held as a JSON object. */
#ifndef NEAP_IO_GGUF_GGUF_H
#define NEAP_IO_GGUF_GGUF_H

#include "io/json.h"
#include "io/safetensors/reader.h"

#define GGUF_MAGIC "GGUF"

enum { GGUF_VERSION = 3, GGUF_ALIGNMENT = 32, GGUF_MAX_RANK = 4 };

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
};

bool is_gguf(int descriptor);

/* The part of reader_open for such a file. */
bool read_gguf(struct reader *reader, int64_t file_bytes);

/* A new reference, or NULL on failure. Its strings may hold any bytes. */
json_t *gguf_read_metadata(neap_ctx *ctx, const char *path);

struct gguf_tensor {
    char name[64]; /* llama.cpp's limit */
    neap_shape shape;
    neap_format format;
    const void *source; /* for the caller */
};

/* Gives the writer `count` rows from the `first`, in the tensor's format. */
typedef bool gguf_row_source(const struct gguf_tensor *tensor, int64_t first, int64_t count,
                             void *to, void *user);

struct gguf_contents {
    const json_t *metadata; /* integers become u32, or i32 in an array, and reals f32 */
    const struct gguf_tensor *tensors;
    size_t count;
    gguf_row_source *fetch;
    void *user;
};

/* About this many elements are fetched at a time, and at least one row. */
enum { GGUF_PIECE_ELEMENTS = 1 << 18 };
int64_t gguf_piece_rows(const struct gguf_tensor *tensor);

bool gguf_write(neap_ctx *ctx, const char *path, const struct gguf_contents *contents);

#endif
