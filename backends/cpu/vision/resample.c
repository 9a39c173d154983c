/* Resampling along one axis. The blends are worked out once, in scratch. Along the last axis each
 * is one element, and along any other a whole row. */
#include "backends/cpu/simd/tuned.h"

/* The blend of an output, ready for a loop without branches. */
struct mix {
    int32_t left, right;
    real left_share, right_share;
};

struct resample {
    const struct resample_args *args;
    const struct mix *mixes;
};

static void mix_elements(const struct resample *job, const real *restrict x, real *restrict y) {
    const struct mix *mixes = job->mixes;
    if (!job->args->axis.blends) {
#pragma GCC unroll 4
        for (int64_t i = 0, count = job->args->axis.out; i < count; i++)
            y[i] = x[mixes[i].left];
        return;
    }
    for (int64_t i = 0; i < job->args->axis.out; i++) {
        real left = x[mixes[i].left], right = x[mixes[i].right];
        y[i] = mixes[i].right == mixes[i].left
                   ? left
                   : mixes[i].left_share * left + mixes[i].right_share * right;
    }
}

static void mix_rows(const struct resample *job, const real *x, real *y) {
    int64_t width = job->args->inner;
    for (int64_t row = 0; row < job->args->axis.out; row++, y += width) {
        struct mix mix = job->mixes[row];
        for (int64_t i = 0; i < width; i += LANES) {
            reals value = load_up_to(x + mix.left * width + i, width - i);
            if (mix.right != mix.left)
                value = mix.left_share * value +
                        mix.right_share * load_up_to(x + mix.right * width + i, width - i);
            store_up_to(y + i, value, width - i);
        }
    }
}

static void spread_elements(const struct resample *job, const real *restrict dy,
                            real *restrict dx) {
    const struct mix *mixes = job->mixes;
    for (int64_t i = 0; i < job->args->axis.out; i++) {
        dx[mixes[i].left] += mixes[i].left_share * dy[i];
        if (mixes[i].right != mixes[i].left)
            dx[mixes[i].right] += mixes[i].right_share * dy[i];
    }
}

VECTOR_INLINE void add_share(real *sums, real share, const real *terms, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES) {
        reals sum = load_up_to(sums + i, width - i) + share * load_up_to(terms + i, width - i);
        store_up_to(sums + i, sum, width - i);
    }
}

static void spread_rows(const struct resample *job, const real *dy, real *dx) {
    int64_t width = job->args->inner;
    for (int64_t row = 0; row < job->args->axis.out; row++, dy += width) {
        struct mix mix = job->mixes[row];
        add_share(dx + mix.left * width, mix.left_share, dy, width);
        if (mix.right != mix.left)
            add_share(dx + mix.right * width, mix.right_share, dy, width);
    }
}

static void forward_task(const void *resample, struct task task) {
    const struct resample *job = resample;
    const struct resample_args *args = job->args;
    int64_t in = args->axis.in * args->inner, out = args->axis.out * args->inner;
    struct range share = share_of(task, args->outer, 1);
    for (int64_t i = share.first; i < share.end; i++)
        (args->inner == 1 ? mix_elements : mix_rows)(job, (const real *)args->x + i * in,
                                                     (real *)args->y + i * out);
}

static void backward_task(const void *resample, struct task task) {
    const struct resample *job = resample;
    const struct resample_args *args = job->args;
    int64_t in = args->axis.in * args->inner, out = args->axis.out * args->inner;
    struct range share = share_of(task, args->outer, 1);
    for (int64_t i = share.first; i < share.end; i++) {
        real *dx = memset((real *)args->dx + i * in, 0, (size_t)in * sizeof *dx);
        (args->inner == 1 ? spread_elements : spread_rows)(job, (const real *)args->dy + i * out,
                                                           dx);
    }
}

static void run_resample(const struct device *device, const struct resample_args *args,
                         task_function *function, struct mix *mixes) {
    for (int64_t i = 0; i < args->axis.out; i++) {
        struct blend blend = blend_of(&args->axis, i);
        mixes[i] = (struct mix){(int32_t)blend.left, (int32_t)blend.left + (blend.share > 0),
                                (real)(1 - blend.share), (real)blend.share};
    }
    run_tasks(device, tasks_for(device, args->outer, args->axis.out * args->inner), function,
              &(struct resample){args, mixes});
}

size_t TUNED(resample_scratch)(const struct device *device, const struct resample_args *args) {
    return (size_t)args->axis.out * sizeof(struct mix);
}

size_t TUNED(resample_backward_scratch)(const struct device *device,
                                        const struct resample_args *args) {
    return TUNED(resample_scratch)(device, args);
}

void TUNED(resample)(struct device *device, const struct resample_args *args, void *scratch) {
    run_resample(device, args, forward_task, scratch);
}

void TUNED(resample_backward)(struct device *device, const struct resample_args *args,
                              void *scratch) {
    run_resample(device, args, backward_task, scratch);
}
