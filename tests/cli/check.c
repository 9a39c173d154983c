/* neap check and neap_check_device, on the test device. The emulator's planted faults make it
 * fail. */
#include "tests/support/run.h"

#include <stdlib.h>

FOLDER_SUITE(check);

static const char *check(const char *options) {
    return output_of(text("neap check --device %s --threads 1 %s", test_device(), options));
}

TEST(check, passes_and_runs_every_kernel) {
    const char *order = getenv("NEAP_EMULATOR_ORDER");
    if (order && strcmp(order, "reverse") == 0)
        skip_test("once is enough on the slow emulator");
    const char *json = check("--quick --json"), *last = strstr(json, "{\"version\"");
    cr_assert(last && count_lines(last) == 1, "%s", json);
    EXPECT_SAME_BITS(field(last, "failed"), LIST(0));
    EXPECT_SAME_BITS(field(last, "passed"), LIST((double)field(json, "trials").count));
    EXPECT_HAS(json, "\"every_kernel_ran\", \"group\": \"coverage\", \"ok\": true");
    EXPECT_HAS(json, "{\"kernel\": \"adafactor\", \"library\": \"neap\", \"passed_over\": \"\"");
}

TEST(check, ends_with_a_summary_for_a_bug_report) {
    const char *out = check("--only 'gelu*'");
    EXPECT_HAS(out, "ok     op: 2 of 2 tests passed");
    EXPECT_HAS(out, "version      " NEAP_VERSION_TEXT);
    EXPECT_HAS(out, "2 passed, 0 failed");
}

TEST(check, refuses_what_it_cannot_test) {
    EXPECT_EXIT(1, "neap check --only nothing", "no test's name matches 'nothing'");
    EXPECT_EXIT(1, "export NEAP_CUDA_PLUGIN=absent.so; neap check --device cuda",
                "no CUDA plug-in");
    EXPECT_EXIT(2, "neap check --device abacus", "abacus");
    neap_ctx *dry = OPEN(.dry = true);
    cr_expect_null(neap_check_device(dry));
    EXPECT_ERROR(dry, NEAP_ERROR_ARGUMENT, "needs a real device");
    close_context(dry);
}

static void count_result(const neap_device_test *test, void *count) {
    cr_expect_str_eq(test->group, "optimizer");
    cr_expect_null(test->failure, "%s", test->failure);
    ++*(int *)count;
}

TEST(check, reports_each_test_and_leaves_the_context_alone) {
    int count = 0;
    int64_t held = neap_live_bytes(ctx, NEAP_MEMORY_ARENA);
    const neap_device_report *report =
        neap_check_device(ctx, .only = "sgd*", .on_result = count_result, .user = &count);
    cr_assert_not_null(report);
    cr_expect(count == 2 && report->passed == 2 && report->failed == 0 && !*report->suspects);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ARENA), held);
}
