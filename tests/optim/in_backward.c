/* Updating in backward: the same bits in less memory, and what a late failure leaves. */
#include "tests/optim/methods.h"

enum { BATCH = 3, STEPS = 2, CLASSES = 5, WIDTH = 4 };

struct job {
    neap_ctx *ctx;
    neap_layer *embed, *body, *tail, *shared, *peeked;
    neap_tensor tokens, bias;
};

/* `peeked` gets its gradient from the end of the model, but a replay here still reads it. */
static void tangled(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    const struct job *job = user;
    neap_tensor x = neap_add(neap_call(job->shared, in[0]), in[1]);
    out[0] = neap_tanh(neap_mul(x, neap_detach(neap_weight(job->peeked, "bias"))));
}

static void build(struct job *job, neap_ctx *ctx, neap_policy policy) {
    neap_layer *root = neap_root(ctx);
    neap_set_policy(root, policy);
    *job = (struct job){.ctx = ctx,
                        .peeked = neap_linear(root, "peeked", WIDTH, WIDTH),
                        .shared = neap_linear(root, "shared", WIDTH, WIDTH),
                        .embed = neap_embedding(root, "embed", CLASSES, WIDTH, .sparse = true),
                        .body = neap_reversible(root, "body", .chunk_rows = STEPS),
                        .tail = neap_residual(root, "tail"),
                        .bias = neap_parameter(root, "side", NEAP_SCALAR, NEAP_CONSTANT(0.5))};
    neap_linear(root, "unused", 1, 1);
    for (int i = 0; i < 2; i++) {
        neap_layer *block = neap_coupling(job->body, NULL);
        neap_callback(block, "f", tangled, .user = job, .side_inputs = 1,
                      .independent = NEAP_INDEPENDENT_ROWS);
        neap_linear(block, "g", WIDTH, WIDTH);
    }
    neap_layer *nested = neap_coupling(neap_reversible(job->tail, "nested"), NULL);
    neap_linear(nested, "f", WIDTH, WIDTH);
    neap_linear(nested, "g", WIDTH, WIDTH);
    neap_mark_block(job->tail, .chunk_rows = STEPS);
    job->tokens =
        neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(BATCH, STEPS), 0, CLASSES, neap_make_key(1));
}

/* The head is tied to the embedding. */
static neap_tensor loss_of(void *user) {
    const struct job *job = user;
    neap_tensor x[2] = {neap_call(job->embed, job->tokens), job->bias};
    neap_call_many(job->body, x, 2, x, 1);
    neap_tensor borrowed[] = {neap_weight(job->shared, "weight"), NEAP_NONE};
    neap_tensor top = neap_call_stateless(job->peeked, neap_call(job->tail, x[0]),
                                          .parameters = borrowed, .parameter_count = 2);
    return neap_cross_entropy(neap_apply_linear(top, neap_weight(job->embed, "weight"), NEAP_NONE),
                              job->tokens);
}

static struct values trained(neap_optim_options options, neap_policy policy, bool in_backward) {
    struct job job;
    build(&job, OPEN(.guard_memory = test_device_is_host()), policy);
    options.update_in_backward = in_backward;
    neap_optim *optim = neap_optim_with(neap_root(job.ctx), &options);
    struct values all = new_values(0);
    for (int step = 0; step < 2; step++)
        all = join_values(
            all, LIST(neap_train_step(optim, loss_of, &job), (float)neap_gradient_norm(optim)));
    all = join_values(all, join_values(weights_of(neap_root(job.ctx)), state_of(optim)));
    if (in_backward)
        cr_expect_eq(neap_live_bytes(job.ctx, NEAP_MEMORY_GRADIENTS), 0);
    close_context(job.ctx);
    return all;
}

TEST(in_backward, gives_the_usual_bits_with_tied_shared_and_detached_weights_under_any_policy) {
    for (int method = 0; method < heavy(METHOD_COUNT, 2); method++) {
        struct values usual = trained(method_at(method), NEAP_POLICY_STORE, false);
        for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_REVERSE; policy++)
            if (method == 0 || policy == NEAP_POLICY_REVERSE)
                expect_same_bits(text("method %d, policy %d", method, policy),
                                 trained(method_at(method), policy, true), usual);
    }
}

static neap_tensor sum_of_output(void *net) {
    neap_ctx *ctx = neap_layer_context(net);
    return neap_sum(neap_call(net, neap_ones(ctx, NEAP_F32, NEAP_SHAPE(3, WIDTH))));
}

TEST(in_backward, holds_the_gradients_of_one_layer_at_a_time) {
    neap_ctx *plain = OPEN();
    neap_layer *net = neap_sequential(neap_root(plain), "net");
    neap_layer *body = neap_reversible(net, "body", .chunk_rows = 2);
    for (int i = 0; i < 3; i++) {
        neap_layer *block = neap_coupling(body, NULL);
        neap_linear(block, "f", WIDTH, WIDTH);
        neap_linear(block, "g", WIDTH, WIDTH);
        neap_linear(net, NULL, WIDTH, WIDTH);
        neap_mark_block(neap_linear(net, NULL, WIDTH, WIDTH), .chunk_rows = 2);
    }
    neap_train_step(neap_adamw(net, .update_in_backward = true), sum_of_output, net);
    cr_expect_eq(neap_peak_bytes(plain, NEAP_MEMORY_GRADIENTS), 4L * (WIDTH + 1) * WIDTH);
    close_context(plain);
}

