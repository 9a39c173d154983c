/* Captured steps do what plain ones do, and record again exactly when they must. */
#include "tests/capture/twins.h"

/* Dropout, batch norm's state and a stack, under the policy that the variant names. */
static void build_mixture(struct twin *twin) {
    neap_linear(twin->net, "in", 3, 4);
    neap_batch_norm(twin->net, "norm", 4);
    neap_layer *block = neap_coupling(neap_reversible(twin->net, "body", .chunk_rows = 3), NULL);
    neap_mlp(block, "f", 4, 5, .dropout = 0.3);
    neap_linear(block, "g", 4, 4);
    neap_dropout(twin->net, "drop", 0.2);
    neap_set_policy(twin->net, (neap_policy)twin->variant);
    twin->shape = NEAP_SHAPE(5, 3);
}

TEST(captured_steps, dropout_state_and_the_schedule_advance_under_every_policy) {
    for (int policy = NEAP_POLICY_STORE; policy <= NEAP_POLICY_REVERSE; policy++) {
        struct twins *twins = open_twins(build_mixture, policy);
        STEP_BOTH(twins, 4);
        EXPECT_CALLS(twins->step, 1, 3);
        cr_expect_eq(twins->captured.calls, 1);
        close_twins(twins);
    }
}

TEST(captured_steps, each_shape_and_mode_is_recorded_once) {
    struct twins *twins = open_twins(build_mixture, NEAP_POLICY_REVERSE);
    for (int turn = 0; turn < 6; turn++) {
        FOR_BOTH (twin, twins) {
            twin->shape.dims[0] = turn % 3 == 1 ? 2 : 5;
            neap_set_training(twin->ctx, turn % 3 != 2);
        }
        STEP_BOTH(twins, 1);
    }
    EXPECT_CALLS(twins->step, 3, 3);
    close_twins(twins);
}

static void change_setting(struct twin *twin, int which) {
    switch (which) {
    case 0: neap_set_policy(twin->net, NEAP_POLICY_STORE); break;
    case 1: neap_group(twin->optim, "*.bias", .lr_scale = 3); break;
    case 2: neap_activation(twin->net, "last", neap_sigmoid); break;
    default: neap_freeze(neap_child(twin->net, "in"));
    }
}

TEST(captured_steps, a_change_of_settings_records_again_but_a_new_rate_or_step_does_not) {
    struct twins *twins = open_twins(build_mixture, NEAP_POLICY_REVERSE);
    STEP_BOTH(twins, 1);
    FOR_BOTH (twin, twins) {
        neap_set_lr(twin->optim, 0.1);
        neap_set_step(twin->ctx, 1000);
    }
    STEP_BOTH(twins, 1);
    EXPECT_CALLS(twins->step, 1, 1);
    for (int which = 0; which < 4; which++) {
        FOR_BOTH (twin, twins)
            change_setting(twin, which);
        STEP_BOTH(twins, 1);
        EXPECT_CALLS(twins->step, 2 + which, 1);
    }
    close_twins(twins);
}

static void build_unnormalised(struct twin *twin) {
    neap_layer *block = neap_coupling(neap_reversible(twin->net, "body"), NULL);
    neap_layer *f = neap_sequential(block, "f");
    neap_linear(f, "mix", 3, 3);
    neap_batch_norm(f, "norm", 3);
    neap_linear(block, "g", 3, 3);
    neap_batch_norm(twin->net, "norm", 3);
    neap_set_policy(twin->net, NEAP_POLICY_REVERSE);
    twin->shape = NEAP_SHAPE(4, 3);
    twin->optim = neap_sgd(twin->net, .lr = 0.01, .momentum = 0.9, .accumulate = twin->variant);
}

static void set_scale(struct twins *twins, double scale) {
    FOR_BOTH (twin, twins)
        twin->scale = scale;
}

static int bits_of(const struct twin *twin) {
    return neap_fraction_bits(neap_child(twin->net, "body"));
}

