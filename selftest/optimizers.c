/* The self-test of the update kernels. Weights start at 0 and their gradients are given numbers, so
 * what the devices compare is the updates alone. */
#include "selftest/samples.h"
#include "selftest/self_test.h"
#include "tensor/context.h"

enum { STEPS = 3, ROWS = 67, WIDTH = 131, LOOKUPS = 40 };

struct model {
    neap_layer *root, *table;
    neap_tensor matrix, vector;
};

static neap_tensor weighted_sum(neap_tensor x, uint64_t seed) {
    return neap_sum(neap_mul(x, noise(x.ctx, neap_dtype_of(x), neap_shape_of(x), seed)));
}

static neap_tensor loss_of(void *user) {
    const struct model *model = user;
    neap_ctx *ctx = neap_layer_context(model->root);
    uint64_t seed = (uint64_t)neap_step(ctx);
    neap_tensor rows =
        neap_call(model->table, random_indices(ctx, NEAP_SHAPE(LOOKUPS), ROWS, seed));
    return neap_add(weighted_sum(rows, seed),
                    neap_add(weighted_sum(model->matrix, seed), weighted_sum(model->vector, seed)));
}

static struct numbers train(struct self_test *run, enum test_context where, neap_dtype dtype,
                            const neap_optim_options *options, struct verdict *verdict) {
    neap_ctx *ctx = self_test_open(run, where, dtype);
    struct model model = {.root = neap_root(ctx)};
    model.table = neap_embedding(model.root, "table", ROWS, WIDTH, .weight_init = NEAP_CONSTANT(0),
                                 .sparse = true);
    model.matrix = neap_parameter(model.root, "matrix", NEAP_SHAPE(WIDTH, ROWS), NEAP_CONSTANT(0));
    model.vector = neap_parameter(model.root, "vector", NEAP_SHAPE(3), NEAP_CONSTANT(0));
    neap_optim *optim = neap_optim_with(model.root, options);
    for (int step = 0; step < STEPS; step++)
        neap_train_step(optim, loss_of, &model);
    struct numbers weights = {0};
    numbers_append_weights(&weights, model.root);
    expect_healthy(verdict, neap_dtype_name(dtype), ctx);
    self_test_close(run, ctx);
    return weights;
}

/* A packed moment that lies near a tie may round to either side. */
static double tolerance_of(neap_state_format state, neap_dtype dtype) {
    if (state != NEAP_STATE_F32)
        return state == NEAP_STATE_BF16 ? 0x1p-8 : 0x1p-5;
    return dtype == NEAP_F32 ? 1e-5 : 1e-12;
}

static bool compare(struct self_test *run, const neap_optim_options *options, neap_dtype dtype) {
    struct verdict verdict = {0};
    struct numbers expected = train(run, ON_REFERENCE, dtype, options, &verdict);
    struct numbers actual = train(run, ON_DEVICE_WATCHED, dtype, options, &verdict);
    expect_agreement(&verdict, dtype == NEAP_F32 ? "the f32 model" : "the f64 model", actual,
                     expected, tolerance_of(options->state, dtype));
    numbers_free(&expected);
    numbers_free(&actual);
    return self_test_record(run, &verdict);
}

#define OPTIONS(which, ...) \
    { .size = sizeof(neap_optim_options), .method = (which), .accumulate = 1, __VA_ARGS__ }
#define ADAM(which, ...)                                                                      \
    OPTIONS(which, .lr = 0.5, .beta1 = 0.9, .beta2 = 0.999, .eps = 0.01, .weight_decay = 0.1, \
            __VA_ARGS__)

void test_optimizers(struct self_test *run) {
    static const struct {
        const char *name;
        neap_optim_options options;
    } tests[] = {
        {"sgd",
         OPTIONS(NEAP_SGD, .lr = 0.5, .momentum = 0.9, .nesterov = true, .weight_decay = 0.1)},
        {"sgd_clipped", OPTIONS(NEAP_SGD, .lr = 50, .clip_norm = 1)},
        {"adam", ADAM(NEAP_ADAM, .state = NEAP_STATE_F32)},
        {"adamw_lazy", ADAM(NEAP_ADAMW, .lazy_rows = true)},
        {"adamw_bf16", ADAM(NEAP_ADAMW, .state = NEAP_STATE_BF16)},
        {"adamw_int8", ADAM(NEAP_ADAMW, .state = NEAP_STATE_INT8)},
        {"rmsprop", OPTIONS(NEAP_RMSPROP, .lr = 0.1, .rho = 0.99, .eps = 0.01, .momentum = 0.5)},
        {"adafactor", OPTIONS(NEAP_ADAFACTOR, .lr = 0.5, .beta2_decay = -0.8, .eps = 0x1p-23,
                              .eps2 = 1, .update_clip = 1)},
    };
    for (int i = 0; i < COUNT_OF(tests); i++) {
        if (!self_test_begin(run, "optimizer", tests[i].name))
            continue;
        if (compare(run, &tests[i].options, NEAP_F32) && tests[i].options.state == NEAP_STATE_F32)
            compare(run, &tests[i].options, NEAP_F64);
        self_test_end(run);
    }
}
