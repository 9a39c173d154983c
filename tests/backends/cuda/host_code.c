/* The back end's host code: transfers, memory, failures, and what a step asks of the GPU. */
#include "tests/backends/cuda/emulated.h"

#include <pthread.h>

struct job {
    neap_ctx *ctx;
    neap_layer *net;
    neap_optim *optim;
};

/* Uploads a batch, and reaches a sort, a product and a reversible stack. */
static neap_tensor loss_of(void *user) {
    struct job *job = user;
    const int32_t tokens[] = {0, 1, 2, 3, 2, 1};
    neap_tensor batch = neap_from_array(job->ctx, NEAP_I32, NEAP_SHAPE(6), tokens);
    return neap_cross_entropy(neap_call(job->net, batch), batch);
}

static struct job new_job(neap_ctx *ctx, int depth) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_embedding(net, "tokens", 4, 4);
    neap_layer *body = neap_reversible(net, "body");
    for (int i = 0; i < depth; i++) {
        neap_layer *block = neap_coupling(body, NULL);
        neap_mlp(block, "f", 4, 8);
        neap_mlp(block, "g", 4, 8);
    }
    return (struct job){ctx, net, neap_adamw(net)};
}

static double step(struct job *job) {
    return neap_train_step(job->optim, loss_of, job);
}

TEST(host_code, an_array_larger_than_the_staging_area_goes_there_and_back) {
    enum { COUNT = (9 << 20) + 3 };
    uint8_t *sent = scratch(COUNT), *received = scratch(COUNT);
    for (int i = 0; i < COUNT; i++)
        sent[i] = (uint8_t)(i % 251);
    neap_ctx *unguarded = OPEN();
    neap_tensor x = neap_from_array(unguarded, NEAP_U8, NEAP_SHAPE(COUNT), sent);
    cr_assert_eq(neap_to_array(x, NEAP_U8, received, COUNT), NEAP_OK);
    cr_expect(memcmp(sent, received, COUNT) == 0);
    close_context(unguarded);
}

TEST(host_code, an_array_may_change_as_soon_as_its_upload_returns) {
    neap_ctx *unguarded = OPEN();
    float value = 1;
    neap_tensor first = neap_from_array(unguarded, NEAP_F32, NEAP_SCALAR, &value);
    value = 2;
    neap_tensor second = neap_from_array(unguarded, NEAP_F32, NEAP_SCALAR, &value);
    EXPECT_VALUES(neap_sub(first, second), -1);
    close_context(unguarded);
}

TEST(host_code, large_uploads_stop_waiting_after_the_first_round) {
    require_emulator();
    enum { COUNT = 700 << 10 };
    neap_ctx *unguarded = OPEN();
    const void *batch = scratch(COUNT);
    struct emulator_counts before = {0};
    for (int round = 0; round < 2; round++) {
        before = read_counts();
        for (int i = 0; i < 7; i++)
            neap_drop(neap_from_array(unguarded, NEAP_U8, NEAP_SHAPE(COUNT), batch));
        neap_synchronize(unguarded);
    }
    cr_expect_eq(read_counts().synchronizations - before.synchronizations, 1);
    close_context(unguarded);
}

TEST(host_code, a_step_synchronises_once_and_allocates_nothing) {
    require_emulator();
    for (neap_policy policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_REVERSE; policy++) {
        struct job job = new_job(OPEN(), 2);
        neap_set_policy(job.net, policy);
        step(&job);
        struct emulator_counts before = read_counts();
        step(&job);
        step(&job);
        struct emulator_counts after = read_counts();
        cr_expect_eq(after.synchronizations - before.synchronizations, 2);
        cr_expect_eq(after.allocations, before.allocations);
        close_context(job.ctx);
    }
}

TEST(host_code, an_update_takes_four_launches_for_every_256_parameters) {
    require_emulator();
    for (int count = 256; count <= 257; count++) {
        neap_ctx *own = OPEN();
        neap_tensor loss = neap_scalar(own, NEAP_F32, 0);
        for (int i = 0; i < count; i++) {
            neap_tensor weight =
                neap_parameter(neap_root(own), text("p%d", i), NEAP_SCALAR, NEAP_CONSTANT(0));
            loss = neap_add(loss, weight);
        }
        neap_optim *sgd = neap_sgd(neap_root(own));
        neap_backward(loss);
        int64_t before = read_counts().kernels;
        neap_update(sgd);
        cr_expect_eq(read_counts().kernels - before, 4L * ((count + 255) / 256));
        close_context(own);
    }
}

