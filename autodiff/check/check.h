/* A check in progress, for the folders that know what is being checked:
 *
 *     if (check_begin(&check, options) && check_add_targets(&check, weights, count))
 *         check_gradients(&check, function, user);
 *     check_forget_targets(&check);
 *     return check_end(&check); */
#ifndef NEAP_AUTODIFF_CHECK_CHECK_H
#define NEAP_AUTODIFF_CHECK_CHECK_H

#include "autodiff/check/report.h"
#include "tensor/call.h"

/* A tensor to differentiate by. Both pointers are NULL where there is nothing to check. */
struct target {
    struct tensor *variable, *gradient;
    const char *name; /* NULL for one that is known by its position */
};

struct check {
    /* Set by the caller. */
    struct call call;    /* its op and context */
    const char *subject; /* an op's name, a layer's path, or "" */
    const neap_tensor *given;
    int input_count;

    neap_check_options options;
    neap_tensor *inputs;    /* what the subject gets */
    struct target *targets; /* the inputs, the options' parameters, and then the weights */
    int target_count;
    neap_verdict verdict;
    neap_check_report report;
};

/* Reads the options and checks the arguments. check_end must follow either way. */
bool check_begin(struct check *check, const neap_check_options *options);
neap_verdict check_end(struct check *check);

/* Copies the inputs, and from now on sends the targets' gradients to tensors of the check's own.
 * The weights and their names must last until check_forget_targets. */
bool check_add_targets(struct check *check, const struct target *weights, int count);
void check_forget_targets(struct check *check);

/* f32 if any target is, or any op so far has run in it. */
neap_dtype check_precision(const struct check *check);

/* Puts that precision's step and tolerances in the report. */
void check_choose_settings(struct check *check, neap_dtype precision);

/* The findings over all targets. A zeroed one has none. */
struct tally {
    struct finding worst;
    int worst_target, last_wrong_target, wrong_count;
};

void tally_add(struct tally *tally, int target, struct finding finding);

/* Writes a tally with some comparisons up as the check's result. The wording need only say what
 * the fault and the two values are. */
void check_conclude(struct check *check, const struct tally *tally, struct wording wording);

/* Compares the targets' gradients with finite differences of the function. */
void check_gradients(struct check *check, neap_function *function, void *user);

#endif
