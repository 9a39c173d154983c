/* Opening contexts, sticky errors, recovery, and options structs of other versions. */
#include "tests/support/support.h"

TEST(errors, the_first_one_sticks_and_later_calls_do_nothing) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 1, 2));
    neap_layer *root = neap_root(ctx);
    cr_expect_str_empty(neap_message(ctx));
    neap_fail(ctx, "row %d is %s", 7, "bad");
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);

    neap_fail(ctx, "another");
    cr_expect_not(neap_is_live(neap_reshape(x, NEAP_SHAPE(5))));
    cr_expect_not(neap_is_live(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(9))));
    cr_expect_eq(neap_assign(x, neap_neg(x)), NEAP_ERROR_USER);
    cr_expect_eq(neap_backward_from(x, x), NEAP_ERROR_USER);
    cr_expect_null(neap_linear(root, "layer", 2, 2));
    neap_set_step(ctx, 5);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
    cr_expect_str_eq(neap_message(ctx), "row 7 is bad");

    cr_expect_eq(neap_recover(ctx), NEAP_OK);
    cr_expect_str_empty(neap_message(ctx));
    cr_expect_eq(neap_child_count(root), 0);
    cr_expect_eq(neap_step(ctx), 0);
    EXPECT_VALUES(x, 1, 2);
}

TEST(errors, reads_return_the_status_while_shapes_and_scopes_still_work) {
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 1));
    neap_fail(ctx, "stop");
    double value = 0;
    cr_expect_eq(neap_item(x, &value), NEAP_ERROR_USER);
    cr_expect(isnan(value));
    cr_expect_eq(neap_to_array(x, NEAP_F64, &value, 1), NEAP_ERROR_USER);
    cr_expect_eq(neap_rank(x), 2);
    neap_scope_close(scope);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
    EXPECT_ERROR(ctx, NEAP_ERROR_USER, "stop");
}

TEST(errors, a_very_long_message_is_cut_short) {
    neap_fail(ctx, "start%100000s", "end");
    cr_expect_lt(strlen(neap_message(ctx)), 100000);
    EXPECT_ERROR(ctx, NEAP_ERROR_USER, "start");
}

TEST(errors, one_recovery_clears_a_fault_in_the_data_and_a_later_mistake) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2);
    neap_gather(x, 0, VECTOR(ctx, NEAP_I32, 5));
    neap_reshape(x, NEAP_SHAPE(3));
    cr_expect_neq(neap_error(ctx), NEAP_OK);
    neap_recover(ctx);
    EXPECT_VALUES(neap_neg(x), -1, -2);
}

TEST(errors, contexts_share_none) {
    neap_ctx *other = OPEN();
    neap_fail(other, "stop");
    EXPECT_VALUES(neap_scalar(ctx, NEAP_F32, 1), 1);
    neap_close(other);
}

TEST(errors, every_call_accepts_the_null_of_a_failed_one) {
    cr_expect_eq(neap_error(NULL), NEAP_ERROR_MEMORY);
    cr_expect_str_not_empty(neap_message(NULL));
    cr_expect_neq(neap_recover(NULL), NEAP_OK);
    cr_expect_neq(neap_synchronize(NULL), NEAP_OK);
    neap_fail(NULL, "stop");
    neap_set_training(NULL, neap_is_training(NULL) || neap_is_rerun(NULL));
    neap_set_step(NULL, neap_step(NULL));
    neap_reset_peaks(NULL);
    neap_scope_close(neap_no_grad(NULL));
    neap_tensor x = neap_random_normal(NULL, NEAP_F32, NEAP_SCALAR, neap_call_key(NULL));
    cr_expect_not(neap_is_live(neap_scope_return(neap_scope_open(NULL), x)));
    cr_expect_eq(neap_peak_bytes(NULL, NEAP_MEMORY_ARENA), 0);

    neap_layer *layer =
        neap_mlp(neap_coupling(neap_reversible(neap_root(NULL), "a"), "b"), "c", 1, 1);
    cr_expect_null(neap_child(layer, "up"));
    cr_expect_null(neap_child_at(layer, neap_child_count(layer)));
    cr_expect_not(neap_is_live(neap_call(layer, neap_weight(layer, "w"))));
    cr_expect_eq(neap_parameter_count(layer), 0);
    cr_expect_eq(neap_fraction_bits(layer), -1);
    cr_expect_not_null(neap_layer_path(layer));
    neap_freeze(layer);
    neap_zero_grads(layer);
    neap_route(layer, NULL, 0);
    neap_set_policy(layer, NEAP_POLICY_STORE);

    neap_optim *optim = neap_adam(layer);
    cr_expect_eq(neap_group(optim, "*"), 0);
    cr_expect(isnan(neap_train_step(optim, NULL, NULL)));
    cr_expect_neq(neap_update(optim), NEAP_OK);
    neap_set_lr(optim, neap_lr(optim) + neap_gradient_norm(optim));
    cr_expect_eq(neap_applied_updates(optim) + neap_skipped_updates(optim), 0);
    neap_close(NULL);
}

static void expect_not_to_open(const char *where, neap_ctx *ctx, neap_status status,
                               const char *cause) {
    cr_expect_not(neap_is_live(neap_zeros(ctx, NEAP_F32, NEAP_SCALAR)), "%s", where);
    cr_expect_null(neap_linear(neap_root(ctx), "layer", 1, 1), "%s", where);
    cr_expect_not(neap_context_device(ctx, &(neap_device_info){.size = sizeof(neap_device_info)}));
    neap_scope_close(neap_scope_open(ctx));
    expect_error(where, ctx, status, (const char *const[]){cause, NULL});
    cr_expect_eq(neap_recover(ctx), status, "%s: it recovered without having opened", where);
    neap_close(ctx);
}

