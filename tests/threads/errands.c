/* Uses every part of the library once, and hashes what comes of it. */
#include "tests/threads/errands.h"

#include <string.h>
#include <unistd.h>

enum { SYMBOLS = 16, WIDTH = 8 };

static void see(struct errand *errand, neap_tensor x) {
    double sum = 0;
    uint64_t bits = 0;
    neap_item(neap_sum(neap_cast(x, NEAP_F64)), &sum);
    memcpy(&bits, &sum, sizeof bits);
    errand->results = errand->results * 31 + bits;
}

static void see_weight(const char *name, neap_tensor weight, bool is_parameter, void *errand) {
    see(errand, weight);
}

static neap_tensor read_tokens(neap_ctx *ctx, const char *path) {
    FILE *file = fopen(path, "we");
    if (!file || fputs("Go.\tVa !\nNo.\tNon.\n", file) < 0 || fclose(file) != 0)
        neap_fail(ctx, "cannot write %s", path);
    const neap_pairs *pairs = neap_read_pairs(ctx, path);
    neap_symbols *symbols = neap_symbols_of(ctx, pairs->targets, pairs->count);
    neap_batcher *batcher = neap_examples(ctx, pairs->count, 2);
    neap_next_batch(batcher);
    neap_write_npy(neap_batch_text(batcher, symbols, pairs->targets), path);
    const neap_array *array = neap_read_npy(ctx, path);
    return array ? neap_from_array(ctx, array->dtype, array->shape, array->elements) : NEAP_NONE;
}

static neap_layer *build(neap_ctx *ctx, neap_policy policy) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_embedding(net, "tokens", SYMBOLS, WIDTH);
    neap_layer *block = neap_coupling(neap_reversible(net, "body"), NULL);
    neap_attention(block, "f", WIDTH, 2, .causal = true, .rotary = true, .dropout = 0.1);
    neap_mlp(block, "g", WIDTH, WIDTH);
    neap_lstm(net, "lstm", WIDTH, WIDTH);
    neap_linear(net, "head", WIDTH, SYMBOLS);
    neap_set_policy(net, policy);
    return net;
}

static neap_tensor loss(const neap_tensor *tokens, void *net) {
    return neap_cross_entropy(neap_call(net, tokens[0]), tokens[0]);
}

static neap_tensor next_logits(neap_tensor tokens, int64_t position, neap_tensor *state,
                               void *net) {
    return neap_call(net, tokens);
}

static void train_on_text(neap_ctx *ctx, struct errand *errand) {
    neap_tensor tokens = read_tokens(ctx, errand->name);
    neap_layer *net = build(ctx, errand->policy);
    neap_optim *adam = neap_adamw(net, .clip_norm = 1);
    neap_capture *capture = neap_capture_step(adam, loss, net);
    neap_set_profiling(ctx, true);
    for (int step = 0; step < 2; step++)
        neap_replay_step(capture, &tokens, 1);
    neap_profile_row_at(ctx, NEAP_PROFILE_BY_LAYER, 0);
    neap_trace_begin(ctx, errand->name);
    neap_replay_step(capture, &tokens, 1);
    neap_trace_end(ctx);
    neap_save_checkpoint(net, errand->name, .optims = {adam});
    neap_resume(net, errand->name, .optims = {adam});
    neap_load(net, errand->name);
    neap_visit(net, see_weight, errand);
    see(errand, neap_decode(next_logits, tokens, .user = net, .max_length = 2, .beams = 2));
}

static neap_tensor image_loss(void *net) {
    /* Large enough for kernels to share it out between a device's threads. */
    neap_shape shape = NEAP_SHAPE(2, 1, 96, 96);
    neap_tensor images = neap_ones(neap_layer_context(net), NEAP_F32, shape);
    return neap_mean(neap_call(net, images));
}

static void train_on_images(neap_ctx *ctx, struct errand *errand) {
    neap_layer *net = neap_sequential(neap_root(ctx), "images");
    neap_dropout(net, NULL, 0.5);
    neap_convolution(net, NULL, 1, 2, NEAP_SHAPE(2, 2), .padding = NEAP_SHAPE(1));
    neap_batch_norm(net, NULL, 2);
    neap_max_pool(net, NULL, NEAP_SHAPE(2, 2));
    neap_train_step(neap_adafactor(net), image_loss, net);
    neap_visit(net, see_weight, errand);
}

static void make_mistakes(neap_ctx *ctx) {
    if (neap_error(ctx))
        return;
    neap_read_idx(ctx, "absent");
    if (neap_error(ctx) == NEAP_ERROR_FILE && strstr(neap_message(ctx), "absent"))
        neap_recover(ctx);
    else
        neap_fail(ctx, "an absent file was read");
}

void run_errand(struct errand *errand) {
    neap_device_info device = {.size = sizeof device};
    for (int i = 0; neap_list_device(i, &device); i++)
        ;
    neap_ctx *ctx =
        neap_open(.device = errand->device, .threads = errand->threads, .budget = NEAP_MIB(64));
    errand->results = 0;
    train_on_text(ctx, errand);
    make_mistakes(ctx);
    train_on_images(ctx, errand);
    errand->is_done = neap_error(ctx) == NEAP_OK;
    if (!errand->is_done)
        printf("# %s: %s\n", errand->name, neap_message(ctx));
    neap_close(ctx);
    (void)unlink(errand->name);
}
