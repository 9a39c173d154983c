/* Chooses the trials that a test runs. */
#include "tests/autodiff/ops/trials.h"

#include <stdlib.h>

const char *trial_name(const struct trial *trial) {
    return text("%s", describe_trial(trial).text);
}

struct walk {
    enum trial_size size;
    trial_visitor *visitor;
    void *user;
};

/* The suite runs twice on the slow emulator, once for each order of threads. The two runs share out
 * each row's large inputs. */
static bool is_for_the_other_order(int turn) {
    const char *order = getenv("NEAP_EMULATOR_ORDER");
    return order && turn % 2 == (strcmp(order, "reverse") == 0);
}

static void visit(const struct trial *trial, void *user) {
    const struct walk *walk = user;
    if (walk->size == SMALL || !is_for_the_other_order(trial->turn))
        walk->visitor(trial, walk->user);
    free_scratch();
}

void for_each_trial(enum trial_size size, trial_visitor *visitor, void *user) {
    const char *only = getenv("NEAP_TEST_CASE");
    int rows = 0;
    for (const struct op_case *op = op_cases; op < op_cases + op_case_count; op++) {
        if (only && strcmp(only, op->name) != 0)
            continue;
        visit_trials(op, size, visit, &(struct walk){size, visitor, user});
        rows++;
    }
    cr_assert_gt(rows, 0, "NEAP_TEST_CASE names no row");
}