/* With two parts to a batch, the overflow comes while the first part's gradients are waiting. */
TEST(captured_steps, a_replay_that_overflows_widens_the_range_and_counts_once) {
    for (int parts = 1; parts <= 2; parts++) {
        struct twins *twins = open_twins(build_unnormalised, parts);
        STEP_BOTH(twins, 2 * parts - 1);
        EXPECT_CALLS(twins->step, parts, parts - 1);
        set_scale(twins, 1e5);
        cr_expect_eq(STEP_BOTH(twins, 1), NEAP_OK);
        cr_expect(bits_of(&twins->plain) < 20);
        cr_expect_eq(bits_of(&twins->captured), bits_of(&twins->plain));
        int64_t replayed = neap_replayed_calls(twins->step);
        STEP_BOTH(twins, 2 * parts);
        cr_expect_eq(neap_replayed_calls(twins->step), replayed + parts);
        close_twins(twins);
    }
}

TEST(captured_steps, the_range_follows_the_values_that_replays_see) {
    struct twins *twins = open_twins(build_unnormalised, 1);
    STEP_BOTH(twins, 1);
    set_scale(twins, 1000); /* crowds the range without overflowing it */
    STEP_BOTH(twins, 1);
    EXPECT_CALLS(twins->step, 1, 1);
    cr_expect(bits_of(&twins->captured) < 20);
    set_scale(twins, 1);
    STEP_BOTH(twins, 4);
    cr_expect_eq(bits_of(&twins->captured), 20);
    cr_expect(neap_replayed_calls(twins->step) > 1, "the first recording fits again");
    close_twins(twins);
}

TEST(captured_steps, a_stream_that_is_not_finite_fails_a_replay_by_name_and_changes_nothing) {
    for (int parts = 1; parts <= 2; parts++) {
        struct twins *twins = open_twins(build_unnormalised, parts);
        STEP_BOTH(twins, 2 * parts - 1);
        set_scale(twins, NAN);
        cr_expect_eq(STEP_BOTH(twins, 1), NEAP_ERROR_NOT_FINITE);
        set_scale(twins, 1e25);
        cr_expect_eq(STEP_BOTH(twins, 1), NEAP_ERROR_NOT_FINITE);
        set_scale(twins, 1);
        STEP_BOTH(twins, 2);
        cr_expect_eq(neap_recorded_calls(twins->step), parts + 1, "only the overflow is run again");
        close_twins(twins);
    }
}

static void fetch_tokens(const struct twin *twin, uint64_t seed, neap_tensor *batch) {
    batch[0] = neap_random_integers(twin->ctx, NEAP_I32, twin->shape, 0, 6, neap_make_key(seed));
}

static neap_tensor normalise_twice(const struct twin *twin, const neap_tensor *batch) {
    neap_layer *norm = neap_child(twin->net, "norm");
    neap_tensor early = neap_call(norm, counting(twin->ctx, NEAP_F32, NEAP_SHAPE(1, 3, 2)));
    neap_tensor late = neap_call(norm, neap_call(neap_child(twin->net, "table"), batch[0]));
    return neap_add(late, neap_mean(early));
}

static void build_embedding(struct twin *twin) {
    neap_embedding(twin->net, "table", 6, 3);
    neap_batch_norm(twin->net, "norm", 3);
    twin->shape = NEAP_SHAPE(4);
    twin->fetch = fetch_tokens;
    twin->output = normalise_twice;
}

static void fetch_one_bad_token(const struct twin *twin, uint64_t seed, neap_tensor *batch) {
    batch[0] = VECTOR(twin->ctx, NEAP_I32, 1, 2, 6, 3);
}

TEST(captured_steps, a_bad_index_fails_a_replay_and_restores_the_state_from_before_it) {
    struct twins *twins = open_twins(build_embedding, 0);
    STEP_BOTH(twins, 2);
    FOR_BOTH (twin, twins)
        twin->fetch = fetch_one_bad_token;
    cr_expect_eq(STEP_BOTH(twins, 1), NEAP_ERROR_INDEX);
    FOR_BOTH (twin, twins)
        twin->fetch = fetch_tokens;
    STEP_BOTH(twins, 1);
    EXPECT_CALLS(twins->step, 1, 3);
    close_twins(twins);
}

static void build_plain(struct twin *twin) {
    neap_linear(twin->net, "in", 3, 2);
    neap_batch_norm(twin->net, "norm", 2);
    twin->shape = NEAP_SHAPE(4, 3);
}

