/* Row-sparse gradients, and what the optimizers do with them. */
#include "tests/optim/methods.h"

TEST(sparse, a_gradient_of_three_rows_keeps_its_full_shape_through_a_cast) {
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", 1000, 8, .sparse = true);
    neap_tensor table = neap_weight(layer, "weight"),
                values = noise(ctx, NEAP_F32, NEAP_SHAPE(3, 8), 1);
    neap_sgd(layer);
    neap_backward_from(neap_call(layer, VECTOR(ctx, NEAP_I32, 7, 512, 3)), values);
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_GRADIENTS), 2000);

    neap_tensor gradient = neap_grad(table), cast = neap_cast(gradient, NEAP_F64);
    EXPECT_SHAPE(gradient, 1000, 8);
    EXPECT_SHAPE(cast, 1000, 8);
    cr_expect(neap_is_sparse(cast) && neap_dtype_of(neap_sparse_values(cast)) == NEAP_F64);
    EXPECT_VALUES(neap_sparse_indices(cast), 7, 512, 3);
    EXPECT_SAME_BITS(values_of(neap_sparse_values(cast)), values_of(values));
    EXPECT_SHAPE(neap_cast(gradient, NEAP_I32), 1000, 8);

    neap_zero_grad(table);
    EXPECT_SHAPE(neap_cast(neap_grad(table), NEAP_F64), 1000, 8);
    EXPECT_SHAPE(neap_sparse_values(neap_grad(table)), 0, 8);
    EXPECT_VALUES(neap_sum(neap_grad(table)), 0);
}

TEST(sparse, a_stateless_call_gives_a_live_table_its_rows) {
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", 3, 1, .sparse = true);
    neap_tensor table = neap_weight(layer, "weight"), tokens = VECTOR(ctx, NEAP_I32, 2, 0, 2);
    for (int is_dense = 0; is_dense < 2; is_dense++) {
        neap_zero_grad(table);
        if (is_dense)
            neap_backward(neap_sum(table));
        neap_backward(neap_sum(
            neap_call_stateless(layer, tokens, .parameters = &table, .parameter_count = 1)));
        cr_expect_eq(neap_is_sparse(neap_grad(table)), !is_dense);
        EXPECT_VALUES(neap_grad(table), 1 + is_dense, is_dense, 2 + is_dense);
    }
}

TEST(sparse, other_ops_read_it_as_dense_and_leave_no_copy_behind) {
    neap_tensor x =
        neap_sparse_rows(VECTOR(ctx, NEAP_U8, 2, 0, 2),
                         TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 1, 0.5, 3, 4, 5, 0.5), 4);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    EXPECT_VALUES(x, 3, 4, 0, 0, 6, 1, 0, 0);
    neap_drop(neap_add(x, x));
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
    EXPECT_VALUES(neap_slice(x, 0, 2, 3), 6, 1);
    EXPECT_VALUES(neap_cast(x, NEAP_I32), 3, 4, 0, 0, 6, 1, 0, 0);
    cr_expect_not(neap_is_sparse(neap_copy(x)));
}

TEST(sparse, mistakes_are_named) {
    neap_tensor row = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(1, 2)), one = VECTOR(ctx, NEAP_I64, 1);
    EXPECT_REFUSED(neap_sparse_rows(one, row, 1), INDEX, "index 1", "[0, 1)");
    EXPECT_REFUSED(neap_sparse_rows(one, row, 0), SHAPE, "1 or more rows");
    EXPECT_REFUSED(neap_sparse_rows(VECTOR(ctx, NEAP_I64, 0, 1), row, 5), SHAPE, "[2]", "[1, 2]");
    EXPECT_REFUSED(neap_sparse_rows(row, row, 5), DTYPE, "indices");
    EXPECT_REFUSED(neap_sparse_values(row), ARGUMENT, "dense");
    EXPECT_REFUSED(neap_assign(neap_sparse_rows(one, row, 5), row), ARGUMENT, "neap_sparse_values");
    EXPECT_REFUSED(neap_set_sparse_grad(neap_variable(VECTOR(ctx, NEAP_F32, 1)), true), SHAPE,
                   "[1]");
}

enum { ROWS = 61, WIDTH = 7 }; /* rows straddle vectors and the blocks of packed moments */

/* Two lookups, with repeats within and between them. Row 60 is used in step 0 alone. */
static void gather_gradient(neap_layer *layer, int step) {
    neap_ctx *ctx = neap_layer_context(layer);
    neap_tensor first = neap_call(layer, VECTOR(ctx, NEAP_I32, 18, step, 18, 60 - 30 * step));
    neap_tensor second = neap_call(layer, TENSOR(ctx, NEAP_U8, NEAP_SHAPE(2, 1), 19, 18));
    neap_backward_from(first, noise(ctx, NEAP_F32, NEAP_SHAPE(4, WIDTH), (uint64_t)step));
    neap_backward_from(second, noise(ctx, NEAP_F32, NEAP_SHAPE(2, 1, WIDTH), 9));
}

/* The table after each of three steps. */
static void train(const neap_optim_options *options, bool sparse, struct values tables[3]) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", ROWS, WIDTH, .sparse = sparse);
    neap_optim *optim = neap_optim_with(layer, options);
    for (int step = 0; step < 3; step++) {
        gather_gradient(layer, step);
        neap_update(optim);
        tables[step] = weights_of(layer);
    }
    if (sparse)
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_GRADIENTS), 0);
    close_context(ctx);
}

