/* Batch norm in two passes over the planes in the order of memory. Going a channel at a time would
 * jump about, and read half of it from another core's cache: convolutions divide by example. */
#include "backends/cpu/vision/norm_planes.h"

struct channel {
    struct map map;
    struct shared_gradient shared;
};

struct batch_norm {
    const struct channel_norm_args *args;
    int parts, mirror;
    int64_t stride;       /* between the parts' sums */
    struct moments *sums; /* [parts, channels] */
    struct channel *channels;
};

static int count_parts(const struct channel_norm_args *args) {
    return parts_for(args->batch * args->channels, args->plane);
}

size_t TUNED(batch_norm_scratch)(const struct channel_norm_args *args) {
    return (size_t)round_up(args->channels, CACHE_LINE) *
           ((size_t)count_parts(args) * sizeof(struct moments) + sizeof(struct channel));
}

static struct batch_norm plan(const struct device *device, const struct channel_norm_args *args,
                              struct moments *scratch) {
    int parts = count_parts(args);
    int64_t stride = round_up(args->channels, CACHE_LINE);
    return (struct batch_norm){args,   parts,   parts_up_to(parts / device->threads) - 1,
                               stride, scratch, (void *)(scratch + parts * stride)};
}

typedef void plane_visitor(const struct channel_norm_args *args, int64_t plane,
                           const struct channel *channel, struct moments *sum);

VECTOR_INLINE void visit_planes(plane_visitor *visit, const struct batch_norm *job,
                                struct task task) {
    const struct channel_norm_args args = *job->args;
    struct moments *sums = job->sums + task.index * job->stride;
    struct range planes = share_of(task, args.batch * args.channels, 1);
    for (int64_t plane = planes.first, channel = plane % args.channels; plane < planes.end;
         plane++) {
        visit(&args, plane, job->channels + channel, sums + channel);
        channel = channel + 1 < args.channels ? channel + 1 : 0;
    }
}

VECTOR_INLINE void measure(const struct channel_norm_args *args, int64_t plane,
                           const struct channel *channel, struct moments *sum) {
    add_moments(sum, measure_plane(args, plane, channel->map.centre));
}

VECTOR_INLINE void normalise(const struct channel_norm_args *args, int64_t plane,
                             const struct channel *channel, struct moments *sum) {
    normalise_plane(args, plane, channel->map);
}

VECTOR_INLINE void weigh(const struct channel_norm_args *args, int64_t plane,
                         const struct channel *channel, struct moments *sum) {
    add_moments(sum, weigh_plane(args, plane, channel->map));
}

VECTOR_INLINE void differentiate(const struct channel_norm_args *args, int64_t plane,
                                 const struct channel *channel, struct moments *sum) {
    differentiate_plane(args, plane, channel->map, channel->shared);
}

static void sums_task(const void *batch_norm, struct task task) {
    const struct batch_norm *job = batch_norm;
    memset(job->sums + task.index * job->stride, 0, (size_t)job->stride * sizeof *job->sums);
    if (job->args->dy)
        visit_planes(weigh, job, task);
    else
        visit_planes(measure, job, task);
}

/* Each worker starts with the parts that it read last, which are still in cache. */
static void results_task(const void *batch_norm, struct task task) {
    const struct batch_norm *job = batch_norm;
    task.index ^= job->mirror;
    if (job->args->dy)
        visit_planes(differentiate, job, task);
    else
        visit_planes(normalise, job, task);
}

/* Leaves the totals in the first part's place. */
static void sum_channels(const struct device *device, const struct batch_norm *job) {
    run_tasks(device, job->parts, sums_task, job);
    for (int part = 1; part < job->parts; part++)
        for (int64_t channel = 0; channel < job->args->channels; channel++)
            add_moments(job->sums + channel, job->sums[part * job->stride + channel]);
}

static bool find_statistics(const struct device *device, const struct batch_norm *job) {
    const struct channel_norm_args *args = job->args;
    for (int64_t channel = 0; channel < args->channels; channel++)
        job->channels[channel].map.centre = ((const real *)args->mean)[channel];
    sum_channels(device, job);
    bool is_accurate = true;
    for (int64_t channel = 0; channel < args->channels; channel++)
        is_accurate &= write_statistics(args, channel, job->sums[channel], args->batch);
    return is_accurate;
}

static void find_maps(const struct batch_norm *job) {
    for (int64_t channel = 0; channel < job->args->channels; channel++)
        job->channels[channel].map =
            map_of(job->args, channel, channel, rstd_of(job->args, channel));
}

void TUNED(batch_norm)(const struct device *device, const struct channel_norm_args *args,
                       void *scratch) {
    struct batch_norm job = plan(device, args, scratch);
    if (!args->fixed) {
        for (int64_t channel = 0; channel < args->channels; channel++)
            ((real *)args->mean)[channel] = first_centre(args, channel);
        if (!find_statistics(device, &job))
            (void)find_statistics(device, &job);
    }
    find_maps(&job);
    run_tasks(device, job.parts, results_task, &job);
}

void TUNED(batch_norm_backward)(const struct device *device, const struct channel_norm_args *args,
                                void *scratch) {
    struct batch_norm job = plan(device, args, scratch);
    find_maps(&job);
    sum_channels(device, &job);
    for (int64_t channel = 0; channel < args->channels; channel++) {
        struct moments total = job.sums[channel];
        double rstd = rstd_of(args, channel), scale = scale_of(args, channel);
        add_weight_gradients(args, channel, (struct moments){total.plain, total.product * rstd});
        job.channels[channel].shared = shared_gradient_of(
            args, (struct moments){scale * total.plain, scale * total.product}, args->batch, rstd);
    }
    if (args->dx)
        run_tasks(device, job.parts, results_task, &job);
}
