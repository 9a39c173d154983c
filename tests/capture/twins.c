/* Runs twins side by side. */
#include "tests/capture/twins.h"

static neap_tensor call_net(const struct twin *twin, const neap_tensor *batch) {
    neap_tensor output;
    neap_call_many(twin->net, batch, neap_is_none(batch[1]) ? 1 : 2, &output, 1);
    return output;
}

static void fetch_noise(const struct twin *twin, uint64_t seed, neap_tensor *batch) {
    batch[0] = neap_mul_scalar(noise(twin->ctx, NEAP_F32, twin->shape, seed), twin->scale);
}

static void forward(const neap_tensor *batch, neap_tensor *outputs, void *user) {
    struct twin *twin = user;
    twin->calls++;
    outputs[0] = twin->output(twin, batch);
}

static neap_tensor loss_of(const neap_tensor *batch, void *user) {
    neap_tensor output;
    forward(batch, &output, user);
    return neap_mean(neap_square(neap_add_scalar(neap_tanh(output), -0.5)));
}

static neap_tensor plain_loss(void *user) {
    struct twin *twin = user;
    return loss_of(twin->batch, twin);
}

struct twins *open_twins(twin_builder *build, int variant) {
    struct twins *twins = scratch(sizeof *twins);
    FOR_BOTH (twin, twins) {
        /* Guards make the emulator synchronise at each tensor's end, which takes long. */
        neap_ctx *ctx = OPEN(.guard_memory = test_device_is_host(), .threads = 2, .seed = 7);
        *twin = (struct twin){ctx,
                              neap_sequential(neap_root(ctx), "net"),
                              .variant = variant,
                              .output = call_net,
                              .fetch = fetch_noise,
                              .scale = 1};
        build(twin);
        if (!twin->optim)
            twin->optim = neap_adamw(twin->net, .lr = 0.02, .warmup_steps = 2, .cosine_steps = 9,
                                     .final_lr_fraction = 0.1, .clip_norm = 1);
        REQUIRE_OK(ctx);
    }
    twins->forward = neap_capture_forward(twins->captured.ctx, forward, &twins->captured);
    twins->step = neap_capture_step(twins->captured.optim, loss_of, &twins->captured);
    return twins;
}

void close_twins(struct twins *twins) {
    FOR_BOTH (twin, twins)
        close_context(twin->ctx);
}

struct outcome {
    neap_status status;
    const char *message;
    struct values results, weights;
};

typedef struct values runner(struct twins *twins, struct twin *twin);

static struct values run_forward(struct twins *twins, struct twin *twin) {
    neap_tensor output;
    neap_no_grad(twin->ctx); /* ends with the batch's scope */
    if (twin == &twins->plain)
        forward(twin->batch, &output, twin);
    else
        neap_replay(twins->forward, twin->batch, BATCH_TENSORS, &output, 1);
    return neap_synchronize(twin->ctx) == NEAP_OK ? values_of(output) : new_values(0);
}

static struct values run_step(struct twins *twins, struct twin *twin) {
    neap_optim *optim = twin->optim;
    double loss = twin == &twins->plain ? neap_train_step(optim, plain_loss, twin)
                                        : neap_replay_step(twins->step, twin->batch, BATCH_TENSORS);
    double norm = neap_gradient_norm(optim);
    return join_values(LIST(isnan(loss) ? -1 : loss, isnan(norm) ? -1 : norm, neap_lr(optim)),
                       LIST((double)neap_step(twin->ctx), (double)neap_skipped_updates(optim)));
}

static struct outcome run_on_batch(struct twins *twins, struct twin *twin, runner *run) {
    neap_scope scope = neap_scope_open(twin->ctx);
    twin->batch[1] = NEAP_NONE;
    twin->fetch(twin, twins->batches, twin->batch);
    struct outcome outcome = {.results = run(twins, twin)};
    outcome.status = neap_error(twin->ctx);
    outcome.message = text("%s", neap_message(twin->ctx));
    neap_recover(twin->ctx);
    neap_scope_close(scope);
    outcome.weights = weights_of(twin->net);
    return outcome;
}

static neap_status run_both(const char *where, struct twins *twins, int times, runner *run) {
    neap_status status = NEAP_OK;
    for (int i = 0; i < times; i++, twins->batches++) {
        struct outcome plain = run_on_batch(twins, &twins->plain, run);
        struct outcome captured = run_on_batch(twins, &twins->captured, run);
        const char *call = text("%s, variant %d, call %d", where, twins->plain.variant, i);
        cr_assert(captured.status == plain.status && strcmp(captured.message, plain.message) == 0,
                  "%s: captured '%s', plain '%s'", call, captured.message, plain.message);
        cr_assert(plain.status == NEAP_OK || i == times - 1, "%s: %s", call, plain.message);
        expect_same_bits(text("%s: results", call), captured.results, plain.results);
        expect_same_bits(text("%s: weights", call), captured.weights, plain.weights);
        status = plain.status;
    }
    return status;
}

neap_status forward_both(const char *where, struct twins *twins, int times) {
    return run_both(where, twins, times, run_forward);
}

neap_status step_both(const char *where, struct twins *twins, int times) {
    return run_both(where, twins, times, run_step);
}

void expect_calls(const char *where, const neap_capture *capture, int recorded, int replayed) {
    cr_expect(neap_recorded_calls(capture) == recorded && neap_replayed_calls(capture) == replayed,
              "%s: %d calls were recorded and %d replayed, not %d and %d", where,
              (int)neap_recorded_calls(capture), (int)neap_replayed_calls(capture), recorded,
              replayed);
}
