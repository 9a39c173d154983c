/* The optimizers' kernels. Tasks share out the blocks of all a launch's parameters as if they were
 * one array, so that it wakes the threads once. */
#include "backends/cpu/simd/tuned.h"

#include "neap/context.h"

static int64_t count_blocks(const struct update_args *args) {
    int64_t count = 0;
    for (int n = 0; n < args->item_count; n++)
        count += moment_blocks(args->items[n].count);
    return count;
}

/* The elements of an item that lie in a share of blocks, which then becomes relative to the next
 * item. */
static struct range take_part(struct range *share, const struct update_item *item) {
    struct range part = {most(share->first, 0) * MOMENT_BLOCK,
                         least(share->end * MOMENT_BLOCK, item->count)};
    int64_t blocks = moment_blocks(item->count);
    *share = (struct range){share->first - blocks, share->end - blocks};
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
    struct range share = share_of(task, count_blocks(args), 1);
    double sum = 0;
    for (int n = 0; n < args->item_count; n++)
        sum += sum_of_squares(args->items[n].gradient, take_part(&share, &args->items[n]));
    job->sums[task.index] = sum;
}

void TUNED(square_sum)(struct device *device, const struct update_args *args, void *scratch) {
    if (args->settings.dtype != NEAP_F32) {
        reference_square_sum(device, args, scratch);
        return;
    }
    double sums[NEAP_MAX_THREADS];
    int tasks = parts_for(count_blocks(args), MOMENT_BLOCK);
    run_tasks(device, tasks, square_sum_task, &(struct square_sum){args, sums});
    for (int task = 0; task < tasks; task++)
        args->settings.tally->square_sum += sums[task];
}

/* The settings for one item in f32, with what can be worked out once. */
struct step {
    const struct update_item *item;
    enum update_rule rule;
    enum moment_format format;
    bool nesterov, eps_inside_root, skips_untouched_rows;
    float beta1, beta2, rest1, rest2, eps, first_factor, root_factor, clip, lr, l2, keep;
    uint32_t number;
};

static struct step step_for(const struct update_settings *settings,
                            const struct update_item *item) {
    struct update_rates rates = take_rates(settings, item);
    return (struct step){.item = item,
                         .rule = settings->rule,
                         .format = settings->format,
                         .nesterov = settings->nesterov,
                         .eps_inside_root = settings->eps_inside_root,
                         .skips_untouched_rows = settings->skips_untouched_rows,
                         .beta1 = (float)settings->beta1,
                         .beta2 = (float)settings->beta2,
                         .rest1 = (float)(1 - settings->beta1),
                         .rest2 = (float)(1 - settings->beta2),
                         .eps = (float)settings->eps,
                         .first_factor = (float)(1 / rates.first_correction),
                         .root_factor = (float)(1 / sqrt(rates.second_correction)),
                         .clip = (float)rates.clip,
                         .lr = (float)rates.lr,
                         .l2 = (float)rates.l2,
                         .keep = (float)rates.keep,
                         .number = rates.step};
}

/* Either may be NULL. */
struct moments {
    float *first, *second;
};

static struct moments moments_from(struct moments moments, int64_t i) {
    return (struct moments){moments.first ? moments.first + i : NULL,
                            moments.second ? moments.second + i : NULL};
}

/* moment = decay * moment + addend */
VECTOR_INLINE floats advance(float *moment, int64_t count, float decay, floats addend) {
    floats value = multiply_add(splat(decay), load_up_to(moment, count), addend);
    store_up_to(moment, value, count);
    return value;
}

VECTOR_INLINE floats direction(const struct step *step, struct moments moments, int64_t i,
                               int64_t count, floats g) {
    if (!moments.second) { /* SGD */
        if (!moments.first)
            return g;
        floats m = advance(moments.first + i, count, step->beta1, g);
        return step->nesterov ? multiply_add(splat(step->beta1), m, g) : m;
    }
    floats v = advance(moments.second + i, count, step->beta2, step->rest2 * g * g);
    if (moments.first && step->rule == UPDATE_ADAM) {
        floats m = advance(moments.first + i, count, step->beta1, step->rest1 * g);
        return m * step->first_factor / (square_root(v) * step->root_factor + step->eps);
    }
    floats d =
        g / (step->eps_inside_root ? square_root(v + step->eps) : square_root(v) + step->eps);
    return moments.first ? advance(moments.first + i, count, step->beta1, d) : d;
}