TEST(captured_steps, a_replay_skips_an_update_that_is_not_finite_and_restores_the_state) {
    struct twins *twins = open_twins(build_plain, 0);
    STEP_BOTH(twins, 1);
    set_scale(twins, INFINITY);
    cr_expect_eq(STEP_BOTH(twins, 1), NEAP_OK);
    cr_expect_eq(neap_skipped_updates(twins->captured.optim), 1);
    set_scale(twins, 1);
    STEP_BOTH(twins, 1);
    EXPECT_CALLS(twins->step, 1, 2);
    close_twins(twins);
}

static neap_tensor add_noise(const struct twin *twin, const neap_tensor *batch) {
    neap_ctx *ctx = twin->ctx;
    neap_tensor fixed = neap_random_normal(ctx, NEAP_F32, twin->shape, neap_make_key(1));
    neap_key key = neap_fold_key(neap_call_key(ctx), 5);
    neap_tensor fresh = neap_random_uniform(ctx, NEAP_F32, twin->shape, key);
    if (twin->variant)
        fresh = neap_mul_scalar(fresh, (double)neap_step(ctx));
    return neap_call(twin->net, neap_add(batch[0], neap_mul(fixed, fresh)));
}

TEST(captured_steps, call_keys_move_made_keys_stay_and_reading_the_step_prevents_replay) {
    for (int reads_step = 0; reads_step < 2; reads_step++) {
        struct twins *twins = open_twins(build_plain, reads_step);
        FOR_BOTH (twin, twins)
            twin->output = add_noise;
        STEP_BOTH(twins, 3);
        EXPECT_CALLS(twins->step, reads_step ? 3 : 1, reads_step ? 0 : 2);
        close_twins(twins);
    }
}

TEST(captured_steps, a_forward_pass_and_a_step_take_turns_without_recording_again) {
    struct twins *twins = open_twins(build_mixture, NEAP_POLICY_REVERSE);
    for (int round = 0; round < 3; round++) {
        STEP_BOTH(twins, 1);
        FORWARD_BOTH(twins, 2); /* in train mode, so the second has another mask */
    }
    EXPECT_CALLS(twins->step, 1, 2);
    EXPECT_CALLS(twins->forward, 2, 4);
    close_twins(twins);
}

static void build_with_optimizer(struct twin *twin) {
    neap_embedding(twin->net, "table", 6, 4, .sparse = twin->variant >= 4);
    neap_layer *block = neap_coupling(neap_reversible(twin->net, "body"), NULL);
    neap_linear(block, "f", 4, 4);
    neap_linear(block, "g", 4, 4);
    neap_set_policy(twin->net, NEAP_POLICY_REVERSE);
    twin->shape = NEAP_SHAPE(5);
    twin->fetch = fetch_tokens;
    switch (twin->variant) {
    case 0: twin->optim = neap_adam(twin->net, .lr = 0.1, .update_in_backward = true); break;
    case 1: twin->optim = neap_adam(twin->net, .lr = 0.1, .state = NEAP_STATE_INT8); break;
    case 2: twin->optim = neap_rmsprop(twin->net, .state = NEAP_STATE_BF16); break;
    case 3: twin->optim = neap_adafactor(twin->net); break;
    default: twin->optim = neap_adam(twin->net, .lr = 0.1);
    }
}

TEST(captured_steps, lean_optimizers_and_row_sparse_gradients_replay) {
    for (int variant = 0; variant < 5; variant++) {
        struct twins *twins = open_twins(build_with_optimizer, variant);
        STEP_BOTH(twins, 3);
        expect_calls(text("variant %d", variant), twins->step, 1, 2);
        close_twins(twins);
    }
}

static void build_attentive(struct twin *twin) {
    neap_layer *block = neap_mark_block(neap_residual(twin->net, "block"), .chunk_rows = 3);
    neap_attention(block, "attention", 4, 2, .causal = true, .rotary = true,
                   .attention_dropout = 0.4);
    neap_mlp(twin->net, "mlp", 4, 3, .gated = true);
    neap_add_lora(twin->net, 2, .targets = "mlp.up.weight", .dropout = 0.5, .freeze = false);
    neap_set_policy(twin->net, NEAP_POLICY_RECOMPUTE);
    twin->shape = NEAP_SHAPE(2, 3, 4);
}

