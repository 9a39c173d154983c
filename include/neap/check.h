/* Checks gradients against finite differences, and reversible layers against their inverses.
 *
 * A check runs on copies, in the context's present mode and on its device. Weights, gradients,
 * state, streams' ranges and random numbers end as they began, also after an error. Every call that
 * it makes sees the same random keys. neap/criterion.h turns checks into test assertions. */
#ifndef NEAP_CHECK_H
#define NEAP_CHECK_H

#include "custom_op.h"
#include "layer.h"

NEAP_BEGIN_DECLARATIONS

typedef enum neap_verdict {
    NEAP_CHECK_PASSED,
    NEAP_CHECK_NOT_SMOOTH, /* nothing is wrong, but an input sits on a kink: move it and retry */
    NEAP_CHECK_WRONG,
    NEAP_CHECK_ERROR /* the check could not run: see neap_message */
} neap_verdict;

/* The worst comparison. */
typedef struct neap_check_report {
    size_t size; /* set this to sizeof(neap_check_report) before the call */
    /* Which one: the inputs count first, then .parameters, then the model's. -1 for an output. */
    int tensor;
    neap_dtype dtype; /* that the check ran in */
    int64_t element;  /* row-major, or -1 for a random direction through the tensor */
    /* The value under test, and what it should be: a gradient and its finite difference, say, or a
     * rebuilt input and the real one. */
    double analytic, numeric;
    double error; /* |analytic - numeric| as a multiple of what the tolerances allow */
    double step, relative_tolerance, absolute_tolerance;
    int64_t comparisons;
    char name[256];  /* "input 0", or a weight's dotted name below the model */
    char text[1024]; /* the verdict and all of the above, as a sentence */
} neap_check_report;

typedef neap_tensor neap_function(const neap_tensor *inputs, void *user);

typedef struct neap_check_options {
    size_t size;
    void *user; /* for a function */
    neap_check_report *report;
    /* The layer whose weights are copied and, unless frozen, checked. A layer under test is its own
     * model by default: name one above it if it uses weights from elsewhere. */
    neap_layer *model;
    /* Moves each element of the copied parameters by up to this fraction of its tensor's root mean
     * square, or of 1 if that is 0. Initial zeros and ones hide mistakes. */
    double perturbation;
    /* Variables outside the model to check too. They are moved in place, so must be f64 already. */
    const neap_tensor *parameters;
    int parameter_count;
    bool keep_dtypes;     /* copies f32 as f32, for code that cannot run in f64 */
    int64_t max_elements; /* a larger tensor is checked along random directions, and bisected */
    double step;          /* scaled up for elements larger than 1 */
    double relative_tolerance, absolute_tolerance;
    /* In place of those three, if any part runs in f32. */
    double f32_step, f32_relative_tolerance, f32_absolute_tolerance;
    bool second_order; /* as neap_check_second_gradients does */
} neap_check_options;
#define NEAP_CHECK_OPTIONS(...)                                                               \
    NEAP_OPTIONS_(neap_check_options, .perturbation = 0.1, .max_elements = 256, .step = 1e-6, \
                  .relative_tolerance = 1e-5, .absolute_tolerance = 1e-8, .f32_step = 1e-3,   \
                  .f32_relative_tolerance = 2e-3, .f32_absolute_tolerance = 1e-4, __VA_ARGS__)
NEAP_API void neap_check_defaults(neap_check_options *options, size_t size);

/* neap_check_gradients(ctx, subject, inputs, count, options...), where the subject is a
 * neap_function, a neap_op or a neap_layer. It gets f64 copies of the float inputs and the others
 * as they are. All its float outputs are weighted at random, so that errors cannot cancel. An op
 * without f64 runs in f32, wherever it is called, and the f32 step and tolerances then apply. */
#define neap_check_gradients(...) NEAP_CHECK_GRADIENTS_(__VA_ARGS__, )
NEAP_API neap_verdict neap_check_gradients_with(neap_ctx *ctx, neap_function *function,
                                                const neap_tensor *inputs, int count,
                                                const neap_check_options *options);
NEAP_API neap_verdict neap_check_op_gradients_with(neap_ctx *ctx, const neap_op *op,
                                                   const neap_tensor *inputs, int count,
                                                   const neap_check_options *options);
NEAP_API neap_verdict neap_check_layer_gradients_with(neap_ctx *ctx, neap_layer *layer,
                                                      const neap_tensor *inputs, int count,
                                                      const neap_check_options *options);

/* neap_check_second_gradients takes the same arguments and makes the same check. It then holds the
 * recorded gradients to the plain ones, and their own gradients to finite differences. */
#define neap_check_second_gradients(...) neap_check_gradients(__VA_ARGS__, .second_order = true)

/* neap_check_reversible(ctx, layer, inputs, count, options...), for a reversible layer or a stack,
 * in its own dtype. It finds the first of these that fails:
 * - each layer gives the same outputs twice, and its inverse gives back its inputs: every bit of
 *   f32 streams, or to within its declared tolerance;
 * - reversed gradients have the bits of stored ones, or if there is a tolerance, are close;
 * - one-pass forms give the gradients of the plain forward functions, to within the tolerances.
 * It takes no finite differences, so call neap_check_gradients too. */
#define neap_check_reversible(...) \
    NEAP_CALL4_(neap_check_reversible_with, NEAP_CHECK_OPTIONS, __VA_ARGS__, )
NEAP_API neap_verdict neap_check_reversible_with(neap_ctx *ctx, neap_layer *layer,
                                                 const neap_tensor *inputs, int count,
                                                 const neap_check_options *options);

/* The rest is private. */
/* clang-format off */
#define NEAP_CHECK_GRADIENTS_(ctx, subject, ...)                       \
    NEAP_CALL4_(_Generic((subject),                                    \
                         neap_layer *: neap_check_layer_gradients_with, \
                         neap_op *: neap_check_op_gradients_with,       \
                         const neap_op *: neap_check_op_gradients_with, \
                         default: neap_check_gradients_with),           \
                NEAP_CHECK_OPTIONS, ctx, subject, __VA_ARGS__)
/* clang-format on */

NEAP_END_DECLARATIONS
#endif
