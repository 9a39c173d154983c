/* Softmax and cross-entropy, a row at a time. */
#include "tensor/cpu/row.h"
#include "tensor/cpu/vector_math.h"

/* An element with an exponential costs about as much as this many without. */
enum { EXP_COST = 2 };

struct shifted_row {
    const float *x;
    float largest;
    float *exponentials; /* where to keep them, or NULL */
};

static inline floats exponential_term(const void *shifted_row, int64_t column, int64_t count) {
    const struct shifted_row *row = shifted_row;
    floats term = vector_exp(load_up_to(row->x + column, count) - row->largest);
    if (row->exponentials)
        store_up_to(row->exponentials + column, term, count);
    return term;
}

__attribute__((flatten)) static double sum_exponentials(struct shifted_row row, int64_t width) {
    return row_sum(exponential_term, &row, width);
}

static void softmax_row(const float *x, float *y, int64_t width, bool logarithm) {
    float largest = row_largest(x, width);
    double sum = sum_exponentials((struct shifted_row){x, largest, logarithm ? NULL : y}, width);
    float factor = (float)(1 / sum), log_sum = logarithm ? (float)log(sum) : 0;
    for (int64_t j = 0, left = width; left > 0; j += LANES, left -= LANES) {
        floats result = logarithm ? load_up_to(x + j, left) - largest - log_sum
                                  : load_up_to(y + j, left) * factor;
        store_up_to(y + j, result, left);
    }
}

static void softmax_task(const void *job, struct task task) {
    const struct softmax_args *args = job;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t at = rows.first * args->width; at < rows.end * args->width; at += args->width)
        softmax_row((const float *)args->x + at, (float *)args->y + at, args->width,
                    args->logarithm);
}

void TUNED(softmax)(struct device *device, const struct softmax_args *args, void *scratch) {
    if (args->dtype == NEAP_F32)
        run_tasks(device, tasks_for(device, args->rows, EXP_COST * args->width), softmax_task,
                  args);
    else
        reference_softmax(device, args, scratch);
}

struct softmax_gradient {
    const float *y, *dy;
    float *dx;
};

static inline floats weighted_term(const void *gradient, int64_t column, int64_t count) {
    const struct softmax_gradient *row = gradient;
    return load_up_to(row->y + column, count) * load_up_to(row->dy + column, count);
}

static void softmax_backward_row(struct softmax_gradient row, int64_t width, bool logarithm) {
    float sum = (float)(logarithm ? row_sum(plain_term, row.dy, width)
                                  : row_sum(weighted_term, &row, width));
    for (int64_t j = 0, left = width; left > 0; j += LANES, left -= LANES) {
        floats y = load_up_to(row.y + j, left), dy = load_up_to(row.dy + j, left);
        store_up_to(row.dx + j, logarithm ? dy - vector_exp(y) * sum : y * (dy - sum), left);
    }
}

static void softmax_backward_task(const void *job, struct task task) {
    const struct softmax_args *args = job;
    const float *y = args->y, *dy = args->dy;
    float *dx = args->dx;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t at = rows.first * args->width; at < rows.end * args->width; at += args->width)
        softmax_backward_row((struct softmax_gradient){y + at, dy + at, dx + at}, args->width,
                             args->logarithm);
}

void TUNED(softmax_backward)(struct device *device, const struct softmax_args *args,
                             void *scratch) {
    if (args->dtype == NEAP_F32)
        run_tasks(device, tasks_for(device, args->rows, args->width), softmax_backward_task, args);
    else
        reference_softmax_backward(device, args, scratch);
}

static int64_t target_of(const struct cross_entropy_args *args, int64_t row) {
    return load_integer(args->target_dtype, args->targets, row);
}

static bool is_scored(const struct cross_entropy_args *args, int64_t target) {
    return target != args->ignore_index && target >= 0 && target < args->classes;
}

static void cross_entropy_task(const void *job, struct task task) {
    const struct cross_entropy_args *args = job;
    float *losses = args->losses, *log_sums = args->log_sums;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *logits = (const float *)args->logits + row * args->classes;
        float largest = row_largest(logits, args->classes);
        double rest =
            log(sum_exponentials((struct shifted_row){logits, largest, NULL}, args->classes));
        int64_t target = target_of(args, row);
        losses[row] =
            is_scored(args, target) ? (float)((double)largest - logits[target] + rest) : 0;
        log_sums[2 * row] = largest;
        log_sums[2 * row + 1] = (float)rest;
    }
}

void TUNED(cross_entropy)(struct device *device, const struct cross_entropy_args *args,
                          void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_cross_entropy(device, args, scratch);
        return;
    }
    run_tasks(device, tasks_for(device, args->rows, EXP_COST * args->classes), cross_entropy_task,
              args);
    for (int64_t row = 0; row < args->rows; row++) {
        int64_t target = target_of(args, row);
        if (target != args->ignore_index && !is_scored(args, target))
            fault_raise(args->fault, FAULT_INDEX, target, args->classes);
    }
}

static void cross_entropy_backward_row(const struct cross_entropy_args *args, int64_t row) {
    const float *logits = (const float *)args->logits + row * args->classes;
    float *dlogits = (float *)args->dlogits + row * args->classes;
    int64_t target = target_of(args, row);
    if (!is_scored(args, target)) {
        memset(dlogits, 0, (size_t)args->classes * sizeof *dlogits);
        return;
    }
    const float *log_sum = (const float *)args->log_sums + 2 * row;
    float largest = log_sum[0], rest = log_sum[1], dloss = ((const float *)args->dlosses)[row];
    for (int64_t j = 0, left = args->classes; left > 0; j += LANES, left -= LANES)
        store_up_to(dlogits + j, dloss * vector_exp(load_up_to(logits + j, left) - largest - rest),
                    left);
    dlogits[target] = dloss * expm1f(logits[target] - largest - rest);
}

static void cross_entropy_backward_task(const void *job, struct task task) {
    const struct cross_entropy_args *args = job;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row++)
        cross_entropy_backward_row(args, row);
}

void TUNED(cross_entropy_backward)(struct device *device, const struct cross_entropy_args *args,
                                   void *scratch) {
    if (args->dtype == NEAP_F32)
        run_tasks(device, tasks_for(device, args->rows, EXP_COST * args->classes),
                  cross_entropy_backward_task, args);
    else
        reference_cross_entropy_backward(device, args, scratch);
}