TEST(host_code, the_counts_match_what_a_sum_and_a_product_must_move) {
    require_emulator();
    if (read_counts().device_bytes < 0)
        skip_test("this build cannot count traffic");
    neap_ctx *unguarded = OPEN();
    neap_tensor x = neap_ones(unguarded, NEAP_F32, NEAP_SHAPE(64, 64)), y = neap_copy(x);
    neap_synchronize(unguarded);
    struct emulator_counts start = read_counts();
    neap_synchronize(unguarded);
    struct emulator_counts before = read_counts();
    neap_matmul(neap_add(x, y), y);
    neap_synchronize(unguarded);
    struct emulator_counts after = read_counts();
    int64_t of_synchronising = before.device_bytes - start.device_bytes;
    cr_expect_eq(after.kernels - before.kernels, 1);
    cr_expect_eq(after.library_calls - before.library_calls, 1);
    cr_expect_eq(after.device_bytes - before.device_bytes - of_synchronising,
                 (int64_t)sizeof(float[6][64][64]));
    close_context(unguarded);
}

TEST(host_code, the_arena_is_all_the_device_memory_and_closing_returns_it) {
    require_emulator();
    struct emulator_counts before = read_counts();
    struct job job = new_job(OPEN(), 1);
    step(&job);
    neap_zeros(job.ctx, NEAP_F32, NEAP_SHAPE(1 << 20));
    cr_expect_eq(read_counts().mapped_bytes - before.mapped_bytes,
                 neap_peak_bytes(job.ctx, NEAP_MEMORY_ARENA));
    close_context(job.ctx);
    struct emulator_counts after = read_counts();
    cr_expect_eq(after.mapped_bytes, before.mapped_bytes);
    cr_expect_eq(after.pinned_bytes, before.pinned_bytes);
    cr_expect_eq(after.objects, before.objects);
}

TEST(host_code, a_full_gpu_is_an_error_to_recover_from) {
    require_emulator();
    set_emulator("TAKEN_MIB", "4090");
    EXPECT_REFUSED(neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(8 << 20)), MEMORY,
                   "cuda:0 is out of memory");
    EXPECT_VALUES(neap_sum(neap_ones(ctx, NEAP_F32, NEAP_SHAPE(3))), 3);
}

TEST(host_code, every_call_that_fails_is_an_error_with_its_name) {
    require_emulator();
    const char *calls[] = {
        "cudaGetDeviceCount",
        "cudaSetDevice",
        "cudaGetDeviceProperties",
        "cudaFuncGetAttributes",
        "cudaStreamCreateWithFlags",
        "cuMemGetAllocationGranularity",
        "cuMemAddressReserve",
        "cuMemCreate",
        "cuMemMap",
        "cuMemSetAccess",
        "cudaHostAlloc",
        "cudaMemcpyAsync",
        "cudaMemsetAsync",
        "cudaLaunchKernelEx",
        "cudaStreamSynchronize",
        "cublasLtCreate",
        "cublasLtMatrixLayoutInit",
        "cublasLtMatrixLayoutSetAttribute",
        "cublasLtMatmulDescInit",
        "cublasLtMatmulDescSetAttribute",
        "cublasLtMatmulPreferenceInit",
        "cublasLtMatmulPreferenceSetAttribute",
        "cublasLtMatmulAlgoGetHeuristic",
        "cublasLtMatmul",
        "SortPairs",
    };
    for (int i = 0; i < LENGTH(calls); i++) {
        int64_t objects = read_counts().objects;
        set_emulator("FAIL", calls[i]);
        struct job job = new_job(neap_open(.device = test_device()), 1);
        step(&job);
        set_emulator("FAIL", "");
        cr_expect(isnan(step(&job)), "%s: the error did not stick", calls[i]);
        cr_expect(neap_error(job.ctx) == NEAP_ERROR_DEVICE &&
                      strstr(neap_message(job.ctx), text("%s failed", calls[i])),
                  "%s: %s", calls[i], neap_message(job.ctx));
        neap_close(job.ctx);
        cr_expect_eq(read_counts().objects, objects, "%s: something was not released", calls[i]);
    }
}

static void *take_steps(void *job) {
    for (int i = 0; i < 3; i++)
        step(job);
    return NULL;
}

TEST(host_code, contexts_on_two_gpus_work_from_any_thread) {
    require_emulator();
    set_emulator("GPUS", "2");
    struct job jobs[] = {new_job(OPEN_ON("cuda:0", .seed = 1), 1),
                         new_job(OPEN_ON("cuda:1", .seed = 1), 1)};
    pthread_t threads[LENGTH(jobs)];
    for (int i = 0; i < LENGTH(jobs); i++)
        cr_assert(pthread_create(&threads[i], NULL, take_steps, &jobs[i]) == 0);
    for (int i = 0; i < LENGTH(jobs); i++)
        cr_assert(pthread_join(threads[i], NULL) == 0);
    cr_expect_eq(step(&jobs[0]), step(&jobs[1]));
    for (int i = 0; i < LENGTH(jobs); i++)
        close_context(jobs[i].ctx);
}
