/* NAME_traffic counts the bytes that a kernel must move, for profiles. Each operand is read once
 * and each result written once, so one that is added to counts twice. Scratch does not count, and
 * nor does an array with only a few numbers for each row or channel of the rest. */
#ifndef NEAP_BACKENDS_KERNELS_TRAFFIC_H
#define NEAP_BACKENDS_KERNELS_TRAFFIC_H

#include "backends/kernels/kernels.h"

static inline double array_bytes(neap_dtype dtype, int64_t count) {
    return (double)count * (double)neap_dtype_size(dtype);
}

/* How many of some optional arrays are there. */
#define PRESENT(...)                             \
    count_present((const void *[]){__VA_ARGS__}, \
                  sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *))

static inline int count_present(const void *const *arrays, size_t count) {
    int present = 0;
    for (size_t i = 0; i < count; i++)
        present += arrays[i] != NULL;
    return present;
}

/* An element that is broadcast counts once. */
static inline double strided_bytes(neap_dtype dtype, const struct walk *walk,
                                   const struct strided *operand) {
    int64_t count = 1;
    for (int axis = 0; axis < walk->rank; axis++)
        count *= operand->strides[axis] ? walk->dims[axis] : 1;
    return array_bytes(dtype, count);
}

static inline double fill_traffic(const struct fill_args *args) {
    return array_bytes(args->dtype, args->count);
}

static inline double copy_traffic(const struct copy_args *args) {
    return strided_bytes(args->out_dtype, &args->walk, &args->out) +
           strided_bytes(args->x_dtype, &args->walk, &args->x);
}

static inline double map_traffic(const struct map_args *args) {
    const struct strided *inputs[] = {&args->x, &args->y, &args->z, &args->g};
    double bytes = strided_bytes(args->dtype, &args->walk, &args->out);
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        size_t first = 0;
        while (inputs[first]->data != inputs[i]->data)
            first++;
        bytes += first == i ? strided_bytes(args->dtype, &args->walk, inputs[i]) : 0;
    }
    return bytes;
}

static inline double compare_traffic(const struct compare_args *args) {
    return strided_bytes(NEAP_BOOL, &args->walk, &args->out) +
           strided_bytes(args->dtype, &args->walk, &args->x) +
           strided_bytes(args->dtype, &args->walk, &args->y);
}

static inline double where_traffic(const struct where_args *args) {
    return strided_bytes(args->dtype, &args->walk, &args->out) +
           strided_bytes(NEAP_BOOL, &args->walk, &args->condition) +
           strided_bytes(args->dtype, &args->walk, &args->x) +
           strided_bytes(args->dtype, &args->walk, &args->y);
}

static inline double find_nan_traffic(const struct find_nan_args *args) {
    return strided_bytes(args->dtype, &args->walk, &args->x);
}

static inline double reduce_traffic(const struct reduce_args *args) {
    bool finds = args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN;
    int64_t results = args->outer * args->inner;
    return array_bytes(args->dtype, results * args->length) +
           (1 + args->accumulate) * array_bytes(finds ? NEAP_I64 : args->dtype, results);
}

static inline double matmul_traffic(const struct matmul_args *args) {
    int64_t a = (args->a.batch_stride ? args->batches : 1) * args->m * args->k;
    int64_t b = (args->b.batch_stride ? args->batches : 1) * args->k * args->n;
    int64_t out = args->batches * args->m * args->n;
    return array_bytes(args->dtype, a + b + (1 + args->accumulate) * out);
}

/* Only the part of the table that is picked. */
static inline double gather_traffic(const struct gather_args *args) {
    int64_t rows = args->outer * args->picks;
    return 2 * array_bytes(args->dtype, rows * args->inner) +
           array_bytes(args->index_dtype, args->whole_rows ? rows : rows * args->inner);
}

static inline double scatter_add_traffic(const struct gather_args *args) {
    return gather_traffic(args) + array_bytes(args->dtype, args->outer * args->picks * args->inner);
}

static inline double softmax_traffic(const struct softmax_args *args) {
    return (args->dx ? 3 : 2) * array_bytes(args->dtype, args->rows * args->width);
}

static inline double norm_traffic(const struct norm_args *args) {
    return (2 + PRESENT(args->dx)) * array_bytes(args->dtype, args->rows * args->width);
}

static inline double dropout_traffic(const struct dropout_args *args) {
    return 2 * array_bytes(args->dtype, args->count);
}

static inline double random_traffic(const struct random_args *args) {
    return array_bytes(args->dtype, args->count);
}

static inline double cross_entropy_traffic(const struct cross_entropy_args *args) {
    return (1 + PRESENT(args->dlogits)) * array_bytes(args->dtype, args->rows * args->classes);
}

static inline double attention_traffic(const struct attention_args *args) {
    int64_t steps = args->heads * args->queries + args->key_heads * args->keys;
    return (args->dout.data ? 4 : 2) * array_bytes(args->dtype, args->batch * steps * args->width);
}

