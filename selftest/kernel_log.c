/* Counts kernels as they run. A wrong result may come from any kernel on its way, so blame goes to
 * the one that is most often on the way to a failure. */
#include "selftest/kernel_log.h"

#include "runtime/context.h"

#include <stdlib.h>

_Static_assert(KERNEL_COUNT <= 8 * sizeof(kernel_set), "a kernel_set needs more bits");

#define KERNEL_NAME(name, arguments, ...) #name,
static const char *const names[] = {FOR_EACH_KERNEL(KERNEL_NAME)};

static kernel_set only(int index) {
    return (kernel_set)1 << index;
}

static int index_of(const char *name) {
    int index = 0;
    while (index < KERNEL_COUNT && strcmp(names[index], name) != 0)
        index++;
    return index;
}

struct kernel_list list_kernels(kernel_set kernels) {
    struct kernel_list list = {""};
    for (int i = 0; i < KERNEL_COUNT; i++) {
        size_t used = strlen(list.text);
        if (kernels & only(i))
            (void)snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "",
                           names[i]);
    }
    return list;
}

static void announce(const struct kernel_log *log, const char *kernel) {
    if (log->options->on_progress)
        log->options->on_progress(log->test, kernel, log->options->user);
}

static void expect_kernel(struct observer *observer, const struct kernel_site *site) {
    announce(CONTAINER_OF(observer, struct kernel_log, observer), site->kind->name);
}

static void count_use(struct kernel_log *log, const char *kernel, struct provider provider) {
    neap_kernel_use *use = log->uses, *end = use + log->use_count;
    while (use < end && (use->kernel != kernel || strcmp(use->library, provider.library) != 0 ||
                         strcmp(use->passed_over, provider.passed_over) != 0))
        use++;
    if (use == log->uses + MOST_KERNEL_USES)
        return;
    if (use == end)
        log->uses[log->use_count++] =
            (neap_kernel_use){kernel, provider.library, provider.passed_over, 0};
    use->calls++;
}

static void saw_kernel(struct observer *observer, const struct kernel_run *run) {
    struct kernel_log *log = CONTAINER_OF(observer, struct kernel_log, observer);
    int index = index_of(run->site.kind->name);
    announce(log, NULL);
    if (index == KERNEL_COUNT)
        return;
    *(strcmp(run->site.phase, "backward") == 0 ? &log->backward : &log->forward) |= only(index);
    if (log->watched->device->failure[0] != '\0' && !log->broken)
        log->broken = only(index);
    count_use(log, names[index], run->provider);
}

void kernel_log_watch(struct kernel_log *log, neap_ctx *ctx) {
    if (!is_healthy(ctx))
        return;
    static const struct observer_type type = {.will_run = expect_kernel, .ran = saw_kernel};
    log->watched = ctx;
    observer_add(ctx, &log->observer, &type);
}

void kernel_log_unwatch(struct kernel_log *log, neap_ctx *ctx) {
    if (ctx && observer_remove(ctx, &log->observer))
        log->watched = NULL;
}

void kernel_log_begin_test(struct kernel_log *log, const char *name) {
    log->test = name;
    announce(log, NULL);
}

kernel_set kernel_log_end_trial(struct kernel_log *log, const struct verdict *verdict) {
    kernel_set ran = log->forward | log->backward, blamed = 0;
    if (verdict->failed && !verdict->is_unwatched) {
        blamed = log->broken                             ? log->broken
                 : verdict->in_backward && log->backward ? log->backward
                                                         : log->forward;
    }
    for (int i = 0; i < KERNEL_COUNT; i++) {
        log->passes[i] += !verdict->failed && (ran & only(i));
        log->failures[i] += (blamed & only(i)) != 0;
    }
    log->forward = log->backward = log->broken = 0;
    return blamed;
}

/* Each starts with a few passes, so that one failure proves little. The two that every test's
 * preparation runs start with more. */
static double failure_rate(const struct kernel_log *log, int index) {
    int credit = index == KERNEL_INDEX_fill || index == KERNEL_INDEX_copy ? 8 : 4;
    return log->failures[index] / (double)(log->failures[index] + log->passes[index] + credit);
}

kernel_set kernel_log_suspects(const struct kernel_log *log, kernel_set kernels) {
    kernel_set suspects = 0;
    double worst = 0;
    for (int i = 0; i < KERNEL_COUNT; i++) {
        if (!(kernels & only(i)))
            continue;
        double rate = failure_rate(log, i);
        if (rate >= worst)
            suspects = (rate == worst ? suspects : 0) | only(i);
        worst = rate > worst ? rate : worst;
    }
    return suspects;
}

kernel_set kernel_log_unused(const struct kernel_log *log) {
    kernel_set unused = ~(kernel_set)0 >> (8 * sizeof unused - KERNEL_COUNT);
    for (int i = 0; i < log->use_count; i++)
        unused &= ~only(index_of(log->uses[i].kernel));
    return unused;
}

static int by_kernel_and_calls(const void *left, const void *right) {
    const neap_kernel_use *a = left, *b = right;
    int order = index_of(a->kernel) - index_of(b->kernel);
    return order ? order : (a->calls < b->calls) - (a->calls > b->calls);
}

void kernel_log_sort(struct kernel_log *log) {
    qsort(log->uses, (size_t)log->use_count, sizeof *log->uses, by_kernel_and_calls);
}
