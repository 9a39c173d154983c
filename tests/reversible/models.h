/* Trains one model under each memory policy, to compare the bits. */
#ifndef NEAP_TESTS_REVERSIBLE_MODELS_H
#define NEAP_TESTS_REVERSIBLE_MODELS_H

#include "tests/support/support.h"

/* A model's "net" is a sequential layer, which gets the first input and then side inputs. */
struct model {
    neap_ctx *ctx;
    neap_layer *net;
    neap_tensor inputs[3];
    int input_count;
    uint64_t variant;         /* for the builder */
    neap_loss_function *loss; /* of the model; by default a squared error of the net's output */
};

typedef void model_builder(struct model *model);

/* Builds in a context of its own. NEAP_POLICY_INHERIT gives each block a policy at random. */
struct model open_model(model_builder *build, uint64_t variant, neap_policy policy);

neap_tensor model_output(const struct model *model);

/* Loss, gradients and trained weights are the same under every policy, and under a mixture. */
void expect_same_under_every_policy(model_builder *build, uint64_t variant);

/* Adds a coupling whose branch f is a callback, which it returns, and whose g is a linear layer. */
neap_layer *add_coupling_around(neap_layer *stack, neap_forward *f, void *user, int64_t width);

#define FOR_EACH_POLICY(policy) \
    for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_REVERSE; policy++)

/* Its output, and then the weights' gradients of the output's sum of squares. */
struct values output_and_gradients(model_builder *build, uint64_t variant, neap_policy policy);

#endif
