/* The self-test of training: a tiny model of each kind must follow the reference, and give the same
 * bits however it saves memory. */
#include "selftest/samples.h"
#include "selftest/self_test.h"
#include "tensor/context.h"

enum { STEPS = 4, BATCH = 3, LENGTH = 11, SIDE = 6, WIDTH = 16, CLASSES = 13, DEPTH = 2 };

/* Streams are fixed point, so a rounding of one kernel can move them by a whole step. */
#define REFERENCE_TOLERANCE 1e-4

static void build_transformer(neap_layer *net) {
    neap_embedding(net, NULL, CLASSES, WIDTH);
    neap_layer *stack = neap_reversible(net, NULL, .chunk_rows = 2 * (int64_t)LENGTH);
    for (int i = 0; i < DEPTH; i++) {
        neap_layer *block = neap_coupling(stack, NULL);
        neap_attention(block, NULL, WIDTH, 2, .causal = true, .dropout = 0.1);
        neap_mlp(block, NULL, WIDTH, 2 * (int64_t)WIDTH, .dropout = 0.1);
    }
    neap_layer_norm(net, NULL, WIDTH);
}

static void build_recurrent(neap_layer *net) {
    neap_embedding(net, NULL, CLASSES, WIDTH);
    neap_lstm(net, NULL, WIDTH, WIDTH, .segment_steps = 4);
    neap_gru(net, NULL, WIDTH, WIDTH, .segment_steps = 4);
}

/* Without ReLU, whose derivative would jump with the last bit of an input near 0. */
static void build_revnet(neap_layer *net) {
    neap_layer *series = neap_series(net, NULL);
    neap_convolution(series, NULL, 1, WIDTH, NEAP_SHAPE(3, 3), .padding = NEAP_SHAPE(1));
    for (int i = 0; i < DEPTH; i++) {
        neap_layer *coupling = neap_coupling(series, NULL, .split_axis = 1);
        for (int half = 0; half < 2; half++) {
            neap_layer *branch = neap_sequential(coupling, NULL);
            neap_batch_norm(branch, NULL, WIDTH / 2);
            neap_activation(branch, NULL, neap_silu);
            neap_convolution(branch, NULL, WIDTH / 2, WIDTH / 2, NEAP_SHAPE(3, 3),
                             .padding = NEAP_SHAPE(1));
        }
    }
    neap_global_average_pool(net, NULL);
    neap_flatten(net, NULL);
}

static void build_flow(neap_layer *net) {
    neap_layer *series = neap_series(net, NULL);
    neap_haar_downsample(series, NULL);
    for (int i = 0; i < DEPTH; i++) {
        neap_actnorm(series, NULL, 4);
        neap_invertible_convolution(series, NULL, 4);
        neap_convolution(neap_affine_coupling(series, NULL, .split_axis = 1, .clamp = 0.1), NULL, 2,
                         4, NEAP_SHAPE(3, 3), .padding = NEAP_SHAPE(1));
    }
    neap_flatten(net, NULL);
    neap_linear(net, NULL, (int64_t)SIDE * SIDE, WIDTH);
}

/* Each gives WIDTH features, for a linear layer to classify. */
static const struct model {
    const char *name;
    void (*build)(neap_layer *net);
    bool takes_images;
} models[] = {
    {"transformer", build_transformer, false},
    {"recurrent", build_recurrent, false},
    {"revnet", build_revnet, true},
    {"flow", build_flow, true},
};

struct way {
    const char *name;
    enum test_context where;
    neap_policy policy;
    bool captures;
};

struct step {
    neap_layer *net;
    neap_tensor batch[2];
};

static neap_tensor loss_of_batch(const neap_tensor *batch, void *user) {
    return neap_cross_entropy(neap_call(((const struct step *)user)->net, batch[0]), batch[1]);
}

static neap_tensor loss_of_step(void *user) {
    return loss_of_batch(((const struct step *)user)->batch, user);
}