/* NULL stands for gradients of zero. */
static void update_run(const struct step *given, float *weights, const float *gradients,
                       struct moments moments, int64_t count) {
    const struct step step = *given; /* or every store might have changed it */
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
        floats weight = load_up_to(weights + i, left);
        floats gradient = gradients ? load_up_to(gradients + i, left) : splat(0);
        floats g = multiply_add(gradient, splat(step.clip), step.l2 * weight);
        floats change = -step.lr * direction(&step, moments, i, left, g);
        store_up_to(weights + i, multiply_add(weight, splat(step.keep), change), left);
    }
}

/* The moments start at the part's first element. */
static void update_part(const struct step *step, struct range part, struct moments moments) {
    const struct update_item *item = step->item;
    float *weights = item->weight;
    const float *gradients = item->gradient;
    if (!item->slots) {
        update_run(step, weights + part.first, gradients + part.first, moments,
                   part.end - part.first);
        return;
    }
    int64_t width = item->width;
    for (int64_t row = part.first / width; row * width < part.end; row++) {
        int64_t slot = item->slots[row], first = most(part.first, row * width);
        if (slot != UNTOUCHED || !step->skips_untouched_rows)
            update_run(step, weights + first,
                       slot == UNTOUCHED ? NULL : gradients + (first + (slot - row) * width),
                       moments_from(moments, first - part.first),
                       least(part.end, (row + 1) * width) - first);
    }
}

static bool is_skipped(const struct step *step, struct range part) {
    const struct update_item *item = step->item;
    if (!item->slots || !step->skips_untouched_rows)
        return false;
    for (int64_t row = part.first / item->width; row * item->width < part.end; row++)
        if (item->slots[row] != UNTOUCHED)
            return false;
    return true;
}

/* Inlined with each format, which lets the compiler vectorise the loops of moments.h. */
VECTOR_INLINE __attribute__((flatten)) void
update_block(enum moment_format format, const struct step *step, struct range part) {
    const struct update_item *item = step->item;
    int64_t index = part.first / MOMENT_BLOCK;
    struct moment_block first = {format, FIRST_MOMENT, item->first_moment, item->count, index};
    struct moment_block second = {format, SECOND_MOMENT, item->second_moment, item->count, index};
    _Alignas(floats) float m[MOMENT_BLOCK], v[MOMENT_BLOCK];
    if (first.packed)
        unpack_block(first, m);
    if (second.packed)
        unpack_block(second, v);
    update_part(step, part, (struct moments){first.packed ? m : NULL, second.packed ? v : NULL});
    int shift = block_shift(format, second.packed ? v : NULL);
    if (first.packed)
        pack_block(first, m, step->number, shift);
    if (second.packed)
        pack_block(second, v, step->number, shift);
}

static void update_packed(const struct step *step, struct range part) {
    for (int64_t i = part.first; i < part.end; i += MOMENT_BLOCK) {
        struct range block = {i, least(i + MOMENT_BLOCK, part.end)};
        if (is_skipped(step, block))
            continue;
        if (step->format == MOMENTS_BF16)
            update_block(MOMENTS_BF16, step, block);
        else
            update_block(MOMENTS_INT8, step, block);
    }
}

struct update {
    const struct update_args *args;
    struct step steps[UPDATE_ITEMS];
};

static void update_task(const void *update, struct task task) {
    const struct update *job = update;
    struct range share = share_of(task, count_blocks(job->args), 1);
    for (int n = 0; n < job->args->item_count; n++) {
        const struct step *step = &job->steps[n];
        struct range part = take_part(&share, step->item);
        struct moments moments = {step->item->first_moment, step->item->second_moment};
        if (step->format != MOMENTS_PLAIN)
            update_packed(step, part);
        else if (part.first < part.end)
            update_part(step, part, moments_from(moments, part.first));
    }
}

void TUNED(update)(struct device *device, const struct update_args *args, void *scratch) {
    if (args->settings.dtype != NEAP_F32) {
        reference_update(device, args, scratch);
        return;
    }
    if (!may_update(&args->settings))
        return;
    struct update job = {.args = args};
    for (int n = 0; n < args->item_count; n++)
        job.steps[n] = step_for(&args->settings, &args->items[n]);
    run_tasks(device, tasks_for(device, count_blocks(args), MOMENT_BLOCK), update_task, &job);
    args->settings.tally->applied += args->item_count;
}

/* One store for each index, which leaves nothing to tune. */
void TUNED(find_slots)(struct device *device, const struct find_slots_args *args, void *scratch) {
    reference_find_slots(device, args, scratch);
}
