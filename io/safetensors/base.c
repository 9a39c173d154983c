/* Knows a model's base again. */
#include "io/safetensors/base.h"

#include "autodiff/variable.h"
#include "io/pieces.h"
#include "neap/checkpoint.h"
#include "tensor/storage/formats.h"

#include <inttypes.h>
#include <stdlib.h>

bool is_base_weight(const struct tensor *weight) {
    const struct buffer *buffer = weight->buffer;
    return buffer->base_version != 0 && buffer->base_version == buffer->version &&
           !variable_settings_of(weight).is_trainable;
}

struct hashing {
    const struct reader *file;
    void *piece;
    uint64_t hash;
};

static void hash_piece(neap_tensor piece, int64_t first, void *user) {
    struct hashing *hashing = user;
    neap_dtype dtype = neap_dtype_of(piece);
    if (neap_to_array(piece, dtype, hashing->piece, neap_count(piece)) == NEAP_OK)
        hashing->hash = neap_fingerprint(hashing->hash, hashing->piece,
                                         (size_t)neap_count(piece) * neap_dtype_size(dtype));
}

static void hash_weight(const char *name, neap_tensor handle, bool is_parameter, void *user) {
    struct hashing *hashing = user;
    const struct tensor *weight = resolve(handle, "a checkpoint");
    if (!is_base_weight(weight) || (hashing->file && reader_find(hashing->file, name)))
        return;
    hashing->hash = neap_fingerprint(hashing->hash, name, strlen(name));
    neap_scope scope = neap_scope_open(handle.ctx);
    visit_pieces(is_encoded(weight) ? handle_of(encoded_bytes(weight)) : handle, hash_piece,
                 hashing);
    neap_scope_close(scope);
}

struct note_text base_fingerprint(neap_layer *layer, const struct reader *file) {
    struct hashing hashing = {file, host_allocate(neap_layer_context(layer), PIECE_BYTES, 1), 0};
    if (hashing.piece)
        neap_visit(layer, hash_weight, &hashing);
    free(hashing.piece);
    struct note_text note;
    (void)snprintf(note.text, sizeof note.text, "%016" PRIx64, hashing.hash);
    return note;
}

bool check_base(neap_layer *layer, const struct reader *file) {
    const struct header *header = &file->header;
    const char *saved = header_note(header, "", BASE_FINGERPRINT_KEY);
    const char *path = header_note(header, "", BASE_KEY);
    return !saved || lacks_values(header->ctx) ||
           strcmp(saved, base_fingerprint(layer, file).text) == 0 ||
           FAIL_FILE(header,
                     "holds only what was trained on top of %s, and this model's frozen weights "
                     "are not those",
                     path ? path : "another model");
}
