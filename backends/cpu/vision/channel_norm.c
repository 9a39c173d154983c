/* Chooses the way to normalise channels. Group norm is here. It goes a set of planes at a time, so
 * that the later passes find it in cache. */
#include "backends/cpu/vision/column_norm.h"
#include "backends/cpu/vision/norm_planes.h"

enum { PASSES = 2 };

struct group_norm {
    const struct channel_norm_args *args;
    int64_t members;          /* the planes in a set */
    struct moments *of_plane; /* backward's, with the product scaled by rstd */
};

static bool measure(const struct group_norm *job, int64_t set) {
    struct moments total = {0, 0};
    for (int64_t plane = set * job->members; plane < (set + 1) * job->members; plane++)
        add_moments(&total, measure_plane(job->args, plane, ((const real *)job->args->mean)[set]));
    return write_statistics(job->args, set, total, job->members);
}

static void normalise(const struct group_norm *job, int64_t set) {
    const struct channel_norm_args *args = job->args;
    int64_t first = set * job->members, channel = first % args->channels;
    if (!args->fixed) {
        ((real *)args->mean)[set] = first_centre(args, first);
        if (!measure(job, set))
            (void)measure(job, set);
    }
    real rstd = rstd_of(args, set);
    for (int64_t i = 0; i < job->members; i++)
        normalise_plane(args, first + i, map_of(args, set, channel + i, rstd));
}

static void differentiate(const struct group_norm *job, int64_t set) {
    const struct channel_norm_args *args = job->args;
    int64_t first = set * job->members, channel = first % args->channels;
    real rstd = rstd_of(args, set);
    struct moments total = {0, 0};
    for (int64_t i = 0; i < job->members; i++) {
        struct moments part = weigh_plane(args, first + i, map_of(args, set, channel + i, rstd));
        double scale = scale_of(args, channel + i);
        job->of_plane[first + i] = (struct moments){part.plain, part.product * rstd};
        add_moments(&total, (struct moments){scale * part.plain, scale * part.product});
    }
    struct shared_gradient shared = shared_gradient_of(args, total, job->members, rstd);
    for (int64_t i = 0; args->dx && i < job->members; i++)
        differentiate_plane(args, first + i, map_of(args, set, channel + i, rstd), shared);
}

static void sets_task(const void *group_norm, struct task task) {
    const struct group_norm *job = group_norm;
    struct range sets = share_of(task, job->args->batch * job->args->groups, 1);
    for (int64_t set = sets.first; set < sets.end; set++)
        (job->of_plane ? differentiate : normalise)(job, set);
}

static void run_sets(const struct device *device, const struct channel_norm_args *args,
                     struct moments *of_plane) {
    struct group_norm job = {args, args->channels / args->groups, of_plane};
    int64_t elements = PASSES * job.members * round_up(args->plane, LANES);
    run_tasks(device, tasks_for(device, args->batch * args->groups, elements), sets_task, &job);
}

size_t TUNED(channel_norm_scratch)(const struct device *device,
                                   const struct channel_norm_args *args) {
    if (args->groups > 0)
        return 0;
    return suits_columns(args) ? TUNED(column_norm_scratch)(args) : TUNED(batch_norm_scratch)(args);
}

void TUNED(channel_norm)(struct device *device, const struct channel_norm_args *args,
                         void *scratch) {
    if (args->groups > 0)
        run_sets(device, args, NULL);
    else if (suits_columns(args))
        TUNED(column_norm)(device, args, scratch);
    else
        TUNED(batch_norm)(device, args, scratch);
}

size_t TUNED(channel_norm_backward_scratch)(const struct device *device,
                                            const struct channel_norm_args *args) {
    return args->groups > 0 ? (size_t)(args->batch * args->channels) * sizeof(struct moments)
                            : TUNED(channel_norm_scratch)(device, args);
}

static void group_norm_backward(const struct device *device, const struct channel_norm_args *args,
                                struct moments *sums) {
    run_sets(device, args, sums);
    for (int64_t example = 1; example < args->batch; example++)
        for (int64_t channel = 0; channel < args->channels; channel++)
            add_moments(sums + channel, sums[example * args->channels + channel]);
    for (int64_t channel = 0; channel < args->channels; channel++)
        add_weight_gradients(args, channel, sums[channel]);
}

void TUNED(channel_norm_backward)(struct device *device, const struct channel_norm_args *args,
                                  void *scratch) {
    if (args->groups > 0)
        group_norm_backward(device, args, scratch);
    else if (suits_columns(args))
        TUNED(column_norm)(device, args, scratch);
    else
        TUNED(batch_norm_backward)(device, args, scratch);
}
