/* neap check: runs the device's self-test, and prints its results as they come. */
#include "command.h"
#include "output/output.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* For the signal handler. */
static const char *volatile running_test, *volatile running_kernel;

static void note_progress(const char *test, const char *kernel, void *user) {
    running_test = test;
    running_kernel = kernel;
}

static void write_text(const char *text) {
    if (write(STDERR_FILENO, text, strlen(text)) < 0)
        _exit(STATUS_FAILURE);
}

/* A faulty driver or kernel may well crash, and where it did is the result. */
static void report_crash(int number) {
    write_text("neap: the check crashed");
    if (running_kernel) {
        write_text(" in the kernel ");
        write_text(running_kernel);
    }
    write_text(" during the test ");
    write_text(running_test ? running_test : "that was about to start");
    write_text("\n");
    _exit(STATUS_FAILURE);
}

static void catch_crashes(void) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    for (int i = 0; i < COUNT_OF(signals); i++)
        (void)sigaction(signals[i], &(struct sigaction){.sa_handler = report_crash}, NULL);
}

static void print_field(const char *before, const char *name, const char *text) {
    printf("%s\"%s\": ", before, name);
    neap_print_json_string(stdout, text, strlen(text));
}

static void print_json_result(const neap_device_test *test, void *user) {
    print_field("{", "test", test->name);
    print_field(", ", "group", test->group);
    printf(", \"ok\": %s, \"trials\": %d", test->failure ? "false" : "true", test->trials);
    if (test->failure) {
        print_field(", ", "failure", test->failure);
        print_field(", ", "kernels", test->kernels);
    }
    printf("}\n");
    (void)fflush(stdout);
}

/* The group whose line is still to be printed. */
struct tally {
    char group[32];
    int tests, passed, trials;
};

static void end_group(struct tally *tally) {
    if (tally->tests > 0)
        printf("%-6s %s: %d of %d tests passed, in %d trial%s\n",
               tally->passed == tally->tests ? "ok" : "FAILED", tally->group, tally->passed,
               tally->tests, tally->trials, tally->trials == 1 ? "" : "s");
    *tally = (struct tally){0};
}

static void print_result(const neap_device_test *test, void *user) {
    struct tally *tally = user;
    if (strcmp(tally->group, test->group) != 0)
        end_group(tally);
    (void)snprintf(tally->group, sizeof tally->group, "%s", test->group);
    tally->tests++;
    tally->passed += !test->failure;
    tally->trials += test->trials;
    if (test->failure)
        printf("FAILED %s: %s\n", test->name, test->failure);
    if (*test->kernels)
        printf("       its kernels: %s\n", test->kernels);
    (void)fflush(stdout);
}

static void print_json_uses(const neap_device_report *report) {
    for (const neap_kernel_use *use = report->uses; use < report->uses + report->use_count; use++) {
        print_field("{", "kernel", use->kernel);
        print_field(", ", "library", use->library);
        print_field(", ", "passed_over", use->passed_over);
        printf(", \"calls\": %" PRId64 "}\n", use->calls);
    }
}

static bool is_plain(const neap_kernel_use *use) {
    return strcmp(use->library, "neap") == 0 && !*use->passed_over;
}

/* Leaves out the kernels that are always neap's own. */
static void print_uses(const neap_device_report *report) {
    printf("\n%-28s %6s  %s\n", "kernel", "calls", "library");
    const neap_kernel_use *first = report->uses, *end = first + report->use_count;
    for (const neap_kernel_use *use = first; use < end; use++) {
        bool is_alone = (use == first || use[-1].kernel != use->kernel) &&
                        (use + 1 == end || use[1].kernel != use->kernel);
        if (!is_alone || !is_plain(use))
            printf("%-28s %6" PRId64 "  %s%s%s\n", use->kernel, use->calls, use->library,
                   *use->passed_over ? "; passed over " : "", use->passed_over);
    }
    printf("%-28s %6s  neap\n\nFor a bug report:\n", "all others", "");
}

static void print_summary(const neap_ctx *ctx, const neap_device_report *report, double seconds,
                          bool json) {
    neap_device_info device = {.size = sizeof device};
    struct utsname host = {0};
    char system[sizeof host];
    neap_context_device(ctx, &device);
    (void)uname(&host);
    (void)snprintf(system, sizeof system, "%s %s %s", host.sysname, host.release, host.machine);
    const char *const fields[][2] = {
        {"version", neap_version()},     {"system", system},
        {"device", device.name},         {"description", device.description},
        {"libraries", report->software}, {"suspects", report->suspects},
    };
    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (json)
            print_field(i == 0 ? "{" : ", ", fields[i][0], fields[i][1]);
        else if (*fields[i][1])
            printf("  %-12s %s\n", fields[i][0], fields[i][1]);
    }
    if (json)
        printf(", \"seconds\": %.1f, \"passed\": %d, \"failed\": %d}\n", seconds, report->passed,
               report->failed);
    else
        printf("  %-12s %d passed, %d failed, in %.1f s\n", "result", report->passed,
               report->failed, seconds);
}

static int run_check(neap_ctx *ctx, struct settings *settings) {
    struct tally tally = {0};
    double start = seconds_now();
    catch_crashes();
    const neap_device_report *report =
        neap_check_device(ctx, .only = settings->only, .quick = settings->quick, .user = &tally,
                          .on_progress = note_progress,
                          .on_result = settings->json ? print_json_result : print_result);
    if (!report)
        return failure("%s", neap_message(ctx));
    end_group(&tally);
    (settings->json ? print_json_uses : print_uses)(report);
    print_summary(ctx, report, seconds_now() - start, settings->json);
    int status = flush_output();
    if (status != 0 || report->failed == 0)
        return status;
    return failure("%s failed %d of %d tests%s%s", settings->device, report->failed,
                   report->passed + report->failed,
                   *report->suspects ? "; the likeliest kernels: " : "", report->suspects);
}

const struct command check_command = {
    .verb = "check",
    .summary = "test that a device computes the right numbers",
    .description = "Compares every kernel of the device with the plain reference code, at awkward "
                   "sizes and in each precision. Then it trains tiny models with their activations "
                   "stored, recomputed and reversed, and compares the bits. It says which library "
                   "served each kernel, and ends with a summary for a bug report.",
    .examples = "  neap check --device cuda\n",
    .audience = FOR_CHECK,
    .run = run_check,
};