static void draw_batch(neap_ctx *ctx, const struct model *model, uint64_t seed,
                       neap_tensor batch[2]) {
    neap_shape labels = model->takes_images ? NEAP_SHAPE(BATCH) : NEAP_SHAPE(BATCH, LENGTH);
    batch[0] = model->takes_images ? noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, 1, SIDE, SIDE), seed)
                                   : random_indices(ctx, labels, CLASSES, seed);
    batch[1] = random_indices(ctx, labels, CLASSES, STEPS + seed);
}

/* Gives each step's loss, and then the weights. */
static struct numbers train(struct self_test *run, const struct model *model,
                            neap_precision precision, const struct way *way,
                            struct verdict *verdict) {
    neap_ctx *ctx = self_test_open(run, way->where, NEAP_F32);
    struct step step = {.net = neap_sequential(neap_root(ctx), "net")};
    model->build(step.net);
    neap_linear(step.net, NULL, WIDTH, CLASSES);
    neap_set_precision(ctx, precision);
    neap_set_policy(step.net, way->policy);
    neap_optim *optim = neap_sgd(step.net, .lr = 0.2);
    neap_capture *capture = way->captures ? neap_capture_step(optim, loss_of_batch, &step) : NULL;
    double losses[STEPS];
    for (int i = 0; i < STEPS; i++) {
        neap_scope scope = neap_scope_open(ctx);
        draw_batch(ctx, model, (uint64_t)i, step.batch);
        losses[i] = capture ? neap_replay_step(capture, step.batch, 2)
                            : neap_train_step(optim, loss_of_step, &step);
        neap_scope_close(scope);
    }
    struct numbers results = {0};
    numbers_append(&results, neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(STEPS), losses));
    numbers_append_weights(&results, step.net);
    if (expect_healthy(verdict, way->name, ctx) && capture && neap_replayed_calls(capture) < 2)
        verdict_fail(verdict, "%s: its recording was not replayed", way->name);
    self_test_close(run, ctx);
    return results;
}

static bool compare_ways(struct self_test *run, const struct model *model,
                         neap_precision precision) {
    static const struct way stored = {"the stored model", ON_DEVICE_WATCHED, NEAP_POLICY_STORE,
                                      false};
    static const struct way others[] = {
        {"the model on the reference", ON_REFERENCE, NEAP_POLICY_STORE, false},
        {"the recomputed model", ON_DEVICE_UNWATCHED, NEAP_POLICY_RECOMPUTE, false},
        {"the reversed model", ON_DEVICE_WATCHED, NEAP_POLICY_REVERSE, false},
        {"the captured model", ON_DEVICE_UNWATCHED, NEAP_POLICY_REVERSE, true},
    };
    struct verdict verdict = {0};
    struct numbers expected = train(run, model, precision, &stored, &verdict);
    for (const struct way *way = others; way < others + COUNT_OF(others) && !verdict.failed;
         way++) {
        bool is_reference = way->where == ON_REFERENCE;
        if (is_reference && precision != NEAP_PRECISION_F32)
            continue;
        char what[96];
        (void)snprintf(what, sizeof what, "in %s, unlike %s, %s", neap_precision_name(precision),
                       stored.name, way->name);
        struct numbers actual = train(run, model, precision, way, &verdict);
        expect_agreement(&verdict, what, actual, expected, is_reference ? REFERENCE_TOLERANCE : 0);
        numbers_free(&actual);
        verdict.is_unwatched = verdict.failed && way->where == ON_DEVICE_UNWATCHED;
    }
    numbers_free(&expected);
    return self_test_record(run, &verdict);
}

void test_models(struct self_test *run) {
    for (const struct model *model = models; model < models + COUNT_OF(models); model++) {
        if (!self_test_begin(run, "model", model->name))
            continue;
        for (int precision = NEAP_PRECISION_F32; precision <= NEAP_PRECISION_BF16; precision++)
            if (!compare_ways(run, model, (neap_precision)precision))
                break;
        self_test_end(run);
    }
}
