/* Tensors from other libraries. */
#include "tests/io/dlpack/producer.h"

static const struct layout {
    const char *name;
    int64_t strides[2], first;
    bool is_shared;
} layouts[] = {
    {"dense", {4, 1}, 0, true},         {"offset", {4, 1}, 5, true},
    {"transposed", {1, 3}, 1, true},    {"every other", {7, 2}, 0, true},
    {"broadcast", {0, 1}, 3, true},     {"sliding", {1, 1}, 0, false},
    {"interleaved", {3, 2}, 0, false},  {"mirrored", {4, -1}, 3, false},
    {"upside down", {-4, 1}, 8, false},
};

static struct values values_under(const struct layout *layout) {
    struct values values = new_values(12);
    for (int64_t row = 0; row < 3; row++)
        for (int64_t column = 0; column < 4; column++)
            values.at[row * 4 + column] =
                (double)(layout->first + row * layout->strides[0] + column * layout->strides[1]);
    return values;
}

static neap_tensor dot_products(neap_tensor x) {
    return neap_matmul(x, neap_transpose(x, 0, 1));
}

TEST(import, shares_the_layouts_of_views_and_copies_others) {
    for (const struct layout *layout = layouts; layout < layouts + LENGTH(layouts); layout++) {
        struct produced *produced = produce(NEAP_SHAPE(3, 4), layout->strides, layout->first);
        float *first = (float *)produced->managed.dl_tensor.data + layout->first;
        neap_scope scope = neap_scope_open(ctx);
        neap_tensor x = neap_from_dlpack(ctx, &produced->managed);
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS) == 0, layout->is_shared, "%s",
                     layout->name);
        cr_expect(produced->deletions == !layout->is_shared &&
                      (!layout->is_shared || address_of(x) == first),
                  "%s", layout->name);
        neap_tensor expected = tensor_of(ctx, NEAP_F32, NEAP_SHAPE(3, 4), values_under(layout));
        expect_same_bits(layout->name, values_of(x), values_of(expected));
        EXPECT_CLOSE(dot_products(x), dot_products(expected), 0);
        neap_scope_close(scope);
        neap_synchronize(ctx);
        cr_expect_eq(produced->deletions, 1, "%s", layout->name);
    }
}

TEST(import, takes_host_memory_in_any_layout_and_at_any_address) {
    float numbers[PRODUCED_FLOATS];
    for (int i = 0; i < PRODUCED_FLOATS; i++)
        numbers[i] = (float)i;
    char *bytes = scratch(sizeof numbers + 1);
    memcpy(bytes + 1, numbers, sizeof numbers);
    for (const struct layout *layout = layouts; layout < layouts + LENGTH(layouts); layout++) {
        DLManagedTensor managed = {
            .dl_tensor = {.data = bytes,
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = (int64_t[]){3, 4},
                          .strides = (int64_t[]){layout->strides[0], layout->strides[1]},
                          .byte_offset = 1 + (uint64_t)layout->first * sizeof(float)}};
        expect_same_bits(layout->name, values_of(neap_from_dlpack_unversioned(ctx, &managed)),
                         values_under(layout));
    }
}

TEST(import, takes_scalars_empty_arrays_and_absent_strides) {
    EXPECT_VALUES(neap_from_dlpack(ctx, &produce(NEAP_SCALAR, NULL, 7)->managed), 7);
    EXPECT_VALUES(neap_from_dlpack(ctx, &produce(NEAP_SHAPE(2, 2), NULL, 1)->managed), 1, 2, 3, 4);
    struct produced *empty = produce(NEAP_SHAPE(2, 0), NULL, 0);
    empty->managed.dl_tensor.data = NULL;
    EXPECT_SHAPE(neap_from_dlpack(ctx, &empty->managed), 2, 0);
    cr_expect_eq(empty->deletions, 1);
}

TEST(import, holds_the_memory_while_the_tape_needs_it) {
    struct produced *produced = produce(NEAP_SHAPE(3), NULL, 4);
    neap_tensor weight = neap_variable(VECTOR(ctx, NEAP_F32, 1, 1, 1));
    neap_tensor x = neap_from_dlpack(ctx, &produced->managed);
    neap_tensor loss = neap_sum(neap_mul(weight, x));
    neap_drop(x);
    cr_expect_eq(produced->deletions, 0);
    neap_backward(loss);
    cr_expect_eq(produced->deletions, 1);
    EXPECT_VALUES(neap_grad(weight), 4, 5, 6);
}

TEST(import, writes_only_when_asked_and_allowed_to) {
    neap_tensor nine = neap_scalar(ctx, NEAP_F32, 9);
    neap_tensor x = neap_from_dlpack(ctx, &produce(NEAP_SHAPE(2), NULL, 0)->managed);
    EXPECT_REFUSED(neap_assign(x, nine), ARGUMENT, "read-only");
    EXPECT_REFUSED(neap_to_dlpack(x, .writable = true), ARGUMENT, "read-only");

    struct produced *produced = produce(NEAP_SHAPE(2), NULL, 0);
    void *memory = produced->managed.dl_tensor.data;
    x = neap_from_dlpack(ctx, &produced->managed, .writable = true);
    neap_assign(x, nine);
    EXPECT_VALUES(x, 9, 9);
    cr_expect_eq(address_of(x), memory);

    for (int copy = 0; copy < 2; copy++) {
        produced = produce(NEAP_SHAPE(2), NULL, 0);
        produced->managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
        x = neap_from_dlpack(ctx, &produced->managed, .writable = true, .copy = copy);
        cr_expect_eq(produced->deletions, 1);
        if (!copy)
            EXPECT_ERROR(ctx, NEAP_ERROR_ARGUMENT, "marked it read-only");
    }
    cr_expect_eq(neap_assign(x, nine), NEAP_OK);
    produced = produce(NEAP_SHAPE(2), (int64_t[]){-1}, 1);
    EXPECT_REFUSED(neap_from_dlpack(ctx, &produced->managed, .writable = true), ARGUMENT,
                   "strides are negative");
}