TEST(in_backward, a_stream_that_overflows_is_widened_before_anything_is_applied) {
    struct values weights[2];
    for (int in_backward = 0; in_backward < 2; in_backward++) {
        neap_layer *body = neap_reversible(neap_root(OPEN()), "body");
        neap_layer *block = neap_coupling(body, NULL);
        neap_linear(block, "f", WIDTH, WIDTH, .bias_init = NEAP_CONSTANT(1e5));
        neap_linear(block, "g", WIDTH, WIDTH);
        neap_train_step(neap_adam(body, .update_in_backward = in_backward), sum_of_output, body);
        cr_expect_lt(neap_fraction_bits(body), 20);
        weights[in_backward] = weights_of(body);
        close_context(neap_layer_context(body));
    }
    EXPECT_SAME_BITS(weights[1], weights[0]);
}

/* The root of 0 has an infinite slope. Backward comes to `late` last. */
struct pair {
    neap_tensor late, early, earlier_result;
};

static neap_tensor sum_of_roots(void *user) {
    const struct pair *pair = user;
    neap_tensor first = neap_sqrt(pair->late);
    return neap_add(first, neap_sqrt(pair->early));
}

static struct pair make_pair(neap_layer *layer, double late, double early) {
    return (struct pair){neap_parameter(layer, "late", NEAP_SCALAR, NEAP_CONSTANT(late)),
                         neap_parameter(layer, "early", NEAP_SCALAR, NEAP_CONSTANT(early)),
                         NEAP_NONE};
}

TEST(in_backward, a_first_gradient_that_is_not_finite_is_the_usual_skip) {
    struct pair pair = make_pair(neap_root(ctx), 4, 0);
    neap_optim *optim = neap_sgd(neap_root(ctx), .lr = 1, .update_in_backward = true);
    cr_expect_eq(neap_train_step(optim, sum_of_roots, &pair), 2);
    cr_expect_eq(neap_skipped_updates(optim), 1);
    EXPECT_SAME_BITS(weights_of(neap_root(ctx)), LIST(4, 0));
}

TEST(in_backward, a_later_one_is_an_error_that_says_how_much_was_applied) {
    struct pair pair = make_pair(neap_root(ctx), 0, 4);
    neap_optim *optim =
        neap_sgd(neap_root(ctx), .lr = 1, .momentum = 0.5, .update_in_backward = true);
    EXPECT_REFUSED(neap_train_step(optim, sum_of_roots, &pair), NOT_FINITE, "gradient of late",
                   "partly applied, to 1 of 2");
    EXPECT_SAME_BITS(weights_of(neap_root(ctx)), LIST(0, 3.75));
    EXPECT_SAME_BITS(state_of(optim), LIST(0, 0, 0, 1, 0.25));
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_GRADIENTS), 0);
}

static neap_tensor index_out_of_range(void *user) {
    struct job *job = user;
    neap_call(job->embed, neap_add_scalar(job->tokens, CLASSES));
    return loss_of(job);
}

TEST(in_backward, a_fault_in_the_forward_pass_changes_nothing) {
    struct job job;
    build(&job, ctx, NEAP_POLICY_REVERSE);
    neap_optim *optim = neap_adamw(neap_root(ctx), .update_in_backward = true);
    struct values before = weights_of(neap_root(ctx));
    neap_train_step(optim, index_out_of_range, &job);
    cr_expect_null(strstr(neap_message(ctx), "partly"));
    EXPECT_ERROR(ctx, NEAP_ERROR_INDEX, "embed");
    EXPECT_SAME_BITS(weights_of(neap_root(ctx)), before);
}

static neap_tensor with_an_earlier_result(void *user) {
    const struct pair *pair = user;
    return neap_add(neap_sqrt(pair->early), pair->earlier_result);
}

TEST(in_backward, a_gradient_from_before_the_step_is_refused_and_not_lost_in_silence) {
    struct pair pair = make_pair(neap_root(ctx), 1, 4);
    neap_optim *optim = neap_sgd(neap_root(ctx), .update_in_backward = true);
    pair.earlier_result = neap_neg(pair.early);
    EXPECT_REFUSED(neap_train_step(optim, with_an_earlier_result, &pair), ARGUMENT,
                   "already updated", "partly applied");
}

TEST(in_backward, clipping_and_accumulation_are_refused_with_the_reason) {
    neap_layer *net = neap_linear(neap_root(ctx), "net", WIDTH, 1);
    EXPECT_REFUSED(neap_adamw(net, .update_in_backward = true, .clip_norm = 1), ARGUMENT,
                   "clip_norm", "global norm");
    EXPECT_REFUSED(neap_adamw(net, .update_in_backward = true, .accumulate = 2), ARGUMENT,
                   "accumulate", "nothing would be saved");
    neap_optim *optim = neap_adamw(net, .update_in_backward = true);
    EXPECT_REFUSED(neap_train_part(optim, sum_of_output, net, 0, 3, 6), ARGUMENT, "whole batches");
}
