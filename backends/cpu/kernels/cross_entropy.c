/* Cross-entropy, a row at a time. */
#include "backends/cpu/kernels/exponentials.h"

static int64_t target_of(const struct cross_entropy_args *args, int64_t row) {
    return load_integer(args->target_dtype, args->targets, row);
}

static real class_weight(const real *weights, int64_t j) {
    return weights ? weights[j] : 1;
}

static inline reals class_weights_from(const real *weights, int64_t column, int64_t count) {
    return weights ? load_up_to(weights + column, count) : splat(1);
}

struct weighted_row {
    const real *logits, *weights;
    real largest;
};

static inline reals weighted_gap_term(const void *weighted_row, int64_t column, int64_t count) {
    const struct weighted_row *row = weighted_row;
    return class_weights_from(row->weights, column, count) *
           (row->largest - load_up_to(row->logits + column, count));
}

/* `all_weight` is the sum of the classes' weights. */
static struct row_score score_row(const struct cross_entropy_args *args, int64_t row,
                                  double all_weight) {
    const real *logits = (const real *)args->logits + row * args->classes;
    if (!is_scored(args, target_of(args, row)))
        return (struct row_score){0};
    int64_t target = target_of(args, row) - args->first_class;
    real largest = row_largest(logits, args->classes);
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
    const real *logits = (const real *)args->logits + row * args->classes;
    real *dlogits = (real *)args->dlogits + row * args->classes;
    int64_t target = target_of(args, row);
    if (!is_scored(args, target)) {
        memset(dlogits, 0, (size_t)args->classes * sizeof *dlogits);
        return;
    }
    const real *statistics = (const real *)args->statistics + row * ROW_STATISTICS;
    const real *weights = args->class_weights;
    real largest = statistics[ROW_LARGEST], rest = statistics[ROW_REST];
    real mass = statistics[ROW_MASS], dloss = ((const real *)args->dlosses)[row];
    real spread = (real)(args->smoothing / (double)args->all_classes);
    target -= args->first_class;
    bool has_target = target >= 0 && target < args->classes;
    real own = has_target ? logits[target] : 0;
    for (int64_t j = 0, left = args->classes; left > 0; j += LANES, left -= LANES) {
        reals probability = vector_exp(load_up_to(logits + j, left) - largest - rest);
        reals shares = spread * class_weights_from(weights, j, left);
        store_up_to(dlogits + j, dloss * (mass * probability - shares), left);
    }
    if (!has_target)
        return;
    /* Apart from the others, since a probability near 1 loses its digits when 1 is taken off. */
    real share = class_weight(weights, target) * ((real)(1 - args->smoothing) + spread);
    dlogits[target] =
        dloss * (mass * BY_DTYPE(expm1f, expm1)(own - largest - rest) + (mass - share));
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
    run_tasks(device,
              (args->class_weights ? few_tasks_for : tasks_for)(device, args->rows,
                                                                EXP_COST * args->classes),
              cross_entropy_task, args);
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
    run_tasks(device, tasks_for(device, args->rows, EXP_COST * args->classes),
              cross_entropy_backward_task, args);
}
