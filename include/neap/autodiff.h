/* Gradients: ops on a variable are recorded on a tape, which neap_backward runs in reverse. */
#ifndef NEAP_AUTODIFF_H
#define NEAP_AUTODIFF_H

#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* A copy of the float tensor x that collects a gradient. Layers' parameters are variables. */
NEAP_API neap_tensor neap_variable(neap_tensor x);

/* Freezes or thaws a variable. A frozen one gets no gradient, and optimizers leave it alone. */
NEAP_API void neap_set_trainable(neap_tensor variable, bool trainable);

/* Whether a gradient would flow from x to some variable. */
NEAP_API bool neap_needs_grad(neap_tensor x);

/* Adds the gradient of the one-element `loss` to each variable that it depends on. The tape is
 * freed on the way, so a second pass over the same ops is an error. */
NEAP_API neap_status neap_backward(neap_tensor loss);

/* The same for an output of any shape, given the gradient with respect to it. */
NEAP_API neap_status neap_backward_from(neap_tensor output, neap_tensor gradient);

typedef struct neap_gradients_options {
    size_t size;
    /* The gradient with respect to each output. NULL, or NEAP_NONE for one, stands for ones, which
     * gives the gradient of the sum of its elements. */
    const neap_tensor *output_gradients;
    bool keep_tape; /* so that another pass can run over the same ops */
    bool record;    /* keeps it too, and records the gradients, which can then be differentiated */
} neap_gradients_options;

#define NEAP_GRADIENTS_OPTIONS(...) NEAP_OPTIONS_(neap_gradients_options, __VA_ARGS__)
NEAP_API void neap_gradients_defaults(neap_gradients_options *options, size_t size);

/* neap_gradients(outputs, output_count, inputs, input_count, gradients, options...) gives the
 * gradient of the outputs with respect to each input, and changes no variable. An input is a
 * trainable variable or a tensor that was computed from one. It gets zeros if the outputs do not
 * depend on it. Without .record, backward refuses a loss that is computed from the results, as for
 * neap_grad. neap_gradient(output, input, options...) is the same for one of each. */
#define neap_gradients(...) NEAP_CALL5_(neap_gradients_with, NEAP_GRADIENTS_OPTIONS, __VA_ARGS__, )
#define neap_gradient(...) NEAP_CALL2_(neap_gradient_with, NEAP_GRADIENTS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_gradients_with(const neap_tensor *outputs, int output_count,
                                         const neap_tensor *inputs, int input_count,
                                         neap_tensor *gradients,
                                         const neap_gradients_options *options);
NEAP_API neap_tensor neap_gradient_with(neap_tensor output, neap_tensor input,
                                        const neap_gradients_options *options);

typedef struct neap_jacobian_options {
    size_t size;
    bool record; /* as for neap_gradients. The tape is kept in any case. */
} neap_jacobian_options;

#define NEAP_JACOBIAN_OPTIONS(...) NEAP_OPTIONS_(neap_jacobian_options, __VA_ARGS__)
NEAP_API void neap_jacobian_defaults(neap_jacobian_options *options, size_t size);

/* neap_jvp(output, inputs, vectors, count, options...) is the Jacobian times the vectors: how fast
 * the output changes as each input moves along its vector, which has its shape. */
#define neap_jvp(...) NEAP_CALL4_(neap_jvp_with, NEAP_JACOBIAN_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_jvp_with(neap_tensor output, const neap_tensor *inputs,
                                   const neap_tensor *vectors, int count,
                                   const neap_jacobian_options *options);

/* neap_hvp(output, inputs, vectors, count, products, options...) is the Hessian of the output's sum
 * times the vectors, as one product for each input. */
#define neap_hvp(...) NEAP_CALL5_(neap_hvp_with, NEAP_JACOBIAN_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_hvp_with(neap_tensor output, const neap_tensor *inputs,
                                   const neap_tensor *vectors, int count, neap_tensor *products,
                                   const neap_jacobian_options *options);

#define NEAP_MAX_JACOBIAN_ROWS 1000000

/* neap_jacobian(output, input, options...) has the output's axes and then the input's. It takes a
 * backward pass for each element of the output. */
#define neap_jacobian(...) NEAP_CALL2_(neap_jacobian_with, NEAP_JACOBIAN_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_jacobian_with(neap_tensor output, neap_tensor input,
                                        const neap_jacobian_options *options);

/* A view of the gradient gathered so far, which is zeros if none has arrived. neap_assign on it
 * changes what the optimizer sees, and later backward passes overwrite it. It has no gradient of
 * its own, so backward refuses a loss that is computed from it, except through neap_detach or a
 * layer. */
NEAP_API neap_tensor neap_grad(neap_tensor variable);

/* Forgets the variable's gradient. An optimizer's update does this for its parameters. */
NEAP_API void neap_zero_grad(neap_tensor variable);

/* A view of x through which no gradient flows. */
NEAP_API neap_tensor neap_detach(neap_tensor x);

/* Opens a scope in which nothing is recorded. Close it like any other. */
NEAP_API neap_scope neap_no_grad(neap_ctx *ctx);

/* Opens one that records even inside that, for a function whose value holds a gradient. */
NEAP_API neap_scope neap_with_grad(neap_ctx *ctx);

NEAP_END_DECLARATIONS
#endif
