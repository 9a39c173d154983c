/* The optimizers' kernels. The rules in kernels.h hold here too. Whatever changes from one step to
 * the next is in device memory, so the same launches can serve every step. */
#ifndef NEAP_BACKENDS_KERNELS_UPDATE_H
#define NEAP_BACKENDS_KERNELS_UPDATE_H

#include "backends/kernels/fault.h"
#include "backends/kernels/gpu_scratch.h"
#include "backends/kernels/math/moments.h"
#include "neap/tensor.h"

enum update_rule { UPDATE_SGD, UPDATE_ADAM, UPDATE_RMSPROP, UPDATE_ADAFACTOR };

struct schedule {
    int64_t warmup_steps, cosine_steps;
    double final_fraction;
};

/* What the launches of one step share. */
struct update_tally {
    double lr;         /* before the schedule */
    double square_sum; /* of the gradients so far */
    int64_t applied;   /* parameters so far */
};

struct update_settings {
    neap_dtype dtype;
    enum update_rule rule;
    enum moment_format format; /* packed ones go with f32 */
    bool nesterov, eps_inside_root, decouples_decay, skips_untouched_rows;
    double beta1, beta2, eps, clip_norm;
    double beta2_decay, eps2, update_clip; /* Adafactor's */
    struct schedule schedule;
    const int64_t *steps_done;
    struct update_tally *tally;
    const struct fault *fault;
};

enum { UNTOUCHED = -1 };

/* One parameter. If it has `slots`, it is rows of `width`, and the gradient of row r is row
 * slots[r] of `gradient`, or zeros for UNTOUCHED. State that the rule does not use is NULL. */
struct update_item {
    int64_t count, width;
    const void *gradient;
    const int32_t *slots;
    void *weight, *first_moment, *second_moment;
    int64_t *updates; /* how many it has had */
    double lr_scale, weight_decay;
};

enum { UPDATE_ITEMS = 256 }; /* which fit in the 32,764 bytes of a GPU kernel's arguments */

/* square_sum: adds the squares of the first `count` elements of each `gradient` to the tally,
 *             without overflow for f32.
 * update:     does nothing unless may_update. Otherwise, with each item's take_rates,
 *
 *                 g = gradient * clip + l2 * weight
 *                 weight = weight * keep - lr * direction
 *
 *             where, for moments m and v, the direction is
 *
 *     SGD      m = beta1 m + g; then nesterov ? g + beta1 m : m; or g without m
 *     Adam     m = beta1 m + (1 - beta1) g; v = beta2 v + (1 - beta2) g^2;
 *              (m / first_correction) / (sqrt(v / second_correction) + eps)
 *     RMSprop  v as for Adam; d = g / (eps_inside_root ? sqrt(v + eps) : sqrt(v) + eps);
 *              m = beta1 m + d; or d without m
 *
 * Moments are packed after they have been used. The tally counts the items as applied. */
struct update_args {
    struct update_settings settings;
    int item_count;
    struct update_item items[UPDATE_ITEMS];
};

/* The same for Adafactor and one parameter [batches, rows, columns] with a dense gradient. Each
 * moment moves `fresh_share` of the way to a mean of g^2: the first [batches, rows] along a row,
 * and the second [batches, columns] along a column. Then
 *
 *     v = first * second / max(the batch's mean of first, eps);  u = g / sqrt(max(v, eps^2))
 *     direction = u * max(eps2, rms(weight)) / max(1, rms(u) / update_clip)
 *
 * Without a first moment the parameter is a single row, and v = second. */
struct adafactor_args {
    struct update_settings settings;
    struct update_item item;
    int64_t batches, rows, columns;
};

/* slots[r] = the first i with indices[i] == r, for those of the `rows` that have one. The others
 * keep the UNTOUCHED that they start with. An index out of range is skipped. */
struct find_slots_args {
    int64_t count, rows;
    const int64_t *indices;
    int32_t *slots;
};

/* For the update after `done` others. The first after the warm-up runs at the full rate, as in
 * PyTorch. */
KERNEL_INLINE double schedule_factor(struct schedule schedule, int64_t done) {
    if (done < schedule.warmup_steps)
        return (double)(done + 1) / (double)schedule.warmup_steps;
    if (schedule.cosine_steps == 0)
        return 1;
    double angle = 3.141592653589793 * (double)(done - schedule.warmup_steps);
    double remaining =
        done < schedule.cosine_steps
            ? (1 + cos(angle / (double)(schedule.cosine_steps - schedule.warmup_steps))) / 2
            : 0;
    return schedule.final_fraction + (1 - schedule.final_fraction) * remaining;
}

KERNEL_INLINE bool may_update(const struct update_settings *settings) {
    return settings->fault->code == FAULT_NONE && isfinite(settings->tally->square_sum);
}

struct update_rates {
    double clip, lr, l2, keep;
    double first_correction, second_correction; /* Adam's */
    double fresh_share;                         /* Adafactor's */
    uint32_t step;                              /* for the dither */
};

/* Counts one more update of the item, and gives its rates. Clipping is PyTorch's, with its guard
 * against dividing by zero. */
