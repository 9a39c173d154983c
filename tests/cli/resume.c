/* Compares a run in two parts with an unbroken one. */
#include "tests/cli/resume.h"

void expect_resuming_to_change_nothing(struct resumption run) {
    const char *begun = text("%s %s --json", run.start, run.options);
    const char *whole =
        output_of(text("%s --steps %d --overwrite --save whole", begun, 2 * run.half));
    const char *first = output_of(text("%s --steps %d --overwrite --save parts", begun, run.half));
    const char *second = output_of(text("%s %s --json --resume parts --steps %d --save parts",
                                        run.start, run.changes ? run.changes : "", 2 * run.half));
    const char *const lists[] = {"step", "loss"}, *const results[] = {"steps", "val_loss"};
    for (int i = 0; i < 2; i++) {
        expect_same_bits(begun, join_values(field(first, lists[i]), field(second, lists[i])),
                         field(whole, lists[i]));
        expect_same_bits(begun, field(second, results[i]), field(whole, results[i]));
    }
    const char *within = run.within ? run.within : "";
    cr_expect(same_files(text("whole%s", within), text("parts%s", within)), "%s", begun);
}
