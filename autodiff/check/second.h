/* A function's gradients as a function of their own, whose check is that of second derivatives. */
#ifndef NEAP_AUTODIFF_CHECK_SECOND_H
#define NEAP_AUTODIFF_CHECK_SECOND_H

#include "autodiff/check/check.h"

struct gradient_function {
    struct check *check;
    neap_function *function;
    void *user;
};

/* A neap_function, whose user is the above. It gives every target's gradient, end to end. */
neap_tensor recorded_gradients(const neap_tensor *inputs, void *user);

/* Holds those to the plain gradients that the targets have, or else concludes the check. */
bool recording_changes_nothing(struct gradient_function *self);

#endif
