/* The command's options for the optimizer's memory. */
#include "tests/support/run.h"

FOLDER_SUITE(optimizer);

#define JOB TINY "--json --warmup 0 --lr 0.01 --dropout 0.25 --batch 7 "

TEST(optimizer, updating_in_backward_saves_the_same_file_in_less_memory) {
    const char *usual = output_of(JOB "--optimizer-state int8 --save usual");
    const char *early = output_of(JOB "--optimizer-state int8 --save early --update-in-backward");
    cr_expect(same_files("usual", "early"));
    cr_expect_lt(field(early, "peak_bytes").at[0], field(usual, "peak_bytes").at[0]);
}

TEST(optimizer, smaller_state_takes_less_memory_and_still_learns) {
    static const char *const options[] = {"", "--optimizer-state bf16", "--optimizer-state int8",
                                          "--optimizer adafactor --lr 0.1"};
    double last_peak = INFINITY;
    for (int i = 0; i < LENGTH(options); i++) {
        const char *json = output_of(text(JOB "--steps 30 %s", options[i]));
        double peak = field(json, "peak_bytes").at[0];
        cr_expect(peak < last_peak && field(json, "val_loss").at[0] < 3.5, "%s", json);
        last_peak = peak;
    }
}

TEST(optimizer, uneven_micro_batches_give_the_whole_batchs_losses_in_less_memory) {
    const char *whole = output_of(JOB), *parts = output_of(JOB "--accumulate 3");
    expect_close(HERE, field(parts, "loss"), field(whole, "loss"), 0, 1e-5);
    cr_expect_lt(field(parts, "working_bytes").at[0], field(whole, "working_bytes").at[0]);
}

TEST(optimizer, options_that_do_not_go_together_are_refused_with_the_reason) {
    EXPECT_EXIT(2, JOB "--update-in-backward --clip 1", "--clip", "global norm");
    EXPECT_EXIT(2, JOB "--update-in-backward --accumulate 2", "--accumulate", "nothing would");
    EXPECT_EXIT(2, JOB "--accumulate 8", "--accumulate 8", "7 examples");
    EXPECT_EXIT(2, JOB "--optimizer adafactor --optimizer-state int8", "--optimizer-state");
    EXPECT_EXIT(2, JOB "--optimizer adafactor --momentum 0.9", "--momentum");
}