TEST(captured_steps, attention_and_adapters_draw_new_masks_and_merging_records_again) {
    struct twins *twins = open_twins(build_attentive, 0);
    STEP_BOTH(twins, 3);
    EXPECT_CALLS(twins->step, 1, 2);
    FORWARD_BOTH(twins, 1);
    FOR_BOTH (twin, twins) {
        neap_merge_lora(twin->net);
        neap_set_step(twin->ctx, 9);
    }
    FORWARD_BOTH(twins, 1);
    EXPECT_CALLS(twins->forward, 2, 0);
    close_twins(twins);
}

static neap_tensor call_with_doubled_weights(const struct twin *twin, const neap_tensor *batch) {
    neap_tensor parameters[4];
    int count = neap_list_parameters(twin->net, parameters, LENGTH(parameters));
    parameters[0] = neap_mul_scalar(parameters[0], 2);
    neap_tensor y = neap_call_stateless(twin->net, batch[0], .parameters = parameters,
                                        .parameter_count = count);
    return neap_add(y, neap_call(twin->net, batch[0]));
}

static void count_hook(const neap_layer *layer, neap_hook_event event, int output,
                       neap_tensor value, void *calls) {
    ++*(int *)calls;
}

TEST(captured_steps, stateless_calls_and_the_search_for_nan_replay_and_hooks_miss_no_step) {
    struct twins *twins = open_twins(build_plain, 0);
    FOR_BOTH (twin, twins) {
        twin->output = call_with_doubled_weights;
        neap_set_nan_detection(twin->ctx, true);
    }
    STEP_BOTH(twins, 2);
    FOR_BOTH (twin, twins)
        neap_assign(neap_weight(twin->net, "in.bias"), neap_scalar(twin->ctx, NEAP_F32, INFINITY));
    cr_expect_eq(STEP_BOTH(twins, 1), NEAP_ERROR_NOT_FINITE);
    EXPECT_CALLS(twins->step, 1, 2);

    int calls[2] = {0};
    FOR_BOTH (twin, twins) {
        neap_assign(neap_weight(twin->net, "in.bias"), neap_scalar(twin->ctx, NEAP_F32, 0));
        neap_watch(twin->net, count_hook, &calls[twin == &twins->captured]);
    }
    STEP_BOTH(twins, 2);
    cr_expect(calls[0] > 0 && calls[1] == calls[0]);
    close_twins(twins);
}

static neap_tensor call_and_measure(const struct twin *twin, const neap_tensor *batch) {
    neap_tensor y = neap_call(neap_child(twin->net, "model"), batch[0]);
    neap_call(neap_child(twin->net, "mean"), y);
    return y;
}

static void build_augmented(struct twin *twin) {
    neap_layer *model = neap_sequential(twin->net, "model");
    neap_random_crop(model, "crop", NEAP_SHAPE(3, 3), 1);
    neap_random_flip(model, "flip", -1);
    neap_linear(model, "mix", 3, 2);
    neap_drop_path(model, "drop", 0.3);
    neap_mean_metric(twin->net, "mean");
    neap_moving_average(twin->net, "average", model, .decay = 0.5);
    twin->shape = NEAP_SHAPE(4, 1, 3, 3);
    twin->output = call_and_measure;
}

TEST(captured_steps, augmentation_and_metrics_advance_and_averaged_weights_are_seen) {
    struct twins *twins = open_twins(build_augmented, 0);
    for (int round = 0; round < 3; round++) {
        STEP_BOTH(twins, 1);
        FOR_BOTH (twin, twins) {
            neap_update_average(neap_child(twin->net, "average"));
            neap_swap_average(neap_child(twin->net, "average"));
        }
        FORWARD_BOTH(twins, 1);
        FOR_BOTH (twin, twins)
            neap_swap_average(neap_child(twin->net, "average"));
    }
    EXPECT_CALLS(twins->step, 1, 2);
    EXPECT_CALLS(twins->forward, 1, 2);
    close_twins(twins);
}
