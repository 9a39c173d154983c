/* Translates character by character with a reversible encoder-decoder transformer. Its branches
 * have RMS norm, SwiGLU, rotary positions and grouped heads. The encoder's output is a side input
 * of every decoder block, and neither stack keeps activations, so a training step's working memory
 * does not grow with --depth. Beam search then translates with a key-value cache.
 *
 *     transformer_translator --data fra.txt
 */
#include "run.h"

enum { HEADS = 4, HEAD_GROUPS = 2, MLP_EXPANSION = 3 };
enum { HELD_OUT_SHARE = 10, SHOWN = 5, BEAMS = 4 };

/* What every branch has in common. */
#define BRANCH .norm = NEAP_NORM_RMS, .bias = false, .dropout = dropout

/* The encoder, or the decoder without its head. */
struct half {
    neap_symbols *symbols;
    neap_layer *layers;
};

struct translator {
    struct half encoder, decoder;
    neap_layer *head;
};

/* Some pairs, and the batchers that deal out their two sides. */
struct task {
    const struct translator *model;
    const char *const *sources, *const *targets;
    neap_batcher *source_batches, *target_batches;
    double label_smoothing;
};

/* The stack's side input is the mask of the source's padding. */
static void add_encoder_block(neap_layer *stack, int64_t width, double dropout) {
    neap_layer *block = neap_coupling(stack, NULL);
    neap_attention(block, "attention", width, HEADS, .head_groups = HEAD_GROUPS, .rotary = true,
                   BRANCH);
    neap_mlp(block, "mlp", width, MLP_EXPANSION * width, .gated = true, BRANCH);
}

/* The stack's side inputs are the encoder's output and its mask. Self-attention takes neither: it
 * is causal, and so never reaches the target's padding, which is on the right. */
static void add_decoder_block(neap_layer *stack, int64_t width, double dropout) {
    neap_layer *block = neap_series(stack, NULL), *attend = neap_coupling(block, "attend");
    neap_layer *self = neap_attention(attend, "self", width, HEADS, .head_groups = HEAD_GROUPS,
                                      .rotary = true, .causal = true, BRANCH);
    neap_route(self, NULL, 0);
    neap_cross_attention(attend, "cross", width, HEADS, .head_groups = HEAD_GROUPS, BRANCH);
    neap_mlp(neap_half_residual(block, "think"), "mlp", width, MLP_EXPANSION * width, .gated = true,
             BRANCH);
    neap_swap(block, "swap"); /* so that the next branch reads what this one wrote */
}

typedef void block_builder(neap_layer *stack, int64_t width, double dropout);

static struct half build_half(const struct run *run, const char *name, neap_symbols *symbols,
                              block_builder *add_block, double dropout) {
    neap_layer *layers = neap_sequential(neap_root(run->ctx), name);
    neap_embedding(layers, "embedding", neap_symbol_count(symbols), run->width);
    neap_layer *stack = neap_reversible(layers, "blocks");
    for (int64_t i = 0; i < run->depth && !neap_error(run->ctx); i++)
        add_block(stack, run->width, dropout);
    neap_rms_norm(layers, "norm", run->width);
    return (struct half){symbols, layers};
}

static struct translator build(const struct run *run, const neap_pairs *pairs, double dropout) {
    neap_symbols *from = neap_symbols_of(run->ctx, pairs->sources, pairs->count);
    neap_symbols *to = neap_symbols_of(run->ctx, pairs->targets, pairs->count);
    struct translator model;
    model.encoder = build_half(run, "encoder", from, add_encoder_block, dropout);
    model.decoder = build_half(run, "decoder", to, add_decoder_block, dropout);
    model.head = neap_linear(neap_root(run->ctx), "head", run->width, neap_symbol_count(to));
    return model;
}

/* What the decoder needs of the source. */
struct encoding {
    neap_tensor memory, mask;
};

static struct encoding encode(const struct translator *model, neap_tensor source) {
    struct encoding encoding = {.mask = neap_not_equal(source, neap_scalar_like(source, NEAP_PAD))};
    neap_call_many(model->encoder.layers, (neap_tensor[]){source, encoding.mask}, 2,
                   &encoding.memory, 1);
    return encoding;
}

/* The mean loss over the characters of the current batch. */
static neap_tensor loss(void *user) {
    const struct task *task = user;
    const struct translator *model = task->model;
    struct encoding source =
        encode(model, neap_batch_text(task->source_batches, model->encoder.symbols, task->sources,
                                      .end = NEAP_STOP));
    neap_tensor target = neap_batch_text(task->target_batches, model->decoder.symbols,
                                         task->targets, .start = NEAP_START, .end = NEAP_STOP);
    neap_tensor inputs[] = {neap_slice(target, 1, 0, -1), source.memory, source.mask}, features;
    neap_call_many(model->decoder.layers, inputs, 3, &features, 1);
    return neap_cross_entropy(neap_call(model->head, features), neap_slice(target, 1, 1, NEAP_END),
                              .ignore_index = NEAP_PAD, .label_smoothing = task->label_smoothing);
}

