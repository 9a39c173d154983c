/* The scenarios' model, whose data is a function of the step and the index in the global batch. */
#include "tests/distributed/ranks/ranks.h"

#include <stdlib.h>

enum { ROWS = 41, WIDTH = 6, TOKENS = 3, LONGEST = 4, MOST_EXAMPLES = 16 };

/* About a sixth of the gradients, so that buckets end inside parameters. */
enum { BUCKET_BYTES = 768 };

static void tap_forward(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    const struct model *model = user;
    neap_ctx *ctx = model->ctx;
    if (model->mishap == FAILS_FORWARD)
        neap_fail(ctx, "broke going forward");
    if (model->mishap == OVER_BUDGET)
        neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(model->recipe.budget));
    outputs[0] = neap_mul_scalar(inputs[0], 1);
}

static void tap_backward(const neap_tensor *inputs, const neap_tensor *outputs,
                         const neap_tensor *output_gradients, neap_tensor *input_gradients,
                         void *user) {
    const struct model *model = user;
    neap_ctx *ctx = model->ctx;
    if (model->mishap == FAILS_BACKWARD)
        neap_fail(ctx, "broke going backward");
    if (model->mishap == BAD_INDEX) /* which a GPU keeps to itself until it is waited for */
        neap_apply_embedding(neap_full(ctx, NEAP_I32, NEAP_SHAPE(1), 9),
                             neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, 2)));
    input_gradients[0] =
        neap_mul_scalar(output_gradients[0], model->mishap == NAN_GRADIENT ? NAN : 1);
}

neap_layer *model_part(const struct model *model, const char *name) {
    return neap_child(neap_root(model->ctx), name);
}

static int length_of(int64_t example) {
    return example == 0 ? LONGEST : 1 + (int)(example / 2 % 3);
}

/* Runs for as long as this part's longest example, and leaves the others' ends out of the loss. */
static neap_tensor decoding_loss(const struct model *model, neap_tensor x) {
    neap_tensor total = neap_scalar(model->ctx, NEAP_F32, 0);
    neap_recurrent_state state = {0};
    for (int t = 0;; t++) {
        float is_live[MOST_EXAMPLES], live = 0;
        for (int i = 0; i < model->count; i++)
            live += is_live[i] = t < length_of(model->first + i) ? 1 : 0;
        if (live == 0)
            return neap_mul_scalar(total, 1.0 / (double)model->count);
        x = neap_recur_step(model_part(model, "decoder"), x, &state);
        neap_tensor y = t == LONGEST - 1 ? neap_call(model_part(model, "late"), x) : x;
        neap_tensor mask =
            neap_from_array(model->ctx, NEAP_F32, NEAP_SHAPE(model->count, 1), is_live);
        total = neap_add(total, neap_sum(neap_mul(neap_square(neap_add_scalar(y, -0.5)), mask)));
    }
}

static neap_tensor loss_of_tokens(const neap_tensor *tokens, void *user) {
    const struct model *model = user;
    const struct recipe *recipe = &model->recipe;
    float gains[MOST_EXAMPLES];
    for (int i = 0; i < model->count; i++)
        gains[i] = model->first + i == recipe->batch - 1 ? (float)recipe->last_gain : 1;
    neap_layer *embedding = model_part(model, "embedding");
    neap_tensor x = neap_apply_op(model->tap, neap_call(embedding, tokens[0]));
    x = neap_mul(x, neap_from_array(model->ctx, NEAP_F32, NEAP_SHAPE(model->count, 1, 1), gains));
    x = neap_call(model_part(model, "norm"), neap_call(model_part(model, "body"), x));
    x = neap_call(model_part(model, "encoder"), x);
    if (recipe->batch_norm)
        x = neap_call(model_part(model, "batch_norm"), x);
    neap_tensor loss = decoding_loss(model, x);
    if (!recipe->tied || model->first > 0)
        return loss;
    neap_tensor dense_use = neap_mean(neap_square(neap_weight(embedding, "weight")));
    return neap_add(loss, neap_mul_scalar(dense_use, 1.0 / (double)model->count));
}

static neap_tensor current_tokens(const struct model *model) {
    int32_t tokens[MOST_EXAMPLES * TOKENS];
    for (int i = 0; i < model->count * TOKENS; i++)
        tokens[i] = (int32_t)((7 * (model->first * TOKENS + i) + 5 * neap_step(model->ctx)) % 17);
    return neap_from_array(model->ctx, NEAP_I32, NEAP_SHAPE(model->count, TOKENS), tokens);
}

static neap_tensor current_loss(void *model) {
    return loss_of_tokens((neap_tensor[]){current_tokens(model)}, model);
}

static void add_branch(neap_layer *coupling, const char *name) {
    neap_layer *branch = neap_sequential(coupling, name);
    neap_layer_norm(branch, NULL, WIDTH);
    neap_linear(branch, NULL, WIDTH, WIDTH);
    neap_dropout(branch, NULL, 0.25);
}