/* An op whose gradient is the only view of some borrowed memory. */
static void pass_on(const neap_tensor *inputs, neap_tensor *outputs, void *produced) {
    outputs[0] = neap_add_scalar(inputs[0], 0);
}

static void give_borrowed(const neap_tensor *inputs, const neap_tensor *outputs,
                          const neap_tensor *gradients, neap_tensor *results, void *produced) {
    results[0] = neap_from_dlpack(gradients[0].ctx, &((struct produced *)produced)->managed);
}

TEST(import, never_adds_gradients_into_borrowed_memory) {
    struct produced *produced = produce(NEAP_SHAPE(2), NULL, 1);
    produced->managed.deleter = NULL;
    neap_op *op = neap_composite_op(ctx, "borrows", pass_on, give_borrowed, .user = produced);
    neap_tensor weight = neap_variable(VECTOR(ctx, NEAP_F32, 0, 0));
    neap_tensor x = neap_add_scalar(weight, 0), other = neap_mul_scalar(x, 10);
    neap_backward(neap_sum(neap_add(other, neap_apply_op(op, x))));
    EXPECT_VALUES(neap_grad(weight), 11, 12);
    EXPECT_VALUES(neap_slice(neap_from_dlpack(ctx, produced->memory), 0, 1, 3), 1, 2);
}

static void expect_refused(neap_ctx *ctx, struct produced *produced, neap_status status,
                           const char *reason) {
    neap_from_dlpack(ctx, &produced->managed);
    EXPECT_ERROR(ctx, status, reason);
    cr_expect_eq(produced->deletions, 1, "%s", reason);
}

#define REFUSES(change, kind, reason)                                   \
    do {                                                                \
        struct produced *array = produce(NEAP_SHAPE(2), &unit_step, 0); \
        array->change; /* NOLINT(bugprone-macro-parentheses) */         \
        expect_refused(ctx, array, NEAP_ERROR_##kind, reason);          \
    } while (0)

TEST(import, refuses_by_name_and_still_calls_the_deleter) {
    const int64_t unit_step = 1;
    REFUSES(managed.version.major = 2, ARGUMENT, "reads DLPack 1, got 2.3");
    REFUSES(managed.dl_tensor.dtype.bits = 16, DTYPE, "got float of 16 bits");
    REFUSES(managed.dl_tensor.dtype.lanes = 4, DTYPE, "one lane");
    REFUSES(managed.dl_tensor.device.device_type = kDLMetal, DEVICE, "device type 8");
    REFUSES(managed.dl_tensor.device = ((DLDevice){kDLCUDA, 5}), DEVICE, "memory on cuda:5");
    REFUSES(managed.dl_tensor.ndim = NEAP_MAX_RANK + 1, SHAPE, "9");
    REFUSES(managed.dl_tensor.shape = NULL, ARGUMENT, "shape is NULL");
    REFUSES(managed.dl_tensor.data = NULL, ARGUMENT, "data is NULL");
    REFUSES(dims[0] = -1, SHAPE, "-1");
    REFUSES(strides[0] = INT64_MIN, OVERFLOW, "stride");
    EXPECT_REFUSED(neap_from_dlpack(ctx, NULL), ARGUMENT, "from_dlpack got NULL");
    neap_fail(ctx, "an earlier error");
    expect_refused(ctx, produce(NEAP_SCALAR, NULL, 0), NEAP_ERROR_USER, "an earlier error");
}

struct batch {
    neap_layer *net;
    bool borrows;
};

static neap_tensor batch_loss(void *user) {
    const struct batch *batch = user;
    neap_ctx *ctx = neap_layer_context(batch->net);
    neap_tensor x = batch->borrows
                        ? neap_from_dlpack(ctx, &produce(NEAP_SHAPE(3, 4), NULL, 0)->managed)
                        : counting(ctx, NEAP_F32, NEAP_SHAPE(3, 4));
    return neap_mean(neap_square(neap_call(batch->net, x)));
}

static struct values weights_after_a_step(neap_policy policy, bool borrows) {
    neap_ctx *ctx = OPEN(.seed = 1, .budget = NEAP_MIB(64));
    struct batch batch = {neap_reversible(neap_root(ctx), "net"), borrows};
    neap_layer *coupling = neap_coupling(batch.net, NULL);
    neap_mlp(coupling, "f", 4, 5);
    neap_mlp(coupling, "g", 4, 5);
    neap_set_policy(batch.net, policy);
    neap_train_step(neap_sgd(batch.net), batch_loss, &batch);
    struct values weights = weights_of(batch.net);
    close_context(ctx);
    return weights;
}

TEST(import, trains_to_the_bits_of_a_copy_under_every_policy) {
    struct values expected = weights_after_a_step(NEAP_POLICY_STORE, false);
    const neap_policy policies[] = {NEAP_POLICY_STORE, NEAP_POLICY_RECOMPUTE, NEAP_POLICY_REVERSE,
                                    NEAP_POLICY_AUTO};
    for (int i = 0; i < LENGTH(policies); i++)
        EXPECT_SAME_BITS(weights_after_a_step(policies[i], true), expected);
}
