/* What a plan assumes of a GPU that it cannot ask. Scratch is freed before anything else is placed,
 * so more of it can only raise the peak. tests/backends/cuda holds each bound against the plug-in's
 * own. */
#include "backends/dry/dry.h"
#include "backends/kernels/recurrent_bounds.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_ROWS = 16384,
    ALIGNMENT = 256,
    GRANULE = 2 << 20,
    MARGIN = 1 << 20, /* for tables, a partial result from each block, and rounding */
    MOST_BLAS_WORKSPACE = 32 << 20,
    LIBRARY_ALIGNMENT = 16,
    MOST_LINE_PADDING = 7,
    /* A reduction keeps at most 16 bytes for every 256 elements, and fewer in each later pass. */
    ELEMENTS_PER_REDUCTION_BYTE = 7,
    SORT_BYTES_PER_PICK = 32
};

static size_t bytes_of(neap_dtype dtype, int64_t count) {
    return (size_t)count * neap_dtype_size(dtype);
}

/* A library gets a copy of a view that is not aligned for it. */
static size_t stand_in(const void *data, size_t bytes) {
    return (uintptr_t)data % LIBRARY_ALIGNMENT == 0 ? 0 : bytes;
}

static size_t operand_copy(const struct matmul_args *args, struct matrix matrix, int64_t rows,
                           int64_t columns) {
    int64_t lines = matrix.transposed ? columns : rows;
    if (args->precision == NEAP_PRECISION_BF16) { /* padded, and in f32 on an older GPU */
        int64_t length = (matrix.transposed ? rows : columns) + MOST_LINE_PADDING;
        return bytes_of(args->dtype, (matrix.batch_stride ? args->batches : 1) * lines * length);
    }
    int64_t span = (args->batches - 1) * matrix.batch_stride + lines * matrix.leading;
    return stand_in(matrix.data, bytes_of(args->dtype, span));
}

static size_t matmul_bound(const struct device *device, const struct matmul_args *args) {
    return MARGIN + MOST_BLAS_WORKSPACE + operand_copy(args, args->a, args->m, args->k) +
           operand_copy(args, args->b, args->k, args->n) +
           stand_in(args->bias, bytes_of(args->dtype, args->n)) +
           stand_in(args->out, bytes_of(args->dtype, args->batches * args->m * args->n));
}

/* The plug-in takes no algorithm of cuDNN's whose workspace is more than twice the operands. */
static size_t convolution_bound(const struct device *device, const struct convolution_args *args) {
    const struct convolution_shape *shape = &args->shape;
    size_t x = bytes_of(args->dtype, shape->batch * shape->in_channels * in_plane(&shape->sliding));
    size_t y =
        bytes_of(args->dtype, shape->batch * shape->out_channels * out_plane(&shape->sliding));
    size_t weight = bytes_of(args->dtype, shape->out_channels * shape->in_channels / shape->groups *
                                              tap_count(&shape->sliding));
    return (size_t)2 * MARGIN + 2 * (x + weight + y) + stand_in(args->x, x) +
           stand_in(args->dx, x) + stand_in(args->weight, weight) +
           stand_in(args->dweight, weight) + stand_in(args->y, y) + stand_in(args->dy, y);
}

static size_t reduce_bound(const struct device *device, const struct reduce_args *args) {
    return MARGIN +
           (size_t)(args->outer * args->length * args->inner) / ELEMENTS_PER_REDUCTION_BYTE;
}

static size_t norm_bound(const struct device *device, const struct norm_args *args) {
    return MARGIN + (size_t)(args->rows * args->width) / ELEMENTS_PER_REDUCTION_BYTE;
}

/* Sorts the picks, and keeps one row of sums for every 64 of them. */
static size_t scatter_bound(const struct device *device, const struct gather_args *args) {
    int64_t width = args->whole_rows ? args->inner : 1;
    int64_t picks = args->outer * args->picks * args->inner / width;
    return MARGIN + (size_t)picks * SORT_BYTES_PER_PICK +
           bytes_of(args->dtype, (picks / 64 + 1) * width);
}

static size_t attention_bound(const struct device *device, const struct attention_args *args) {
    return MARGIN + bytes_of(args->dtype, args->batch * args->heads * args->queries);
}

static size_t pool_bound(const struct device *device, const struct pool_args *args) {
    return MARGIN + bytes_of(args->dtype, out_plane(&args->sliding));
}

static size_t channel_norm_bound(const struct device *device,
                                 const struct channel_norm_args *args) {
    return MARGIN + bytes_of(args->dtype, 4 * args->batch * args->channels);
}

static size_t recurrent_reserve_bound(const struct device *device,
                                      const struct recurrent_args *args) {
    return most_recurrent_reserve(args);
}

static size_t recurrent_bound(const struct device *device, const struct recurrent_args *args) {
    return most_recurrent_scratch(args);
}

static size_t stream_add_bound(const struct device *device, const struct stream_add_args *args) {
    return MARGIN;
}

static size_t update_bound(const struct device *device, const struct update_args *args) {
    return MARGIN;
}

/* Sums along rows, along columns and twice over all, and a mean for each batch. */
static size_t adafactor_bound(const struct device *device, const struct adafactor_args *args) {
    return MARGIN + (size_t)args->item.count / ELEMENTS_PER_REDUCTION_BYTE +
           bytes_of(args->settings.dtype, args->batches);
}

static void close_absent(struct device *device) {
    free(device);
}

static struct device *open_absent(const struct device_request *request,
                                  char why[DEVICE_TEXT_BYTES]) {
    const char *number = request->variant ? request->variant : "0";
    bool is_number = *number && number[strspn(number, "0123456789")] == '\0';
    struct device *device = is_number ? malloc(sizeof *device) : NULL;
    if (!device) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "%s",
                       is_number ? "the host is out of memory"
                                 : "cuda takes a GPU's number after the colon, as in cuda:0");
        return NULL;
    }
    *device = (struct device){.backend = &absent_gpu_backend,
                              .kernels = {.reduce.scratch = reduce_bound,
                                          .matmul.scratch = matmul_bound,
                                          .scatter_add.scratch = scatter_bound,
                                          .norm_backward.scratch = norm_bound,
                                          .attention_backward.scratch = attention_bound,
                                          .stream_add.scratch = stream_add_bound,
                                          .convolution.scratch = convolution_bound,
                                          .convolution_backward_input.scratch = convolution_bound,
                                          .convolution_backward_weight.scratch = convolution_bound,
                                          .recurrent.scratch = recurrent_bound,
                                          .recurrent_backward.scratch = recurrent_bound,
                                          .pool_backward.scratch = pool_bound,
                                          .channel_norm.scratch = channel_norm_bound,
                                          .channel_norm_backward.scratch = channel_norm_bound,
                                          .adafactor.scratch = adafactor_bound,
                                          .square_sum.scratch = update_bound,
                                          .update.scratch = update_bound},
                              .recurrent_reserve = recurrent_reserve_bound,
                              .description = "absent, so planned from upper bounds",
                              .chunk_rows = CHUNK_ROWS,
                              .alignment = ALIGNMENT,
                              .granule = GRANULE,
                              .threads = 1,
                              .queued = true};
    (void)snprintf(device->name, sizeof device->name, "cuda:%.9s", number);
    return device;
}

const struct backend absent_gpu_backend = {.open = open_absent, .close = close_absent};
