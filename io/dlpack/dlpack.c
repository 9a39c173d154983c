/* What both directions of DLPack share. */
#include "io/dlpack/dlpack.h"

#include "runtime/options.h"
#include "tensor/call.h"

#include <stdlib.h>

DEFINE_OPTIONS(dlpack, NEAP_DLPACK_OPTIONS)

static const struct dlpack_type types[] = {
    [NEAP_F32] = {DLPACK_FLOAT, 32, 1}, [NEAP_F64] = {DLPACK_FLOAT, 64, 1},
    [NEAP_I32] = {DLPACK_INT, 32, 1},   [NEAP_I64] = {DLPACK_INT, 64, 1},
    [NEAP_U8] = {DLPACK_UINT, 8, 1},    [NEAP_BOOL] = {DLPACK_BOOL, 8, 1},
};

struct dlpack_type dlpack_type_of(neap_dtype dtype) {
    return types[dtype];
}

static const char *family_of(struct dlpack_type type) {
    switch (type.code) {
    case DLPACK_INT: return "int";
    case DLPACK_UINT: return "uint";
    case DLPACK_FLOAT: return "float";
    case DLPACK_BFLOAT: return "bfloat";
    case DLPACK_COMPLEX: return "complex";
    case DLPACK_BOOL: return "bool";
    default: return "an unknown type";
    }
}

bool dlpack_read_type(neap_ctx *ctx, struct dlpack_type type, neap_dtype *dtype) {
    if (type.lanes != 1)
        return fail_op(ctx, NEAP_ERROR_DTYPE, "wants elements of one lane, got %d", type.lanes);
    for (int i = 0; i < COUNT_OF(types); i++) {
        *dtype = (neap_dtype)i;
        if (types[i].code == type.code && types[i].bits == type.bits)
            return true;
    }
    return fail_op(ctx, NEAP_ERROR_DTYPE,
                   "wants f32, f64, int32, int64, uint8 or bool, got %s of %d bits",
                   family_of(type), type.bits);
}

struct dlpack_device dlpack_device_of(const neap_ctx *ctx) {
    const struct device *device = ctx->device;
    if (!device->queued)
        return (struct dlpack_device){DLPACK_HOST, 0};
    const char *colon = strchr(device->name, ':');
    return (struct dlpack_device){DLPACK_CUDA, colon ? (int32_t)strtol(colon + 1, NULL, 10) : 0};
}

bool dlpack_begin(neap_ctx *ctx, const neap_dlpack_options *given, neap_dlpack_options *options) {
    if (!read_dlpack_options(ctx, given, options))
        return false;
    return may_cross(ctx, CROSSING_SHARE);
}

void neap_mark_written(neap_tensor x) {
    struct call call = {.op = "mark_written"};
    const struct tensor *tensor = call_sparse_operand(&call, x);
    if (call_begin(&call))
        buffer_overwrite(call.ctx, tensor->buffer);
    call_end_status(&call);
}

void *neap_cuda_stream(neap_ctx *ctx) {
    if (!ctx || !ctx->opened || !ctx->device->backend->stream)
        return NULL;
    void *stream = ctx->device->backend->stream(ctx->device);
    device_check(ctx);
    return stream;
}