static void build_layers(neap_layer *root, const struct recipe *recipe) {
    neap_embedding(root, "embedding", ROWS, WIDTH, .sparse = recipe->sparse);
    neap_layer *body = neap_reversible(root, "body");
    for (int i = 0; i < 2; i++) {
        neap_layer *coupling = neap_coupling(body, NULL);
        add_branch(coupling, "f");
        add_branch(coupling, "g");
    }
    neap_layer_norm(root, "norm", WIDTH);
    neap_gru(root, "encoder", WIDTH, WIDTH, .sequences = false);
    if (recipe->batch_norm)
        neap_batch_norm(root, "batch_norm", WIDTH);
    neap_lstm(root, "decoder", WIDTH, WIDTH);
    neap_linear(root, "late", WIDTH, WIDTH);
    if (!recipe->has_no_spare)
        neap_linear(root, "spare", WIDTH, 2);
    neap_set_policy(root, recipe->policy ? recipe->policy : NEAP_POLICY_REVERSE);
}

void model_open(struct model *model, neap_team *team, struct recipe recipe) {
    const char *device = getenv("NEAP_TEST_DEVICE");
    recipe.batch = recipe.batch ? recipe.batch : 7;
    recipe.parts = recipe.parts ? recipe.parts : 1;
    recipe.last_gain = recipe.last_gain != 0 ? recipe.last_gain : 1;
    *model = (struct model){.recipe = recipe};
    neap_ctx *ctx = model->ctx =
        neap_open(.team = team, .device = device ? device : "cpu", .seed = recipe.seed,
                  .threads = recipe.threads ? recipe.threads : 1,
                  .budget = recipe.budget ? recipe.budget : NEAP_NO_BUDGET);
    build_layers(neap_root(ctx), &recipe);
    model->tap = neap_composite_op(ctx, "tap", tap_forward, tap_backward, .user = model);
    /* Decay and momentum show an update that should not have been, even with no gradient. */
    model->optim = neap_sgd(neap_root(ctx), .lr = 0.05, .momentum = 0.9, .weight_decay = 0.1,
                            .clip_norm = recipe.clip_norm, .lazy_rows = recipe.lazy_rows,
                            .update_in_backward = recipe.in_backward, .bucket_bytes = BUCKET_BYTES);
    if (recipe.captured)
        model->capture = neap_capture_step(model->optim, loss_of_tokens, model);
}

void model_close(struct model *model) {
    CHECK(neap_error(model->ctx) == NEAP_OK, "an error was left: %s", neap_message(model->ctx));
    neap_close(model->ctx);
}

static double step_by_hand(struct model *model) {
    double share = (double)model->count / (double)model->recipe.batch, value = NAN;
    neap_tensor loss = neap_mul_scalar(current_loss(model), share);
    neap_backward(loss);
    neap_update(model->optim);
    neap_item(loss, &value);
    neap_team_sum(model->ctx, &value, 1);
    return value;
}

static double train_on_part(struct model *model) {
    int64_t first = model->first, count = model->count, batch = model->recipe.batch;
    if (model->recipe.by_hand)
        return step_by_hand(model);
    if (!model->capture)
        return neap_train_part(model->optim, current_loss, model, first, count, batch);
    neap_tensor tokens = current_tokens(model);
    return neap_replay_part(model->capture, &tokens, 1, first, count, batch);
}

double model_step(struct model *model) {
    neap_share rest = neap_team_share(neap_context_team(model->ctx), model->recipe.batch);
    int parts = model->recipe.parts;
    double loss;
    do {
        model->first = rest.first;
        model->count = (rest.count + parts - 1) / parts;
        neap_scope scope = neap_scope_open(model->ctx);
        loss = train_on_part(model);
        neap_scope_close(scope);
        rest = (neap_share){rest.first + model->count, rest.count - model->count};
        parts--;
    } while (rest.count > 0);
    return model->recipe.parts > 1 ? neap_last_loss(model->optim) : loss;
}

static void append(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct weights *weights = user;
    int count = (int)neap_count(weight);
    if (weights->count + count > MOST_WEIGHTS)
        abort();
    neap_status status = neap_to_array(weight, NEAP_F32, weights->at + weights->count, count);
    CHECK(status == NEAP_OK, "%s cannot be read: %s", name, neap_message(weight.ctx));
    weights->count += count;
}

struct weights weights_of(const neap_layer *layer) {
    struct weights weights = {0};
    neap_visit(layer, append, &weights);
    return weights;
}

bool same_bits(const struct weights *a, const struct weights *b) {
    return a->count == b->count && memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at) == 0;
}

double largest_difference(const struct weights *a, const struct weights *b) {
    double largest = a->count == b->count ? 0 : INFINITY;
    for (int i = 0; i < a->count; i++) {
        double difference = fabs((double)a->at[i] - b->at[i]);
        largest = isnan(difference) ? INFINITY : fmax(largest, difference);
    }
    return largest;
}

/* Rank 0's values reach the others as a sum with zeros, in which a double keeps every bit. */
bool is_same_on_all_ranks(neap_ctx *ctx, const struct weights *weights) {
    double firsts[MOST_WEIGHTS] = {0};
    for (int i = 0; neap_team_rank(neap_context_team(ctx)) == 0 && i < weights->count; i++)
        firsts[i] = weights->at[i];
    bool is_same = neap_team_sum(ctx, firsts, weights->count) == NEAP_OK;
    for (int i = 0; i < weights->count; i++)
        is_same = is_same && firsts[i] == weights->at[i];
    return is_same;
}