/* The mean of the batches' losses. With the sources shuffled, it shows what they are worth. */
static double evaluate(const struct run *run, struct task task, int64_t count, bool shuffled) {
    task.source_batches = neap_examples(run->ctx, count, run->batch, .shuffle = shuffled);
    task.target_batches = neap_examples(run->ctx, count, run->batch, .shuffle = false);
    double total = 0;
    while (neap_next_batch(task.source_batches) && neap_next_batch(task.target_batches)) {
        neap_scope scope = neap_no_grad(run->ctx);
        double value = 0;
        neap_item(loss(&task), &value);
        total += value * (double)neap_batch_size(task.target_batches);
        neap_scope_close(scope);
    }
    return total / (double)count;
}

struct search {
    const struct translator *model;
    struct encoding source;
    neap_cache *cache;
};

/* The cache takes the source's keys and values in the first step, and each token's as it comes. */
static neap_tensor next_logits(neap_tensor tokens, int64_t position, neap_tensor *state,
                               void *user) {
    (void)state;
    const struct search *search = user;
    neap_tensor inputs[] = {tokens, search->source.memory, search->source.mask}, features;
    neap_cache_call_many(search->cache, inputs, position == 0 ? 3 : 1, &features, 1);
    return neap_call(search->model->head, features);
}

static void follow_beams(neap_tensor rows, void *user) {
    const struct search *search = user;
    neap_cache_reorder(search->cache, rows);
}

static void translate(neap_ctx *ctx, const struct translator *model, neap_cache *cache,
                      const char *text, int64_t longest) {
    neap_scope scope = neap_no_grad(ctx);
    neap_tensor source = neap_from_text(model->encoder.symbols, &text, 1, .end = NEAP_STOP);
    struct search search = {model, encode(model, source), cache};
    neap_tensor tokens =
        neap_decode(next_logits, neap_full(ctx, NEAP_I32, NEAP_SHAPE(1, 1), NEAP_START),
                    .user = &search, .reorder = follow_beams, .end = NEAP_STOP,
                    .max_length = longest, .beams = BEAMS, .length_penalty = 1);
    printf("%s\t%s\n", text, neap_to_text(model->decoder.symbols, tokens, 0));
    neap_cache_clear(cache);
    neap_scope_close(scope);
}

static void report(const struct run *run, const struct translator *model, const neap_pairs *pairs,
                   int64_t first) {
    neap_set_training(run->ctx, false);
    struct task test = {model, pairs->sources + first, pairs->targets + first, NULL, NULL, 0};
    int64_t count = pairs->count - first;
    double plain = evaluate(run, test, count, false), shuffled = evaluate(run, test, count, true);
    if (!neap_error(run->ctx))
        printf("held-out loss: %.4f\nwith the sources shuffled: %.4f\n", plain, shuffled);
    neap_cache *cache = neap_cache_open(model->decoder.layers);
    for (int64_t i = 0; i < count && !neap_error(run->ctx); i += count / SHOWN + 1)
        translate(run->ctx, model, cache, test.sources[i], pairs->longest_target + 1);
}

int main(int argc, char **argv) {
    struct run run = {.about = "Trains a reversible transformer on a file of sentence pairs.",
                      .data = "fra.txt",
                      .steps = 2000,
                      .batch = 32,
                      .depth = 2,
                      .width = 96,
                      .lr = 4e-3};
    int64_t most_pairs = 20000;
    double dropout = 0, smoothing = 0.1;
    start_run(&run, argc, argv,
              (struct setting[]){{"--pairs", "the most to read", .count = &most_pairs},
                                 {"--dropout", "at the end of each branch", .real = &dropout},
                                 {"--smoothing", "of the labels, in training", .real = &smoothing},
                                 {0}});
    const neap_pairs *pairs = neap_read_pairs(run.ctx, run.data, .max_pairs = most_pairs);
    int64_t kept = pairs->count - pairs->count / HELD_OUT_SHARE;
    if (kept == pairs->count) {
        neap_fail(run.ctx, "%s: wants at least %d pairs", run.data, HELD_OUT_SHARE);
        return finish_run(&run);
    }

    struct translator model = build(&run, pairs, dropout);
    neap_batcher *batches = neap_examples(run.ctx, kept, run.batch, .epochs = NEAP_ENDLESS);
    struct task training = {&model, pairs->sources, pairs->targets, batches, batches, smoothing};
    if (run.check) {
        neap_next_batch(batches);
        check_gradients(&run, loss, &training);
        return finish_run(&run);
    }
    neap_optim *adamw = neap_adamw(neap_root(run.ctx), .lr = run.lr, .clip_norm = 1,
                                   .warmup_steps = run.steps / 20, .cosine_steps = run.steps);
    while (neap_next_batch(batches) && take_step(&run, adamw, loss, &training))
        continue;
    report(&run, &model, pairs, kept);
    return finish_run(&run);
}
