/* Cuts a reduction into tasks. */
#include "backends/cpu/kernels/reduce.h"

#include "backends/cpu/matmul/multiply.h"

/* Short rows would waste most lanes, so a strip of them is transposed first. */
enum { SHORT_ROW = 32, TURNED_STRIP = 128 };

struct reduction {
    const struct reduce_args *args;
    const struct reducer *reducer;
    bool is_turned;
    int64_t across, strips;
    int parts;
    union partial *partials;
};

static struct reduction plan(const struct reduce_args *args) {
    struct reduction job = {.args = args,
                            .reducer = args->op == REDUCE_SUM ? &TUNED(sums) : &TUNED(extremes),
                            .is_turned = args->inner == 1 && args->length < SHORT_ROW,
                            .across = divide_up(args->inner, STRIP)};
    job.strips = job.is_turned ? divide_up(args->outer, TURNED_STRIP) : args->outer * job.across;
    int64_t wanted = parts_for(args->outer * args->length * args->inner, 1) / job.strips;
    job.parts = parts_up_to(least(wanted, args->length / TERMS_IN_F32));
    return job;
}

size_t TUNED(reduce_scratch)(const struct device *device, const struct reduce_args *args) {
    int parts = args->dtype == REAL_DTYPE ? plan(args).parts : 1;
    return parts > 1 ? (size_t)(parts * args->outer * args->inner) * sizeof(union partial) : 0;
}

static struct strip strip_at(const struct reduction *job, int64_t index) {
    const struct reduce_args *args = job->args;
    int64_t outer = job->across == 1 ? index : index / job->across;
    int64_t column = (index - outer * job->across) * STRIP;
    int64_t step = 1 + args->gap;
    return (struct strip){
        (const real *)args->x + (outer * args->length * args->inner + column) * step,
        args->inner * step, outer * args->inner + column, least(STRIP, args->inner - column), step};
}

static struct strip turned_strip(const struct reduce_args *args, int64_t index, real *buffer) {
    int64_t first = index * TURNED_STRIP, width = least(TURNED_STRIP, args->outer - first);
    int64_t step = 1 + args->gap;
    struct rows rows = {(real *)args->x + first * args->length * step, args->length * step};
    if (step == 1)
        TUNED(transpose)((struct rows){buffer, TURNED_STRIP}, rows, width, args->length);
    for (int64_t j = 0; step > 1 && j < args->length; j++)
        for (int64_t i = 0; i < width; i++)
            buffer[j * TURNED_STRIP + i] = *rows_from(rows, i, j * step).data;
    return (struct strip){buffer, TURNED_STRIP, first, width, 1};
}

static void strips_task(const void *reduction, struct task task) {
    const struct reduction *job = reduction;
    struct range share = share_of(task, job->strips, 1);
    if (job->args->inner == 1 && !job->is_turned) {
        job->reducer->rows(job->args, share);
        return;
    }
    _Alignas(reals) real turned[SHORT_ROW * TURNED_STRIP];
    for (int64_t n = share.first; n < share.end; n++) {
        struct strip strip = job->is_turned ? turned_strip(job->args, n, turned) : strip_at(job, n);
        job->reducer->columns(job->args, &strip);
    }
}

static void part_task(const void *reduction, struct task task) {
    const struct reduction *job = reduction;
    const struct reduce_args *args = job->args;
    struct task part = {task.index % job->parts, job->parts};
    struct strip strip = strip_at(job, task.index / job->parts);
    job->reducer->part(args, &strip, share_of(part, args->length, 1),
                       job->partials + part.index * args->outer * args->inner + strip.at);
}

void TUNED(reduce)(struct device *device, const struct reduce_args *args, void *scratch) {
    if (args->dtype != REAL_DTYPE || (args->op != REDUCE_SUM && args->length > INT32_MAX - LANES)) {
        reference_reduce(device, args, scratch);
        return;
    }
    struct reduction job = plan(args);
    job.partials = scratch;
    if (job.parts > 1) {
        run_tasks(device, job.parts * (int)job.strips, part_task, &job);
        job.reducer->join(args, job.partials, job.parts);
    } else {
        int tasks = tasks_for(device, args->outer * args->inner, args->length);
        run_tasks(device, (int)least(job.strips, tasks), strips_task, &job);
    }
}
