/* Reference softmax and cross-entropy. */
#include "backends/reference/reference.h"

/* log(sum(exp(x))) is largest + rest. Apart, a huge largest cannot swallow the rest. */
struct log_sum {
    double largest, rest;
};

/* The elements that are normalised together. */
struct line {
    int64_t first, end, step;
};

static struct log_sum log_sum_exp(neap_dtype dtype, const void *x, struct line line) {
    double largest = -INFINITY, sum = 0;
    for (int64_t j = line.first; j < line.end; j += line.step)
        largest = fmax(largest, load_real(dtype, x, j));
    for (int64_t j = line.first; j < line.end; j += line.step)
        sum += exp(load_real(dtype, x, j) - largest);
    return (struct log_sum){largest, log(sum)};
}

static struct line line_at(const struct softmax_args *args, int64_t index) {
    int64_t slab = args->width * args->inner,
            first = index / args->inner * slab + index % args->inner;
    return (struct line){first, first + slab, args->inner};
}

void reference_softmax(struct device *device, const struct softmax_args *args, void *scratch) {
    for (int64_t i = 0; i < args->rows * args->inner; i++) {
        struct line line = line_at(args, i);
        struct log_sum total = log_sum_exp(args->dtype, args->x, line);
        for (int64_t j = line.first; j < line.end; j += line.step) {
            double log_y = load_real(args->dtype, args->x, j) - total.largest - total.rest;
            store_real(args->dtype, args->y, j, args->logarithm ? log_y : exp(log_y));
        }
    }
}

void reference_softmax_backward(struct device *device, const struct softmax_args *args,
                                void *scratch) {
    neap_dtype dtype = args->dtype;
    for (int64_t i = 0; i < args->rows * args->inner; i++) {
        struct line line = line_at(args, i);
        double sum = 0;
        for (int64_t j = line.first; j < line.end; j += line.step)
            sum += load_real(dtype, args->dy, j) *
                   (args->logarithm ? 1 : load_real(dtype, args->y, j));
        for (int64_t j = line.first; j < line.end; j += line.step) {
            double y = load_real(dtype, args->y, j), dy = load_real(dtype, args->dy, j);
            store_real(dtype, args->dx, j, args->logarithm ? dy - exp(y) * sum : y * (dy - sum));
        }
    }
}

static double class_weight(const struct cross_entropy_args *args, int64_t j) {
    return args->class_weights ? load_real(args->dtype, args->class_weights, j) : 1;
}

static double share_of_class(const struct cross_entropy_args *args, int64_t j, int64_t target) {
    return class_weight(args, j) *
           ((1 - args->smoothing) * (j == target) + args->smoothing / (double)args->all_classes);
}

void reference_keep_score(const struct cross_entropy_args *args, int64_t row,
                          struct row_score score) {
    neap_dtype dtype = args->dtype;
    int64_t at = row * ROW_STATISTICS;
    if (args->first_class > 0)
        score = join_scores((struct row_score){load_real(dtype, args->statistics, at + ROW_LARGEST),
                                               load_real(dtype, args->statistics, at + ROW_REST),
                                               load_real(dtype, args->statistics, at + ROW_MASS),
                                               load_real(dtype, args->losses, row),
                                               load_real(dtype, args->row_weights, row)},
                            score);
    store_real(dtype, args->losses, row, score.loss);
    store_real(dtype, args->row_weights, row, score.weight);
    store_real(dtype, args->statistics, at + ROW_LARGEST, score.largest);
    store_real(dtype, args->statistics, at + ROW_REST, score.rest);
    store_real(dtype, args->statistics, at + ROW_MASS, score.mass);
}

static struct row_score score_row(const struct cross_entropy_args *args, int64_t row,
                                  int64_t target) {
    int64_t first = row * args->classes;
    struct log_sum total =
        log_sum_exp(args->dtype, args->logits, (struct line){first, first + args->classes, 1});
    struct row_score score = {.largest = total.largest, .rest = total.rest};
    for (int64_t j = 0; j < args->classes; j++) {
        if (j != target && args->smoothing == 0) /* its logit may be minus infinity */
            continue;
        double share = share_of_class(args, j, target);
        score.loss +=
            share * (total.largest - load_real(args->dtype, args->logits, first + j) + total.rest);
        score.mass += share;
        score.weight += j == target ? class_weight(args, j) : 0;
    }
    return score;
}

void reference_cross_entropy(struct device *device, const struct cross_entropy_args *args,
                             void *scratch) {
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t target = load_integer(args->target_dtype, args->targets, row);
        if (!is_scored(args, target) && target != args->ignore_index)
            fault_raise(args->fault, FAULT_INDEX, target, args->all_classes);
        reference_keep_score(args, row,
                             is_scored(args, target)
                                 ? score_row(args, row, target - args->first_class)
                                 : (struct row_score){0});
    }
    if (args->dlogits)
        reference_cross_entropy_backward(device, args, scratch);
}

void reference_cross_entropy_backward(struct device *device, const struct cross_entropy_args *args,
                                      void *scratch) {
    neap_dtype dtype = args->dtype;
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t target = load_integer(args->target_dtype, args->targets, row);
        double largest = load_real(dtype, args->statistics, row * ROW_STATISTICS + ROW_LARGEST);
        double rest = load_real(dtype, args->statistics, row * ROW_STATISTICS + ROW_REST);
        double mass = load_real(dtype, args->statistics, row * ROW_STATISTICS + ROW_MASS);
        double dloss = load_real(dtype, args->dlosses, row);
        for (int64_t j = 0; j < args->classes; j++) {
            int64_t at = row * args->classes + j;
            double probability = exp(load_real(dtype, args->logits, at) - largest - rest);
            double slope =
                mass * probability -
                share_of_class(args, j, is_scored(args, target) ? target - args->first_class : -1);
            store_real(dtype, args->dlogits, at, is_scored(args, target) ? dloss * slope : 0);
        }
    }
}
