/* Finite differences of a user's function, with its outputs weighted at random into one number. */
#ifndef NEAP_AUTODIFF_DIFFERENCE_H
#define NEAP_AUTODIFF_DIFFERENCE_H

#include "neap/check.h"
#include "tensor/context.h"

struct subject {
    neap_ctx *ctx;
    neap_function *function;
    const neap_tensor *inputs;
    void *user;
    neap_shape output_shape;
    double *weights, *center, *outputs; /* one per output element */
};

/* Calls the function once, takes its outputs there as the center, and sends the weights backward.
 */
bool subject_open(struct subject *subject);
void subject_close(struct subject *subject);

/* A dense f64 tensor that the function reads, and a line through its values. */
struct line {
    struct tensor *tensor;
    double *origin, *direction, *moved;
};

struct difference {
    double slope; /* central */
    double gap;   /* between the slopes on either side */
    double noise; /* that rounding may have added to either */
};

/* Leaves the tensor moved. */
struct difference difference_along(struct subject *subject, const struct line *line, double step);

/* Fills `values` with numbers of either sign and of a size from 0.5 to 1, so that none hides a
 * term. */
void draw_weights(double *values, int64_t count, uint64_t seed);

#endif
