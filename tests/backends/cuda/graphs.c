/* What a captured step asks of the GPU, and what becomes of a graph that cannot be made. */
#include "tests/backends/cuda/emulated.h"

#include <pthread.h>

struct job {
    neap_ctx *ctx;
    neap_layer *net;
    neap_optim *optim;
    neap_capture *capture;
    neap_tensor tokens;
};

/* Uploads a constant, and reaches a sort, a product and a reversible stack. */
static neap_tensor loss_of(const neap_tensor *inputs, void *user) {
    const struct job *job = user;
    neap_tensor targets =
        neap_from_array(job->ctx, NEAP_I32, NEAP_SHAPE(3), ((const int32_t[]){3, 0, 1}));
    return neap_cross_entropy(neap_call(job->net, inputs[0]), targets);
}

static neap_tensor plain_loss(void *job) {
    return loss_of(&((const struct job *)job)->tokens, job);
}

static struct job *new_job(double dropout) {
    struct job *job = scratch(sizeof *job);
    job->ctx = OPEN();
    job->net = neap_sequential(neap_root(job->ctx), "net");
    neap_embedding(job->net, "tokens", 4, 4);
    neap_layer *block = neap_coupling(neap_reversible(job->net, "body"), NULL);
    neap_mlp(block, "f", 4, 8, .dropout = dropout);
    neap_linear(block, "g", 4, 4);
    neap_set_policy(job->net, NEAP_POLICY_REVERSE);
    job->optim = neap_adamw(job->net, .lr = 0.1);
    job->capture = neap_capture_step(job->optim, loss_of, job);
    job->tokens = VECTOR(job->ctx, NEAP_I32, 1, 2, 1);
    return job;
}

static double step(struct job *job) {
    return neap_replay_step(job->capture, &job->tokens, 1);
}

static void *take_steps(void *job) {
    for (int i = 0; i < 3; i++)
        step(job);
    return NULL;
}

static void expect_weights_of_plain_steps(const struct job *captured, double dropout) {
    struct job *plain = new_job(dropout);
    while (neap_step(plain->ctx) < neap_step(captured->ctx))
        cr_assert(isfinite(neap_train_step(plain->optim, plain_loss, plain)));
    EXPECT_SAME_BITS(weights_of(captured->net), weights_of(plain->net));
    close_context(plain->ctx);
}

TEST(graphs, a_replay_is_one_launch_and_one_wait) {
    require_emulator();
    struct emulator_counts start = read_counts();
    struct job *job = new_job(0);
    take_steps(job);
    struct emulator_counts before = read_counts();
    step(job);
    struct emulator_counts after = read_counts();
    cr_expect_eq(after.graphs - start.graphs, 1);
    cr_expect_eq(after.graph_launches - before.graph_launches, 1);
    cr_expect_gt(after.graph_nodes - before.graph_nodes, 30);
    cr_expect_eq(after.synchronizations - before.synchronizations, 1);
    cr_expect_eq(after.kernels - before.kernels, 1, "the input's copy");
    cr_expect_eq(after.library_calls, before.library_calls);
    cr_expect_eq(after.allocations, before.allocations);
    cr_expect_eq(after.graph_updates, start.graph_updates);
    close_context(job->ctx);
    cr_expect_eq(read_counts().objects, start.objects);
    cr_expect_eq(read_counts().pinned_bytes, start.pinned_bytes);
}

TEST(graphs, only_kernels_with_random_keys_are_updated) {
    struct job *job = new_job(0.5);
    take_steps(job);
    int64_t before = is_emulated() ? read_counts().graph_updates : 0;
    step(job);
    /* The branch's dropout runs forward, again to be reversed, and for its gradient. */
    cr_expect(!is_emulated() || read_counts().graph_updates - before == 3);
    expect_weights_of_plain_steps(job, 0.5);
    close_context(job->ctx);
}

TEST(graphs, every_call_that_fails_is_an_error_after_which_training_goes_on) {
    require_emulator();
    const char *calls[] = {"cudaStreamBeginCapture",
                           "cudaThreadExchangeStreamCaptureMode",
                           "cudaHostAlloc",
                           "cublasLtMatmul",
                           "cudaStreamGetCaptureInfo",
                           "cudaStreamEndCapture",
                           "cudaGraphInstantiateWithFlags",
                           "cudaGraphLaunch",
                           "cudaGraphKernelNodeGetParams",
                           "cudaGraphExecKernelNodeSetParams"};
    int64_t objects = read_counts().objects;
    struct job *job = new_job(0.5);
    step(job);
    for (int i = 0; i < LENGTH(calls); i++) {
        set_emulator("FAIL", calls[i]);
        cr_expect(isnan(step(job)), "%s", calls[i]);
        set_emulator("FAIL", "");
        EXPECT_ERROR(job->ctx, NEAP_ERROR_DEVICE, text("%s failed", calls[i]));
    }
    take_steps(job);
    cr_expect_eq(neap_step(job->ctx), 4);
    expect_weights_of_plain_steps(job, 0.5);
    close_context(job->ctx);
    cr_expect_eq(read_counts().objects, objects);
}

TEST(graphs, contexts_on_two_threads_capture_at_once) {
    struct job *jobs[] = {new_job(0.5), new_job(0.5)};
    pthread_t threads[LENGTH(jobs)];
    for (int i = 0; i < LENGTH(jobs); i++)
        cr_assert(pthread_create(&threads[i], NULL, take_steps, jobs[i]) == 0);
    for (int i = 0; i < LENGTH(jobs); i++)
        cr_assert(pthread_join(threads[i], NULL) == 0);
    cr_expect_eq(step(jobs[0]), step(jobs[1]));
    for (int i = 0; i < LENGTH(jobs); i++)
        close_context(jobs[i]->ctx);
}

static void count_call(const neap_kernel_call *call) {
    *(int *)call->user += call->stream != NULL;
}

static void around_raw_op(const neap_tensor *inputs, neap_tensor *outputs, void *op) {
    neap_tensor x = neap_neg(inputs[0]);
    neap_apply_op(op, x);
    outputs[0] = neap_mul_scalar(x, 2);
}

TEST(graphs, a_raw_op_is_called_between_two_graphs) {
    int calls = 0;
    neap_op *op = neap_raw_op(ctx, "count", count_call, NULL, .user = &calls,
                              .devices = NEAP_BIT(NEAP_DEVICE_CUDA));
    neap_capture *capture = neap_capture_forward(ctx, around_raw_op, op);
    int64_t before = is_emulated() ? read_counts().graph_launches : 0;
    for (int i = 1; i <= 2; i++) {
        neap_tensor y = VECTOR(ctx, NEAP_F32, i);
        neap_replay(capture, &y, 1, &y, 1);
        EXPECT_VALUES(y, -2 * i);
    }
    cr_expect(calls == 2 && neap_replayed_calls(capture) == 1);
    cr_expect(!is_emulated() || read_counts().graph_launches - before == 2);
}
