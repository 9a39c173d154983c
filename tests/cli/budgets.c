/* Runs a workload at many budgets. */
#include "tests/cli/budgets.h"

static double last(const char *json, const char *name) {
    struct values values = field(json, name);
    cr_assert_gt(values.count, 0, "no %s in: %s", name, json);
    return values.at[values.count - 1];
}

static void expect_refusal(const char *workload, double least) {
    struct outcome refusal =
        run(text("neap train %s --json --budget %.0f", workload, 0.99 * least));
    cr_expect(refusal.status == 1 && !*refusal.out, "%s", refusal.line);
    EXPECT_HAS(refusal.err, text("%.0f bytes", least));
}

static void expect_to_hold(const char *workload, int count) {
    const char *stored =
        output_of(text("neap train %s --json --memory store --overwrite --save stored", workload));
    double most = last(stored, "peak_bytes"), extra = INFINITY;
    double least = last(output_of(text("neap plan %s --json", workload)), "min_budget_bytes");
    expect_refusal(workload, least);
    for (int i = 0; i < count; i++) {
        double budget = floor(least + (most - least) * i / (count - 1));
        const char *options = text("%s --json --budget %.0f", workload, budget);
        const char *plan = output_of(text("neap plan %s", options));
        const char *trained = output_of(text("neap train %s --overwrite --save capped", options));
        cr_expect(last(trained, "peak_bytes") <= budget &&
                      last(trained, "peak_bytes") == last(plan, "peak_bytes") &&
                      last(trained, "working_bytes") == last(plan, "working_bytes") &&
                      last(trained, "val_loss") == last(stored, "val_loss"),
                  "%s\n%s%s", options, plan, trained);
        cr_expect(same_files("capped", "stored"), "%s", options);
        cr_expect_leq(last(plan, "extra_flops"), extra, "%s", options);
        extra = last(plan, "extra_flops");
        cr_expect((extra + last(plan, "read_bytes") > 0) == (budget < most), "%s", options);
    }
}

void expect_budgets_to_hold(const char *workload, int count) {
    expect_to_hold(workload, count);
    output_of("mv stored held");
    expect_to_hold(text("%s --offload .", workload), count);
    cr_expect(same_files("stored", "held"));
}
