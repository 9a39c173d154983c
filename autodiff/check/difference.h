/* Finite differences of a user's function, with its outputs weighted at random into one number. */
#ifndef NEAP_AUTODIFF_CHECK_DIFFERENCE_H
#define NEAP_AUTODIFF_CHECK_DIFFERENCE_H

#include "neap/check.h"
#include "tensor/context.h"

struct subject {
    neap_ctx *ctx;
    neap_function *function;
    const neap_tensor *inputs;
    void *user;
    bool may_give_f32;

    bool takes_gradients; /* so it needs a tape in every call */
    neap_dtype precision; /* f32 if any part is */
    neap_shape output_shape;
    double *weights, *center, *outputs; /* one per output element */
};

/* What the function gives, in the current scope. NULL on failure. */
const struct tensor *subject_call(const struct subject *subject);

/* Calls the function, takes its outputs as the center, and sends the weights backward. */
bool subject_open(struct subject *subject);
void subject_close(struct subject *subject);

/* Calls the function again, and leaves what it gave in `outputs`. */
bool subject_evaluate(struct subject *subject);

/* The relative rounding of one operation. */
double subject_epsilon(const struct subject *subject);

/* A dense float tensor that the function reads, and a line through its values. */
struct line {
    struct tensor *tensor;
    double *origin, *direction;
    void *moved; /* room for the tensor's elements */
};

/* Puts the tensor at `distance` along the line. Works while an error sticks, so that it can always
 * be put back. */
void line_move(const struct line *line, double distance);

struct difference {
    double slope; /* central */
    double gap;   /* between the slopes on either side */
    double noise; /* that rounding may have added to either */
};

/* Leaves the tensor moved. */
struct difference difference_along(struct subject *subject, const struct line *line, double step);

/* Numbers of either sign and of a size from 0.5 to 1, so that none hides a term. */
double weight_at(uint64_t seed, int64_t index);
void draw_weights(double *values, int64_t count, uint64_t seed);

/* The float ones among several outputs, end to end, as the one output of a function. */
neap_tensor join_outputs(neap_ctx *ctx, const neap_tensor *outputs, int count);

#endif
