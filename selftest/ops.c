/* The self-test of ops: one test for each row of cases.def. */
#include "selftest/compare.h"
#include "selftest/self_test.h"

struct op_test {
    struct self_test *run;
    struct contenders contenders;
    enum trial_size size;
    bool quick, failed;
    struct trial first;
};

/* Every shape runs in each precision. Its layouts take turns, to keep the whole within a minute. */
static bool is_chosen(const struct op_test *test, const struct trial *trial) {
    bool is_rounded = trial->precision != NEAP_PRECISION_F32;
    if (test->quick)
        return !test->first.op || (is_rounded && trial->inputs == test->first.inputs);
    if (is_rounded)
        return true;
    if (test->size == LARGE)
        return trial->dtype != NEAP_F32 || (trial->arrangement == 0) == (trial->turn % 2 == 0);
    return (trial->turn + (int)trial->dtype + trial->arrangement) %
               (trial->dtype == NEAP_F32 ? 3 : 6) ==
           0;
}

static void try_trial(const struct trial *trial, void *user) {
    struct op_test *test = user;
    if (test->failed || !is_chosen(test, trial))
        return;
    if (!test->first.op)
        test->first = *trial;
    struct verdict verdict = compare_trial(trial, &test->contenders);
    test->failed = !self_test_record(test->run, &verdict);
}

static void close_contexts(struct self_test *run, struct contenders *contenders) {
    self_test_close(run, contenders->reference);
    self_test_close(run, contenders->contexts[0]);
    *contenders = (struct contenders){0};
}

void test_ops(struct self_test *run, bool quick) {
    struct contenders contenders = {0};
    for (const struct op_case *op = op_cases; op < op_cases + op_case_count; op++) {
        if (!self_test_begin(run, "op", op->name))
            continue;
        if (contenders.count == 0)
            contenders =
                (struct contenders){.reference = self_test_open(run, ON_REFERENCE, NEAP_F32),
                                    .contexts = {self_test_open(run, ON_DEVICE_WATCHED, NEAP_F32)},
                                    .count = 1};
        struct op_test test = {.run = run, .contenders = contenders, .quick = quick};
        for (int size = LARGE; size >= SMALL; size--) {
            test.size = (enum trial_size)size;
            visit_trials(op, test.size, try_trial, &test);
        }
        self_test_end(run);
        if (test.failed) /* a stray write may have hit what the next test would use */
            close_contexts(run, &contenders);
    }
    close_contexts(run, &contenders);
}
