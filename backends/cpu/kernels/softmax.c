/* Softmax and cross-entropy, a row at a time. */
#include "backends/cpu/simd/row.h"
#include "backends/cpu/simd/vector_math.h"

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

static float class_weight(const float *weights, int64_t j) {
    return weights ? weights[j] : 1;
}

static inline floats class_weights_from(const float *weights, int64_t column, int64_t count) {
    return weights ? load_up_to(weights + column, count) : splat(1);
}

struct weighted_row {
    const float *logits, *weights;
    float largest;
};

static inline floats weighted_gap_term(const void *weighted_row, int64_t column, int64_t count) {
    const struct weighted_row *row = weighted_row;
    return class_weights_from(row->weights, column, count) *
           (row->largest - load_up_to(row->logits + column, count));
}

/* `all_weight` is the sum of the classes' weights. */
static struct row_score score_row(const struct cross_entropy_args *args, int64_t row,
                                  double all_weight) {
    const float *logits = (const float *)args->logits + row * args->classes;
    if (!is_scored(args, target_of(args, row)))
        return (struct row_score){0};
    int64_t target = target_of(args, row) - args->first_class;
    float largest = row_largest(logits, args->classes);
    struct row_score score = {
        .largest = largest,
        .rest = log(sum_exponentials((struct shifted_row){logits, largest, NULL}, args->classes))};
    if (target >= 0 && target < args->classes) {
        score.weight = class_weight(args->class_weights, target);
        score.mass = (1 - args->smoothing) * score.weight;
        score.loss = score.mass * (score.largest - logits[target] + score.rest);
    }
    if (args->smoothing > 0) {
        struct weighted_row gaps = {logits, args->class_weights, largest};
        double spread = args->smoothing / (double)args->all_classes;
        score.loss +=
            spread * (row_sum(weighted_gap_term, &gaps, args->classes) + all_weight * score.rest);
        score.mass += spread * all_weight;
    }
    return score;
}

static void cross_entropy_backward_row(const struct cross_entropy_args *args, int64_t row) {
    const float *logits = (const float *)args->logits + row * args->classes;
    float *dlogits = (float *)args->dlogits + row * args->classes;
    int64_t target = target_of(args, row);
    if (!is_scored(args, target)) {
        memset(dlogits, 0, (size_t)args->classes * sizeof *dlogits);
        return;
    }
    const float *statistics = (const float *)args->statistics + row * ROW_STATISTICS;
    const float *weights = args->class_weights;
    float largest = statistics[ROW_LARGEST], rest = statistics[ROW_REST];
    float mass = statistics[ROW_MASS], dloss = ((const float *)args->dlosses)[row];
    float spread = (float)(args->smoothing / (double)args->all_classes);
    target -= args->first_class;
    bool has_target = target >= 0 && target < args->classes;
    float own = has_target ? logits[target] : 0;
    for (int64_t j = 0, left = args->classes; left > 0; j += LANES, left -= LANES) {
        floats probability = vector_exp(load_up_to(logits + j, left) - largest - rest);
        floats shares = spread * class_weights_from(weights, j, left);
        store_up_to(dlogits + j, dloss * (mass * probability - shares), left);
    }
    if (!has_target)
        return;
    /* Apart from the others, since a probability near 1 loses its digits when 1 is taken off. */
    float share = class_weight(weights, target) * ((float)(1 - args->smoothing) + spread);
    dlogits[target] = dloss * (mass * expm1f(own - largest - rest) + (mass - share));
}

static void cross_entropy_task(const void *job, struct task task) {
    const struct cross_entropy_args *args = job;
    double all_weight = args->class_weights
                            ? row_sum(plain_term, args->class_weights, args->classes)
                            : (double)args->classes;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        reference_keep_score(args, row, score_row(args, row, all_weight));
        if (args->dlogits)
            cross_entropy_backward_row(args, row);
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
            fault_raise(args->fault, FAULT_INDEX, target, args->all_classes);
    }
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
