/* Runs the groups of tests, passes on each result, and writes the report. */
#include "selftest/self_test.h"

#include "runtime/context.h"
#include "runtime/options.h"
#include "selftest/kernel_log.h"

#include <fnmatch.h>
#include <stdlib.h>

DEFINE_OPTIONS(check_device, NEAP_CHECK_DEVICE_OPTIONS)

struct self_test {
    struct resource resource;
    neap_ctx *owner;
    neap_check_device_options options;
    struct kernel_log log;

    neap_device_test test; /* the running one */
    struct verdict verdict;
    kernel_set blamed;

    kernel_set *all_blamed; /* by each failed test */
    neap_device_report report;
    struct kernel_list suspects;
    char software[DEVICE_TEXT_BYTES];
};

neap_ctx *self_test_open(struct self_test *run, enum test_context where, neap_dtype dtype) {
    const struct device *device = run->owner->device;
    neap_ctx *ctx = neap_open(.device = where == ON_REFERENCE ? "reference" : device->name,
                              .threads = device->threads, .dtype = dtype, .guard_memory = true);
    if (where == ON_DEVICE_WATCHED)
        kernel_log_watch(&run->log, ctx);
    return ctx;
}

void self_test_close(struct self_test *run, neap_ctx *ctx) {
    kernel_log_unwatch(&run->log, ctx);
    neap_close(ctx);
}

bool self_test_begin(struct self_test *run, const char *group, const char *name) {
    if (run->options.only && fnmatch(run->options.only, name, 0) != 0)
        return false;
    run->test = (neap_device_test){.group = group, .name = name};
    run->verdict = (struct verdict){0};
    run->blamed = 0;
    kernel_log_begin_test(&run->log, name);
    return true;
}

bool self_test_record(struct self_test *run, const struct verdict *verdict) {
    run->test.trials++;
    run->verdict = *verdict;
    run->blamed = kernel_log_end_trial(&run->log, verdict);
    return !verdict->failed;
}

static void keep_failure(struct self_test *run) {
    kernel_set *grown =
        host_grow(run->owner, run->all_blamed, (size_t)run->report.failed, sizeof *grown);
    if (!grown)
        return;
    run->all_blamed = grown;
    grown[run->report.failed++] = run->blamed;
}

void self_test_end(struct self_test *run) {
    struct kernel_list kernels = list_kernels(run->blamed);
    run->test.kernels = kernels.text;
    run->test.failure = run->verdict.failed ? run->verdict.text : NULL;
    if (run->verdict.failed)
        keep_failure(run);
    else
        run->report.passed++;
    if (run->options.on_result)
        run->options.on_result(&run->test, run->options.user);
    run->test = (neap_device_test){0};
}

/* A test that fails stops early, so this says something only if all have passed. */
static void test_coverage(struct self_test *run) {
    struct verdict verdict = {0};
    kernel_set unused = kernel_log_unused(&run->log);
    if (!run->owner->device->keeps_bf16)
        unused &= ~((kernel_set)1 << KERNEL_INDEX_round);
    if (run->report.failed > 0 || run->options.only)
        return;
    self_test_begin(run, "coverage", "every_kernel_ran");
    if (unused)
        verdict_fail(&verdict, "no test ran %s", list_kernels(unused).text);
    self_test_record(run, &verdict);
    self_test_end(run);
}

static void write_report(struct self_test *run) {
    struct device *device = run->owner->device;
    kernel_set suspects = 0;
    for (int i = 0; i < run->report.failed; i++)
        if (!(suspects & run->all_blamed[i])) /* or an earlier, simpler test explains this one */
            suspects |= kernel_log_suspects(&run->log, run->all_blamed[i]);
    run->suspects = list_kernels(suspects);
    if (device->backend->describe_software)
        device->backend->describe_software(device, run->software);
    kernel_log_sort(&run->log);
    run->report.suspects = run->suspects.text;
    run->report.software = run->software;
    run->report.uses = run->log.uses;
    run->report.use_count = run->log.use_count;
}

static void destroy(struct resource *resource) {
    struct self_test *run = CONTAINER_OF(resource, struct self_test, resource);
    free(run->all_blamed);
    free(run);
}

const neap_device_report *neap_check_device_with(neap_ctx *ctx,
                                                 const neap_check_device_options *given) {
    neap_check_device_options options;
    if (!is_healthy(ctx) || !read_check_device_options(ctx, given, &options))
        return NULL;
    if (lacks_values(ctx)) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "check_device needs a real device, but the context has one for %s",
             ctx->device->stand_in);
        return NULL;
    }
    struct self_test *run = host_allocate(ctx, 1, sizeof *run);
    if (!run)
        return NULL;
    context_own(ctx, &run->resource, destroy);
    run->owner = ctx;
    run->options = options;
    run->log.options = &run->options;
    test_ops(run, options.quick);
    test_optimizers(run);
    test_formats(run);
    test_faults(run);
    test_models(run);
    test_coverage(run);
    write_report(run);
    if (run->report.passed + run->report.failed == 0)
        fail(ctx, NEAP_ERROR_ARGUMENT, "no test's name matches '%.64s'", options.only);
    return is_healthy(ctx) ? &run->report : NULL;
}