KERNEL_INLINE struct update_rates take_rates(const struct update_settings *settings,
                                             const struct update_item *item) {
    const struct update_tally *tally = settings->tally;
    int64_t step = item->updates ? ++*item->updates : 1;
    double clip = settings->clip_norm / (sqrt(tally->square_sum) + 1e-6);
    double lr =
        tally->lr * schedule_factor(settings->schedule, *settings->steps_done) * item->lr_scale;
    bool is_adam = settings->rule == UPDATE_ADAM, is_adafactor = settings->rule == UPDATE_ADAFACTOR;
    struct update_rates rates;
    rates.clip = settings->clip_norm > 0 && clip < 1 ? clip : 1;
    rates.lr = is_adafactor ? fmin(lr, 1 / sqrt((double)step)) : lr;
    rates.l2 = settings->decouples_decay ? 0 : item->weight_decay;
    rates.keep = settings->decouples_decay ? 1 - lr * item->weight_decay : 1;
    rates.first_correction = is_adam ? 1 - pow(settings->beta1, (double)step) : 1;
    rates.second_correction = is_adam ? 1 - pow(settings->beta2, (double)step) : 1;
    rates.fresh_share = is_adafactor ? pow((double)step, settings->beta2_decay) : 0;
    rates.step = (uint32_t)step;
    return rates;
}

/* Where element i's gradient is, or UNTOUCHED. */
KERNEL_INLINE int64_t gradient_offset(const struct update_item *item, int64_t i) {
    if (!item->slots)
        return i;
    int64_t slot = item->slots[i / item->width];
    return slot == UNTOUCHED ? slot : slot * item->width + i % item->width;
}

/* What Adafactor multiplies u by, from the sums of squares of the weight and of u. */
KERNEL_INLINE double adafactor_scale(const struct adafactor_args *args, double of_weight,
                                     double of_u) {
    double count = (double)args->item.count;
    return fmax(args->settings.eps2, sqrt(of_weight / count)) /
           fmax(1.0, sqrt(of_u / count) / args->settings.update_clip);
}

HOST_INLINE struct cost square_sum_cost(const struct update_args *args) {
    double bytes = 0;
    for (int i = 0; i < args->item_count; i++)
        bytes += array_bytes(args->settings.dtype, args->items[i].count);
    return cost_of(0, bytes);
}

HOST_INLINE size_t square_sum_gpu_scratch(const struct update_args *args, struct gpu_traits gpu) {
    return (size_t)gpu.most_blocks * sizeof(double);
}

HOST_INLINE struct cost update_cost(const struct update_args *args) {
    double bytes = 0;
    for (const struct update_item *item = args->items; item < args->items + args->item_count;
         item++) {
        double weight = array_bytes(args->settings.dtype, item->count);
        double moment = args->settings.format == MOMENTS_PLAIN
                            ? weight
                            : (double)packed_bytes(args->settings.format, item->count);
        bytes +=
            3 * weight + 2 * moment * (present(item->first_moment) + present(item->second_moment));
    }
    return cost_of(0, bytes);
}

HOST_INLINE size_t update_gpu_scratch(const struct update_args *args, struct gpu_traits gpu) {
    return (size_t)args->item_count * sizeof(struct update_rates);
}

HOST_INLINE struct cost adafactor_cost(const struct adafactor_args *args) {
    return cost_of(0, 3 * array_bytes(args->settings.dtype, args->item.count));
}

enum { GPU_ADAFACTOR_SEGMENT = 1024 };

/* Its findings and a mean for each batch, and sums along rows, along columns and twice over all. */
HOST_INLINE size_t adafactor_gpu_scratch(const struct adafactor_args *args, struct gpu_traits gpu) {
    size_t element = element_bytes(args->settings.dtype);
    size_t bytes =
        GPU_ALIGNMENT + gpu_array_bytes(element, args->batches) +
        reduction_bytes(element, args->batches * args->columns, args->rows, GPU_COLUMN_SEGMENT) +
        2 * reduction_bytes(element, 1, args->item.count, GPU_ADAFACTOR_SEGMENT);
    if (args->item.first_moment)
        bytes += reduction_bytes(element, args->batches * args->rows, args->columns,
                                 GPU_ADAFACTOR_SEGMENT) +
                 reduction_bytes(element, args->batches, args->rows, GPU_ADAFACTOR_SEGMENT);
    return bytes;
}

HOST_INLINE struct cost find_slots_cost(const struct find_slots_args *args) {
    return cost_of(0, array_bytes(NEAP_I64, args->count) + array_bytes(NEAP_I32, args->count));
}

/* Without the items that are not in use. */
HOST_INLINE size_t update_argument_bytes(const void *args) {
    return offsetof(struct update_args, items) +
           (size_t)((const struct update_args *)args)->item_count * sizeof(struct update_item);
}

#define UPDATES .is_update = true
#define UPDATES_ITEMS UPDATES, .bytes_in_use = update_argument_bytes

#define FOR_EACH_UPDATE_KERNEL(KERNEL)                                                   \
    KERNEL(square_sum, update_args, square_sum_cost, NO_SCRATCH, SCRATCH, UPDATES_ITEMS) \
    KERNEL(update, update_args, update_cost, NO_SCRATCH, SCRATCH, UPDATES_ITEMS)         \
    KERNEL(adafactor, adafactor_args, adafactor_cost, NO_SCRATCH, SCRATCH, UPDATES)      \
    KERNEL(find_slots, find_slots_args, find_slots_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
