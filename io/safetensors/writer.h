/* Gathers tensors and metadata, and writes them as a safetensors file. After an error, each call
 * does nothing, and writer_finish only frees. */
#ifndef NEAP_IO_SAFETENSORS_WRITER_H
#define NEAP_IO_SAFETENSORS_WRITER_H

#include "io/replacement.h"
#include "io/safetensors/header.h"
#include "layers/linear.h"

struct written {
    neap_tensor tensor;
    bool must_be_finite;
    const struct linear *merges; /* the layer whose adapter is added to the tensor, or NULL */
    bool is_turned;              /* the tensor is the transpose of that layer's weight */
};

struct writer {
    struct header header;
    struct written *values; /* one for each entry */
};

/* Checks the call, and starts the header with the metadata that every file has. */
bool writer_begin(struct writer *writer, neap_ctx *ctx, const char *path);

bool writer_add_metadata(struct writer *writer, const neap_metadata *items, int64_t count);
void writer_add_tensor(struct writer *writer, const char *name, struct written value);

/* For a file that holds something which the first version cannot. */
void writer_set_version(struct writer *writer, int version);

/* Either ends the writer. The second writes nothing, but fails where the first would. */
neap_status writer_finish(struct writer *writer, enum link_rule rule);
neap_status writer_check(struct writer *writer, enum link_rule rule);

#endif
