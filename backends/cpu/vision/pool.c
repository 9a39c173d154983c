/* Max and average pooling, one tap at a time over a block of planes that stays in cache. */
#include "backends/cpu/vision/reach.h"

enum { BLOCK_REALS = 1 << 12 };

/* One plane of each array. Backward reads and writes the gradients in their places. */
struct planes {
    real *x, *y;
    int32_t *winners;
    int32_t tap;
    const real *shares; /* for each output, 1 over the terms of its average */
};

static inline void add_run(const void *job, struct run run) {
    const struct planes *at = job;
    const real *restrict x = at->x + run.in;
    real *restrict y = at->y + run.out;
    for (int64_t i = 0; i < run.count; i++)
        y[i] += x[i * run.step];
}

static inline void spread_run(const void *job, struct run run) {
    const struct planes *at = job;
    real *restrict dx = at->x + run.in;
    const real *restrict dy = at->y + run.out, *restrict shares = at->shares + run.out;
    for (int64_t i = 0; i < run.count; i++)
        dx[i * run.step] += dy[i] * shares[i];
}

static inline void challenge_run(const void *job, struct run run) {
    const struct planes *at = job;
    const real *restrict x = at->x + run.in;
    real *restrict y = at->y + run.out;
    int32_t *restrict winners = at->winners + run.out, tap = at->tap;
    for (int64_t i = 0; i < run.count; i++) {
        real value = x[i * run.step], best = y[i];
        bool wins = (winners[i] == NO_WINNER) | (!isnan(best) & !(value <= best));
        y[i] = wins ? value : best;
        winners[i] = wins ? tap : winners[i];
    }
}

static inline void reward_run(const void *job, struct run run) {
    const struct planes *at = job;
    for (int64_t i = 0; i < run.count; i++) {
        const real outcomes[2] = {0, at->y[run.out + i]}; /* a branch would be mispredicted */
        at->x[run.in + i * run.step] += outcomes[at->winners[run.out + i] == at->tap];
    }
}

struct pool {
    const struct pool_args *args;
    struct planes first;
    bool is_backward;
};

static struct planes planes_at(const struct pool *job, int64_t plane) {
    const struct sliding *sliding = &job->args->sliding;
    struct planes at = job->first;
    at.x += plane * in_plane(sliding);
    at.y += plane * out_plane(sliding);
    if (at.winners)
        at.winners += plane * out_plane(sliding);
    return at;
}

VECTOR_INLINE void visit_block(const struct pool *job, struct range block, run_function *visit) {
    const struct sliding *sliding = &job->args->sliding;
    for (int32_t tap = 0; tap < tap_count(sliding); tap++) {
        struct reach reach = reach_of(sliding, tap);
        for (int64_t plane = block.first; plane < block.end; plane++) {
            struct planes at = planes_at(job, plane);
            at.tap = tap;
            for_each_run(sliding, &reach, visit, &at);
        }
    }
}

static void pool_block(const struct pool *job, struct range block) {
    struct planes at = planes_at(job, block.first);
    int64_t plane = out_plane(&job->args->sliding), count = (block.end - block.first) * plane;
    if (job->args->pooling == POOL_MAX) {
        for (int64_t i = 0; i < count; i++) {
            at.y[i] = -INFINITY;
            at.winners[i] = NO_WINNER;
        }
        visit_block(job, block, challenge_run);
        return;
    }
    memset(at.y, 0, (size_t)count * sizeof *at.y);
    visit_block(job, block, add_run);
    for (int64_t first = 0; first < count; first += plane)
        for (int64_t i = 0; i < plane; i++)
            at.y[first + i] *= at.shares[i];
}

static void unpool_block(const struct pool *job, struct range block) {
    int64_t count = (block.end - block.first) * in_plane(&job->args->sliding);
    memset(planes_at(job, block.first).x, 0, (size_t)count * sizeof(real));
    if (job->args->pooling == POOL_MAX)
        visit_block(job, block, reward_run);
    else
        visit_block(job, block, spread_run);
}

static void pool_task(const void *pool, struct task task) {
    const struct pool *job = pool;
    int64_t planes = most(1, BLOCK_REALS / in_plane(&job->args->sliding));
    struct range share = share_of(task, job->args->planes, 1);
    for (int64_t first = share.first; first < share.end; first += planes) {
        struct range block = {first, least(share.end, first + planes)};
        (job->is_backward ? unpool_block : pool_block)(job, block);
    }
}

static void run_pool(const struct device *device, struct pool job, real *shares) {
    const struct sliding *sliding = &job.args->sliding;
    bool with_padding = job.args->pooling == POOL_AVERAGE_WITH_PADDING;
    for (int64_t i = 0; job.args->pooling != POOL_MAX && i < out_plane(sliding); i++)
        shares[i] = 1 / (real)window_terms(sliding, i, with_padding);
    job.first.shares = shares;
    int64_t work = out_plane(sliding) * least(tap_count(sliding), 64);
    run_tasks(device, tasks_for(device, job.args->planes, work), pool_task, &job);
}

size_t TUNED(pool_scratch)(const struct device *device, const struct pool_args *args) {
    bool has_shares = args->pooling != POOL_MAX;
    return has_shares ? (size_t)out_plane(&args->sliding) * sizeof(real) : 0;
}

size_t TUNED(pool_backward_scratch)(const struct device *device, const struct pool_args *args) {
    return TUNED(pool_scratch)(device, args);
}

void TUNED(pool)(struct device *device, const struct pool_args *args, void *scratch) {
    struct planes first = {.x = (real *)args->x, .y = args->y, .winners = args->winners};
    run_pool(device, (struct pool){args, first, .is_backward = false}, scratch);
}

void TUNED(pool_backward)(struct device *device, const struct pool_args *args, void *scratch) {
    struct planes first = {.x = args->dx, .y = (real *)args->dy, .winners = args->winners};
    run_pool(device, (struct pool){args, first, .is_backward = true}, scratch);
}
