/* The optimizers' kernels. Tasks share out the elements of all parameters as if they were one
 * array, so that a whole update wakes the threads once. */
#include "tensor/cpu/tuned.h"

#include "neap/context.h"

static int64_t count_elements(const struct update_args *args) {
    int64_t count = 0;
    for (int64_t n = 0; n < args->item_count; n++)
        count += args->items[n].count;
    return count;
}

/* The part of an item that lies in a share, which then becomes relative to the next item. */
static struct range take_part(struct range *share, const struct update_item *item) {
    struct range part = {most(share->first, 0), least(share->end, item->count)};
    *share = (struct range){share->first - item->count, share->end - item->count};
    return part;
}

/* In f64, where the square of a float can neither overflow nor vanish. */
static double sum_of_squares(const float *x, struct range part) {
    double sums[CACHE_LINE] = {0}, total = 0;
    int64_t i = part.first;
    for (; i + CACHE_LINE <= part.end; i += CACHE_LINE)
        for (int j = 0; j < CACHE_LINE; j++)
            sums[j] += (double)x[i + j] * x[i + j];
    for (; i < part.end; i++)
        total += (double)x[i] * x[i];
    for (int j = 0; j < CACHE_LINE; j++)
        total += sums[j];
    return total;
}

struct square_sum {
    const struct update_args *args;
    double *sums; /* one for each task */
};

static void square_sum_task(const void *square_sum, struct task task) {
    const struct square_sum *job = square_sum;
    const struct update_args *args = job->args;
    struct range share = share_of(task, count_elements(args), CACHE_LINE);
    double sum = 0;
    for (int64_t n = 0; n < args->item_count; n++)
        sum += sum_of_squares(args->items[n].gradient, take_part(&share, &args->items[n]));
    job->sums[task.index] = sum;
}

void TUNED(square_sum)(struct device *device, const struct update_args *args, void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_square_sum(device, args, scratch);
        return;
    }
    double sums[NEAP_MAX_THREADS];
    int tasks = tasks_for(device, count_elements(args), 1);
    run_tasks(device, tasks, square_sum_task, &(struct square_sum){args, sums});
    *args->square_sum = 0;
    for (int task = 0; task < tasks; task++)
        *args->square_sum += sums[task];
}

/* The settings for one item in f32, with what can be worked out once. */
struct step {
    enum update_rule rule;
    bool nesterov, eps_inside_root;
    float *first_moment, *second_moment;
    float beta1, beta2, rest1, rest2, eps, first_factor, root_factor;
};

/* moment = decay * moment + addend */
VECTOR_INLINE floats advance(float *moment, int64_t count, float decay, floats addend) {
    floats value = multiply_add(splat(decay), load_up_to(moment, count), addend);
    store_up_to(moment, value, count);
    return value;
}

VECTOR_INLINE floats direction(const struct step *step, int64_t i, int64_t count, floats g) {
    if (step->rule == UPDATE_SGD) {
        if (!step->first_moment)
            return g;
        floats m = advance(step->first_moment + i, count, step->beta1, g);
        return step->nesterov ? multiply_add(splat(step->beta1), m, g) : m;
    }
    floats v = advance(step->second_moment + i, count, step->beta2, step->rest2 * g * g);
    if (step->rule == UPDATE_ADAM) {
        floats m = advance(step->first_moment + i, count, step->beta1, step->rest1 * g);
        return m * step->first_factor / (square_root(v) * step->root_factor + step->eps);
    }
    floats d =
        g / (step->eps_inside_root ? square_root(v + step->eps) : square_root(v) + step->eps);
    return step->first_moment ? advance(step->first_moment + i, count, step->beta1, d) : d;
}

static void update_part(const struct update_args *args, const struct update_item *item,
                        struct range part) {
    bool adam = args->rule == UPDATE_ADAM;
    const struct step step = {
        .rule = args->rule,
        .nesterov = args->nesterov,
        .eps_inside_root = args->eps_inside_root,
        .first_moment = item->first_moment,
        .second_moment = item->second_moment,
        .beta1 = (float)args->beta1,
        .beta2 = (float)args->beta2,
        .rest1 = (float)(1 - args->beta1),
        .rest2 = (float)(1 - args->beta2),
        .eps = (float)args->eps,
        .first_factor = adam ? (float)(1 / item->first_correction) : 1,
        .root_factor = adam ? (float)(1 / sqrt(item->second_correction)) : 1,
    };
    float clip = (float)clip_factor(args->clip_norm, *args->square_sum);
    float lr = (float)item->lr, l2 = (float)item->l2, keep = (float)item->keep;
    const float *gradients = item->gradient;
    float *weights = item->weight;
    for (int64_t i = part.first, left = part.end - i; left > 0; i += LANES, left -= LANES) {
        floats weight = load_up_to(weights + i, left);
        floats g = multiply_add(load_up_to(gradients + i, left), splat(clip), l2 * weight);
        floats change = -lr * direction(&step, i, left, g);
        store_up_to(weights + i, multiply_add(weight, splat(keep), change), left);
    }
}

static void update_task(const void *job, struct task task) {
    const struct update_args *args = job;
    struct range share = share_of(task, count_elements(args), CACHE_LINE);
    for (int64_t n = 0; n < args->item_count; n++)
        update_part(args, &args->items[n], take_part(&share, &args->items[n]));
}

void TUNED(update)(struct device *device, const struct update_args *args, void *scratch) {
    if (args->dtype != NEAP_F32)
        reference_update(device, args, scratch);
    else if (args->fault->code == FAULT_NONE && isfinite(*args->square_sum))
        run_tasks(device, tasks_for(device, count_elements(args), 1), update_task, args);
}