static inline double rotary_traffic(const struct rotary_args *args) {
    return 2 * array_bytes(args->dtype, args->batch * args->heads * args->steps * args->width);
}

static inline double stream_add_traffic(const struct stream_add_args *args) {
    return array_bytes(args->dtype, args->count) + 2 * array_bytes(NEAP_I64, args->count);
}

static inline double stream_read_traffic(const struct stream_read_args *args) {
    return array_bytes(args->dtype, args->count) +
           (1 + PRESENT(args->other)) * array_bytes(NEAP_I64, args->count);
}

static inline double checksum_traffic(const struct checksum_args *args) {
    return array_bytes(NEAP_I32, args->count);
}

static inline double verify_traffic(const struct verify_args *args) {
    return 2 * array_bytes(args->dtype, args->count);
}

static inline double item_traffic(const struct update_settings *settings,
                                  const struct update_item *item) {
    double weight = array_bytes(settings->dtype, item->count);
    double moment = settings->format == MOMENTS_PLAIN
                        ? weight
                        : (double)packed_bytes(settings->format, item->count);
    return 3 * weight + 2 * moment * PRESENT(item->first_moment, item->second_moment);
}

static inline double square_sum_traffic(const struct update_args *args) {
    double bytes = 0;
    for (int i = 0; i < args->item_count; i++)
        bytes += array_bytes(args->settings.dtype, args->items[i].count);
    return bytes;
}

static inline double update_traffic(const struct update_args *args) {
    double bytes = 0;
    for (int i = 0; i < args->item_count; i++)
        bytes += item_traffic(&args->settings, &args->items[i]);
    return bytes;
}

static inline double adafactor_traffic(const struct adafactor_args *args) {
    return 3 * array_bytes(args->settings.dtype, args->item.count);
}

static inline double find_slots_traffic(const struct find_slots_args *args) {
    return array_bytes(NEAP_I64, args->count) + array_bytes(NEAP_I32, args->count);
}

/* The reserve counts as neap's own kernels lay it out. */
static inline double recurrent_traffic(const struct recurrent_args *args) {
    int64_t rows = args->steps * args->batch, gates = gate_count(args->cell) * args->hidden;
    int64_t inputs = (1 + PRESENT(args->dx)) * rows * args->in;
    int64_t outputs = PRESENT(args->dh ? args->dy : args->y) * rows * args->hidden;
    int64_t weights = (1 + 2 * PRESENT(args->dinput_weight)) * gates * args->in +
                      (1 + 2 * PRESENT(args->drecurrent_weight)) * gates * args->hidden;
    return array_bytes(args->dtype, inputs + outputs + weights + cell_reserve_of(args).count);
}

static inline double length_mask_traffic(const struct length_mask_args *args) {
    return array_bytes(NEAP_BOOL, args->steps * args->batch);
}

static inline double cumsum_traffic(const struct axis_args *args) {
    return 2 * array_bytes(args->dtype, args->outer * args->length * args->inner);
}

static inline double top_k_traffic(const struct top_k_args *args) {
    return array_bytes(args->dtype, args->rows * args->width) +
           array_bytes(NEAP_I64, args->rows * args->k);
}

static inline double range_traffic(const struct range_args *args) {
    return array_bytes(args->dtype, args->count);
}

static inline double convolution_traffic(const struct convolution_args *args) {
    const struct convolution_shape *shape = &args->shape;
    int64_t image = shape->in_channels * in_plane(&shape->sliding) +
                    shape->out_channels * out_plane(&shape->sliding);
    int64_t weight =
        shape->out_channels * shape->in_channels / shape->groups * tap_count(&shape->sliding);
    return array_bytes(args->dtype, shape->batch * image + (1 + PRESENT(args->dweight)) * weight);
}

static inline double pool_traffic(const struct pool_args *args) {
    int64_t outputs = args->planes * out_plane(&args->sliding);
    return array_bytes(args->dtype, args->planes * in_plane(&args->sliding) + outputs) +
           PRESENT(args->winners) * array_bytes(NEAP_I32, outputs);
}

static inline double resample_traffic(const struct resample_args *args) {
    return array_bytes(args->dtype, args->outer * (args->axis.in + args->axis.out) * args->inner);
}

static inline double channel_norm_traffic(const struct channel_norm_args *args) {
    return (2 + PRESENT(args->dx)) *
           array_bytes(args->dtype, args->batch * args->channels * args->plane);
}

/* Kernels that count as another one does. */
#define softmax_backward_traffic softmax_traffic
#define norm_backward_traffic norm_traffic
#define cross_entropy_backward_traffic cross_entropy_traffic
#define attention_backward_traffic attention_traffic
#define recurrent_backward_traffic recurrent_traffic
#define flip_traffic cumsum_traffic
#define convolution_backward_input_traffic convolution_traffic
#define convolution_backward_weight_traffic convolution_traffic
#define pool_backward_traffic pool_traffic
#define resample_backward_traffic resample_traffic
#define channel_norm_backward_traffic channel_norm_traffic

#endif
