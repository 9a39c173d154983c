/* Compares captured runs of the command with plain ones. */
#include "tests/cli/capture.h"

void expect_capture_to_change_nothing(const char *workload, int replays) {
    const char *plan = output_of(text("neap plan %s --json --capture", workload));
    const char *plain = output_of(text("neap train %s --json --overwrite --save plain", workload));
    const char *captured =
        output_of(text("neap train %s --json --overwrite --save captured --capture --budget %.0f",
                       workload, field(plan, "min_budget_bytes").at[0]));
    expect_same_bits(workload, field(captured, "replays"), LIST(replays));
    expect_same_bits(workload, field(captured, "peak_bytes"), field(plan, "min_budget_bytes"));
    expect_same_bits(workload, field(captured, "loss"), field(plain, "loss"));
    expect_same_bits(workload, field(captured, "val_loss"), field(plain, "val_loss"));
    cr_expect(same_files("plain", "captured"), "%s", workload);
}
