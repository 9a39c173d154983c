/* Checks a function's gradients against finite differences. */
#ifndef NEAP_CHECK_H
#define NEAP_CHECK_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

typedef enum neap_verdict {
    NEAP_CHECK_PASSED,
    NEAP_CHECK_NOT_SMOOTH, /* nothing is wrong, but an input sits on a kink: move it and retry */
    NEAP_CHECK_WRONG,
    NEAP_CHECK_ERROR /* the check could not run: see neap_message */
} neap_verdict;

/* The worst comparison. */
typedef struct neap_check_report {
    size_t size;     /* set this to sizeof(neap_check_report) before the call */
    int tensor;      /* which one: the inputs count first, then the parameters */
    int64_t element; /* row-major, or -1 for a random direction through the tensor */
    double analytic, numeric;
    double error; /* |analytic - numeric| as a multiple of what the tolerances allow */
    int64_t comparisons;
    char text[256]; /* the verdict and all of the above, as a sentence */
} neap_check_report;

typedef neap_tensor neap_function(const neap_tensor *inputs, void *user);

typedef struct neap_check_options {
    size_t size;
    void *user;
    neap_check_report *report;
    /* f64 variables that the function uses besides its inputs, such as the weights of a layer in a
     * context opened with .dtype = NEAP_F64. Their values and gradients end as they began. */
    const neap_tensor *parameters;
    int parameter_count;
    int64_t max_elements; /* a larger tensor is checked along random directions instead */
    double step;          /* scaled up for elements larger than 1 */
    double relative_tolerance, absolute_tolerance;
} neap_check_options;
#define NEAP_CHECK_OPTIONS(...)                                          \
    NEAP_OPTIONS_(neap_check_options, .max_elements = 256, .step = 1e-6, \
                  .relative_tolerance = 1e-5, .absolute_tolerance = 1e-8, __VA_ARGS__)
NEAP_API void neap_check_defaults(neap_check_options *options, size_t size);

/* neap_check_gradients(ctx, function, inputs, count, options...). The function gets f64 copies of
 * the float inputs and the others as they are, and may return any shape: its outputs are weighted
 * at random, so that errors cannot cancel. Every call of it sees the same random keys. */
#define neap_check_gradients(...) \
    NEAP_CALL4_(neap_check_gradients_with, NEAP_CHECK_OPTIONS, __VA_ARGS__, )
NEAP_API neap_verdict neap_check_gradients_with(neap_ctx *ctx, neap_function *function,
                                                const neap_tensor *inputs, int count,
                                                const neap_check_options *options);

NEAP_END_DECLARATIONS
#endif