TEST(sparse, every_optimizer_gives_the_dense_update) {
    for (int method = 0; method < METHOD_COUNT; method++) {
        neap_optim_options options = method_at(method);
        options.clip_norm = method % 2 ? 2 : 0;
        struct values dense[3], sparse[3];
        train(&options, false, dense);
        train(&options, true, sparse);
        /* A GPU groups the sums of a repeated row differently. */
        double tolerance = test_device_is_host() ? 0 : 1e-5;
        expect_close(text("method %d", method), sparse[2], dense[2], tolerance, tolerance);
    }
}

static struct values rows_of(struct values table, int first, int count) {
    return (struct values){table.at + (ptrdiff_t)first * WIDTH, (int64_t)count * WIDTH};
}

TEST(sparse, lazy_rows_stand_still_until_they_are_used) {
    for (int method = 0; method < METHOD_COUNT; method++) {
        neap_optim_options options = method_at(method);
        if (options.method == NEAP_ADAFACTOR)
            continue;
        struct values eager[3], lazy[3];
        train(&options, true, eager);
        options.lazy_rows = true;
        train(&options, true, lazy);
        const char *where = text("method %d", method);
        expect_same_bits(where, rows_of(lazy[2], 31, 30), rows_of(lazy[0], 31, 30));
        expect_same_bits(where, rows_of(lazy[2], 3, 15), rows_of(lazy[0], 3, 15));
        expect_same_bits(where, rows_of(lazy[2], 18, 2), rows_of(eager[2], 18, 2));
        cr_expect_not(same_bits(rows_of(eager[2], 60, 1), rows_of(eager[0], 60, 1)), "%s", where);
    }
}

TEST(sparse, a_lazy_rows_momentum_waits_for_it) {
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", 2, 1, .sparse = true,
                                       .weight_init = NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(layer, .lr = 1, .momentum = 0.5, .lazy_rows = true);
    for (int step = 0; step < 3; step++) {
        neap_backward(neap_call(layer, VECTOR(ctx, NEAP_I32, step % 2)));
        neap_update(optim);
    }
    EXPECT_SAME_BITS(weights_of(layer), LIST(-2.5, -1));
}

TEST(sparse, a_dense_contribution_before_or_after_makes_it_dense) {
    neap_tensor table = neap_variable(neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(3, 1)));
    neap_tensor indices = VECTOR(ctx, NEAP_I32, 2, 2);
    neap_set_sparse_grad(table, true);
    neap_backward(neap_sum(neap_apply_embedding(indices, table)));
    cr_expect(neap_is_sparse(neap_grad(table)));
    neap_backward(neap_sum(table));
    neap_backward(neap_sum(neap_apply_embedding(indices, table)));
    cr_expect_not(neap_is_sparse(neap_grad(table)));
    EXPECT_VALUES(neap_grad(table), 1, 1, 5);
}

TEST(sparse, values_that_the_caller_assigns_are_what_the_optimizer_sees) {
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", 3, 1, .sparse = true,
                                       .weight_init = NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(layer, .lr = 1);
    for (int row = 0; row < 2; row++)
        neap_backward(neap_call(layer, VECTOR(ctx, NEAP_I32, row)));
    neap_assign(neap_sparse_values(neap_grad(neap_weight(layer, "weight"))),
                TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 1), 3, 4));
    neap_update(optim);
    EXPECT_SAME_BITS(weights_of(layer), LIST(-3, -4, 0));
    cr_expect_eq(neap_gradient_norm(optim), 5);
}

static neap_tensor two_rows(void *layer) {
    return neap_sum(neap_call(layer, VECTOR(neap_layer_context(layer), NEAP_I32, 0, 2)));
}

TEST(sparse, rows_add_up_over_micro_batches_and_a_failed_one_discards_them) {
    neap_layer *layer = neap_embedding(neap_root(ctx), "embed", 3, 1, .sparse = true,
                                       .weight_init = NEAP_CONSTANT(0));
    neap_layer *too_small = neap_embedding(neap_root(ctx), "small", 2, 1, .sparse = true);
    neap_optim *optim = neap_sgd(layer, .lr = 1, .accumulate = 2);
    neap_train_step(optim, two_rows, layer);
    EXPECT_REFUSED(neap_train_step(optim, two_rows, too_small), INDEX, "small");
    for (int call = 0; call < 2; call++) {
        cr_expect_eq(neap_applied_updates(optim), 0);
        neap_train_step(optim, two_rows, layer);
    }
    EXPECT_SAME_BITS(weights_of(layer), LIST(-1, 0, -1));
}

static neap_tensor tied_loss(const neap_tensor *ids, void *layer) {
    return neap_linear_cross_entropy(neap_call(layer, *ids), neap_weight(layer, "weight"),
                                     NEAP_NONE, *ids);
}

/* One that stayed would lie where no plan of the first step has it. */
TEST(sparse, a_tied_tables_dense_gradient_ends_with_its_update) {
    struct values tables[2];
    for (int sparse = 0; sparse < 2; sparse++) {
        neap_ctx *own = OPEN(.seed = 1);
        neap_layer *layer = neap_embedding(neap_root(own), "embed", 5, 3, .sparse = sparse);
        neap_capture *step = neap_capture_step(neap_sgd(layer), tied_loss, layer);
        neap_tensor ids = VECTOR(own, NEAP_I32, 4, 0);
        for (int call = 0; call < 3; call++)
            neap_replay_step(step, &ids, 1);
        cr_expect_eq(neap_live_bytes(own, NEAP_MEMORY_GRADIENTS) == 0, sparse);
        cr_expect_gt(neap_replayed_calls(step), 0);
        tables[sparse] = weights_of(layer);
        close_context(own);
    }
    expect_close(HERE, tables[1], tables[0], 1e-6, 1e-6);
}
