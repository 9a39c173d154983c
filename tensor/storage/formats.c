/* Widens tensors, and changes their formats. */
#include "tensor/storage/formats.h"

#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/storage/encode.h"
#include "tensor/values.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

const char *neap_format_name(neap_format format) {
#define NAME_ENTRY(NAME, name, ...) [NEAP_FORMAT_##NAME] = (name),
    static const char *const names[FORMAT_COUNT] = {FOR_EACH_FORMAT(NAME_ENTRY)};
#undef NAME_ENTRY
    return (unsigned)format < FORMAT_COUNT ? names[format] : "?";
}

neap_format neap_format_of(neap_tensor x) {
    const struct tensor *tensor = resolve(x, "format_of");
    return is_encoded(tensor) ? tensor->buffer->format : NEAP_FORMAT_PLAIN;
}

bool format_suits(neap_format format, neap_shape shape) {
    return (shape.rank ? shape_last(shape) : 1) % traits_of(format).elements == 0;
}

bool require_format(neap_ctx *ctx, neap_format format, neap_shape shape) {
    if ((unsigned)format >= FORMAT_COUNT)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a format", (int)format);
    return format_suits(format, shape) ||
           fail_op(ctx, NEAP_ERROR_SHAPE,
                   "wants a last axis that is a multiple of %d for %s, got %s",
                   traits_of(format).elements, neap_format_name(format), SHAPE_TEXT(shape));
}

bool is_in_whole_blocks(const struct tensor *x) {
    return is_encoded(x) && x->count > 0 && tensor_is_dense(x) &&
           format_suits(x->buffer->format, x->shape) &&
           x->offset % traits_of(x->buffer->format).elements == 0;
}

void tensor_decode_into(struct tensor *floats, const struct tensor *x) {
    if (floats && floats->count > 0)
        launch_widen(x->ctx, &(struct widen_args){.format = x->buffer->format,
                                                  .size = 1,
                                                  .picks = 1,
                                                  .width = floats->count,
                                                  .table = tensor_data(x),
                                                  .out = tensor_data(floats),
                                                  .out_is_narrow = is_narrow(floats)});
}

struct tensor *tensor_widen(const struct tensor *x) {
    int64_t block = traits_of(x->buffer->format).elements, skipped = x->offset % block;
    int64_t last = skipped;
    for (int axis = 0; axis < x->shape.rank; axis++)
        last += (x->shape.dims[axis] - 1) * x->strides[axis];
    struct tensor *floats =
        tensor_new(x->ctx, NEAP_F32, NEAP_SHAPE(x->count > 0 ? (last / block + 1) * block : 0));
    if (!floats)
        return NULL;
    tensor_decode_into(floats, x);
    floats->shape = x->shape;
    memcpy(floats->strides, x->strides, sizeof x->strides);
    floats->offset = skipped;
    floats->count = x->count;
    return floats;
}

struct tensor *encoded_bytes(const struct tensor *x) {
    struct tensor *bytes = tensor_view(x);
    if (!bytes)
        return NULL;
    bytes->dtype = NEAP_U8;
    bytes->offset = format_bytes(x->buffer->format, x->offset);
    bytes->count = format_bytes(x->buffer->format, x->count);
    bytes->shape = NEAP_SHAPE(bytes->count);
    bytes->strides[0] = 1;
    return bytes;
}

enum { ENCODED_AT_ONCE = 1 << 16 };

static void encode_piece(const struct tensor *to, const struct tensor *from, int64_t first,
                         float *spare) {
    neap_format format = to->buffer->format;
    int64_t count = to->count - first < ENCODED_AT_ONCE ? to->count - first : ENCODED_AT_ONCE;
    float *bytes = spare + ENCODED_AT_ONCE;
    if (!tensor_to_host(tensor_slice(from, 0, first, count), NEAP_F32, spare))
        return;
    encode_elements(format, bytes, spare, count);
    int64_t bad = find_bad_block(format, bytes, count);
    if (bad >= 0)
        fail_op(to->ctx, NEAP_ERROR_NOT_FINITE, "cannot keep element %" PRId64 " in %s",
                first + bad, neap_format_name(format));
    tensor_upload(tensor_slice(encoded_bytes(to), 0, format_bytes(format, first),
                               format_bytes(format, count)),
                  bytes);
}

static void encode_into(const struct tensor *to, const struct tensor *x) {
    neap_ctx *ctx = x->ctx;
    const struct tensor *flat = tensor_reshape(x, NEAP_SHAPE(x->count));
    float *spare = host_allocate(ctx, ENCODED_AT_ONCE, 2 * sizeof *spare);
    for (int64_t first = 0; first < x->count && is_healthy(ctx); first += ENCODED_AT_ONCE) {
        int scope = scope_open(ctx, false);
        encode_piece(to, flat, first, spare);
        scope_close(ctx, scope);
    }
    free(spare);
}

bool tensor_set_format(struct tensor *x, neap_format format) {
    neap_ctx *ctx = x->ctx;
    if (format == x->buffer->format)
        return true;
    if (!require_dtype(x, NEAP_F32, "a tensor") || !require_format(ctx, format, x->shape))
        return false;
    if (!tensor_is_dense(x) || !(x->buffer->extent || x->buffer->home) || x->format.watch ||
        x->row_indices)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants a dense tensor in the context's own memory");
    if (ctx->sandbox && !x->is_sandboxed)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot change a weight's format in a dry run");
    int scope = scope_open(ctx, false);
    struct lasting like = {.kind = buffer_kind(x->buffer), .format = format};
    struct tensor *changed = like.kind == NEAP_MEMORY_WEIGHTS
                                 ? tensor_new_lasting(ctx, NEAP_F32, x->shape, like)
                                 : tensor_new_encoded(ctx, x->shape, format, like.kind);
    if (changed)
        buffer_will_change(ctx, changed->buffer);
    if (changed && format && !lacks_values(ctx))
        encode_into(changed, x);
    else if (!format && is_in_whole_blocks(x))
        tensor_decode_into(changed, x);
    else if (!format)
        tensor_copy_into(changed, x);
    if (changed && is_healthy(ctx)) {
        struct buffer *old = x->buffer;
        x->buffer = changed->buffer;
        x->offset = 0;
        x->buffer->version = old->version + 1;
        x->buffer->applier = old->applier;
        x->buffer->has_other_appliers = old->has_other_appliers;
        changed->buffer = old;
    }
    scope_close(ctx, scope);
    return is_healthy(ctx);
}
