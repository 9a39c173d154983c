/* Takes checksums or samples of tensors, and compares two of them. */
#include "reversible/engine/checksum.h"

#include "backends/kernels/math/element.h"
#include "tensor/compute.h"
#include "tensor/stream.h"
#include "tensor/view.h"

enum { SAMPLE_SIZE = 8 };

struct block_checksum checksum_open(const struct tensor *checksums, int64_t row, double tolerance,
                                    int tensor_count) {
    if (!checksums)
        return (struct block_checksum){0};
    struct tensor *traces =
        tolerance > 0 ? tensor_full(checksums->ctx, NEAP_F64,
                                    NEAP_SHAPE(2, (int64_t)tensor_count * SAMPLE_SIZE), 0)
                      : tensor_reshape(tensor_slice(checksums, 0, row, 1), NEAP_SHAPE(2, 1));
    return (struct block_checksum){tensor_adopt(traces), tolerance};
}

void checksum_close(struct block_checksum *checksum) {
    tensor_release(checksum->traces);
    *checksum = (struct block_checksum){0};
}

uint32_t *checksum_word(const struct block_checksum *checksum, enum checksum_time time) {
    uint32_t *sums = tensor_data(checksum->traces);
    return sums && checksum->tolerance == 0 ? sums + time : NULL;
}

static void take_sample(const struct tensor *x, const struct tensor *trace, int64_t first) {
    int64_t size = x->count < SAMPLE_SIZE ? x->count : SAMPLE_SIZE;
    /* From the first element to the last, which keeps them off any one column. */
    int64_t step = size > 1 ? (x->count - 1) / (size - 1) : 1;
    const struct tensor *sample =
        tensor_slice_step(tensor_reshape(x, NEAP_SHAPE(x->count)), 0, 0, size, step);
    tensor_copy_into(tensor_slice(trace, 1, first, size),
                     is_stream(sample) ? stream_values(sample) : sample);
}

void checksum_take(const struct block_checksum *checksum, enum checksum_time time,
                   const struct tensor *const *tensors, int count) {
    if (!checksum->traces)
        return;
    neap_ctx *ctx = checksum->traces->ctx;
    struct checksum_args args = {.sum = checksum_word(checksum, time)};
    for (int i = 0; i < count && is_healthy(ctx); i++) {
        const struct tensor *x = tensors[i];
        if (x->count == 0 || !is_float(x->dtype))
            continue;
        int scope = scope_open(ctx, false);
        if (args.sum) {
            args.first += args.count;
            args.count =
                x->count * (int64_t)(neap_dtype_size(storage_dtype(x)) / sizeof *args.words);
            args.words = tensor_data(tensor_dense(x));
            launch_checksum(ctx, &args);
        } else {
            take_sample(x, tensor_slice(checksum->traces, 0, time, 1), (int64_t)i * SAMPLE_SIZE);
        }
        scope_close(ctx, scope);
    }
}

void checksum_verify(const struct block_checksum *checksum, const char *path,
                     const char *complaint) {
    const struct tensor *traces = checksum->traces;
    if (!traces)
        return;
    const char *expected = tensor_data(traces);
    int64_t count = shape_last(traces->shape);
    launch_verify(
        traces->ctx,
        &(struct verify_args){.code = FAULT_MISMATCH,
                              .dtype = traces->dtype,
                              .count = count,
                              .tolerance = checksum->tolerance,
                              .expected = expected,
                              .actual = expected + (size_t)count * neap_dtype_size(traces->dtype),
                              .fault = {fault_target(traces->ctx).record, {path, complaint}}});
}