TEST(opening, a_senseless_option_is_named) {
    expect_not_to_open(HERE, neap_open(.device = "cpuu"), NEAP_ERROR_DEVICE, "cpuu");
    expect_not_to_open(HERE, neap_open(.device = "cpu:avx9"), NEAP_ERROR_DEVICE, "avx9");
    expect_not_to_open(HERE, neap_open(.device = "cuda:99"), NEAP_ERROR_DEVICE, "cuda");
    expect_not_to_open(HERE, neap_open(.device = ""), NEAP_ERROR_DEVICE, "device");
    expect_not_to_open(HERE, neap_open(.budget = 0), NEAP_ERROR_ARGUMENT, "budget");
    expect_not_to_open(HERE, neap_open(.budget = -1), NEAP_ERROR_ARGUMENT, "budget");
    expect_not_to_open(HERE, neap_open(.budget = 512), NEAP_ERROR_ARGUMENT, "512");
    expect_not_to_open(HERE, neap_open(.budget = NEAP_GIB(1e9)), NEAP_ERROR_ARGUMENT, "budget");
    expect_not_to_open(HERE, neap_open(.threads = -1), NEAP_ERROR_ARGUMENT, "threads");
    expect_not_to_open(HERE, neap_open(.threads = NEAP_MAX_THREADS + 1), NEAP_ERROR_ARGUMENT,
                       "257");
    expect_not_to_open(HERE, neap_open(.dtype = NEAP_I32), NEAP_ERROR_DTYPE, "dtype");
}

TEST(opening, the_largest_budget_and_null_options_are_accepted) {
    cr_expect_eq(NEAP_GIB(4), 4294967296);
    close_context(OPEN(.budget = NEAP_GIB(1048576)));
    close_context(require_open(neap_open_with(NULL)));
}

TEST(opening, a_listed_device_opens_exactly_if_it_is_available) {
    neap_device_info info = {.size = sizeof info};
    int available = 0;
    for (int i = 0; neap_list_device(i, &info); i++) {
        neap_ctx *opened = neap_open(.device = info.name);
        cr_expect_eq(neap_error(opened) == NEAP_OK, info.available, "%s", info.name);
        cr_expect_str_not_empty(info.description);
        available += info.available;
        neap_close(opened);
    }
    cr_expect_geq(available, 2);
    cr_expect_not(neap_list_device(-1, &info));
    cr_assert(neap_context_device(ctx, &info));
    cr_expect(info.available && strncmp(info.name, test_device(), 3) == 0, "%s", info.name);
}

TEST(options, fields_past_an_older_structs_end_take_their_defaults_and_are_not_touched) {
    size_t older = offsetof(neap_linear_options, bias);
    neap_linear_options options;
    memset(&options, 0, sizeof options);
    neap_linear_defaults(&options, older);
    cr_expect_eq(options.size, older);
    cr_expect_not(options.bias);
    options.weight_init = NEAP_CONSTANT(3);

    void *exact = memcpy(scratch(older), &options, older);
    neap_layer *layer = neap_linear_with(neap_root(ctx), "layer", 1, 1, exact);
    EXPECT_VALUES(neap_weight(layer, "weight"), 3);
    EXPECT_SHAPE(neap_weight(layer, "bias"), 1);
}

TEST(options, an_older_device_info_is_filled_only_to_its_end) {
    neap_device_info info = {.size = offsetof(neap_device_info, threads), .threads = -7};
    cr_assert(neap_list_device(0, &info));
    cr_expect_str_not_empty(info.name);
    cr_expect_eq(info.threads, -7);
}

TEST(options, a_newer_or_unsized_struct_is_refused_by_name) {
    struct {
        neap_reduce_options known;
        int64_t unknown;
    } newer = {.known.size = sizeof newer, .unknown = 1};
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2);
    EXPECT_REFUSED(neap_sum_with(x, &newer.known), ARGUMENT, "neap_reduce_options", "newer");
    EXPECT_REFUSED(neap_sum_with(x, &(neap_reduce_options){0}), ARGUMENT, "neap_reduce_options",
                   "size");
    expect_not_to_open(HERE, neap_open_with(&(neap_open_options){0}), NEAP_ERROR_ARGUMENT, "size");
    EXPECT_VALUES(neap_sum_with(x, NULL), 3);
}

TEST(options, the_plain_functions_give_the_macros_defaults) {
    neap_open_options open;
    neap_open_defaults(&open, sizeof open);
    cr_expect(open.size == sizeof open && open.budget == NEAP_NO_BUDGET && open.dtype == NEAP_F32);
    cr_expect_str_eq(open.device, "cpu");
    neap_optim_options optim;
    neap_optim_defaults(&optim, sizeof optim, NEAP_ADAMW);
    cr_expect(optim.method == NEAP_ADAMW && optim.weight_decay == 0.01 && optim.beta2 == 0.999);
    neap_optim_defaults(&optim, sizeof optim, NEAP_RMSPROP);
    cr_expect(optim.lr == 1e-2 && optim.rho == 0.99 && optim.weight_decay == 0 && optim.beta1 == 0);
    neap_cross_entropy_options entropy;
    neap_cross_entropy_defaults(&entropy, sizeof entropy);
    cr_expect_eq(entropy.ignore_index, -100);
    neap_reversible_options stack;
    neap_reversible_defaults(&stack, sizeof stack);
    cr_expect_eq(stack.fraction_bits, 20);
}
