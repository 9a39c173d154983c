/* Translates character by character with a reversible encoder-decoder transformer. Its branches
 * have RMS norm, SwiGLU, rotary positions and grouped heads. The encoder's output is a side input
 * of every decoder block, and neither stack keeps activations, so a training step's working memory
 * does not grow with --depth. Beam search then translates with a key-value cache.
 *
 *     transformer_translator --data
 * fra.txt */
#include "corpus.h"

enum { HEADS = 4, HEAD_GROUPS = 2, MLP_EXPANSION = 3, BEAMS = 4 };

/* The options that every branch has. */
#define BRANCH .norm = NEAP_NORM_RMS, .bias = false, .dropout = dropout

struct translator {
    struct corpus corpus;
    neap_layer *encoder, *decoder, *head;
    neap_cache *cache; /* of the decoder */
    double dropout, label_smoothing;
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

/* An embedding, then a reversible stack, which it returns without blocks, and a norm. */
static neap_layer *add_body(neap_layer *parent, const neap_symbols *symbols, int64_t width) {
    neap_embedding(parent, "embedding", neap_symbol_count(symbols), width);
    neap_layer *stack = neap_reversible(parent, "blocks");
    neap_rms_norm(parent, "norm", width);
    return stack;
}

static void build(struct translator *model, const struct run *run) {
    neap_layer *root = neap_root(run->ctx);
    model->encoder = neap_sequential(root, "encoder");
    model->decoder = neap_sequential(root, "decoder");
    neap_layer *reading = add_body(model->encoder, model->corpus.from, run->width);
    neap_layer *writing = add_body(model->decoder, model->corpus.to, run->width);
    for (int64_t i = 0; i < run->depth && !neap_error(run->ctx); i++) {
        add_encoder_block(reading, run->width, model->dropout);
        add_decoder_block(writing, run->width, model->dropout);
    }
    model->head = neap_linear(root, "head", run->width, neap_symbol_count(model->corpus.to));
    model->cache = neap_cache_open(model->decoder);
}

/* What the decoder needs of the source. */
struct encoding {
    neap_tensor memory, mask;
};

static struct encoding encode(const struct translator *model, neap_tensor source) {
    struct encoding encoding = {.mask = neap_not_equal(source, neap_scalar_like(source, NEAP_PAD))};
    neap_call_many(model->encoder, (neap_tensor[]){source, encoding.mask}, 2, &encoding.memory, 1);
    return encoding;
}

/* The mean loss over the characters of the current batch. */
static neap_tensor loss(void *user) {
    const struct translator *model = user;
    struct encoding source = encode(model, source_batch(&model->corpus));
    neap_tensor target = target_batch(&model->corpus);
    neap_tensor inputs[] = {neap_slice(target, 1, 0, -1), source.memory, source.mask}, features;
    neap_call_many(model->decoder, inputs, 3, &features, 1);
    double smoothing = neap_is_training(target.ctx) ? model->label_smoothing : 0;
    return neap_cross_entropy(neap_call(model->head, features),
                              neap_slice(target, 1, 1, NEAP_TO_END), .ignore_index = NEAP_PAD,
                              .label_smoothing = smoothing);
}

struct search {
    const struct translator *model;
    struct encoding source;
};

/* The cache takes the source's keys and values in the first step, and each token's as it comes. */
static neap_tensor next_logits(neap_tensor tokens, int64_t position, neap_tensor *state,
                               void *user) {
    (void)state;
    const struct search *search = user;
    neap_tensor inputs[] = {tokens, search->source.memory, search->source.mask}, features;
    neap_cache_call_many(search->model->cache, inputs, position == 0 ? 3 : 1, &features, 1);
    return neap_call(search->model->head, features);
}

static void follow_beams(neap_tensor rows, void *user) {
    const struct search *search = user;
    neap_cache_reorder(search->model->cache, rows);
}

static neap_tensor translate(neap_tensor source, int64_t longest, void *user) {
    struct search search = {user, encode(user, source)};
    neap_cache_clear(search.model->cache);
    return neap_decode(next_logits, neap_full(source.ctx, NEAP_I32, NEAP_SHAPE(1, 1), NEAP_START),
                       .user = &search, .reorder = follow_beams, .end = NEAP_STOP,
                       .max_length = longest, .beams = BEAMS, .length_penalty = 1);
}

int main(int argc, char **argv) {
    struct run run = {.about = "Trains a reversible transformer on a file of sentence pairs.",
                      .data = "fra.txt",
                      .steps = 2000,
                      .batch = 32,
                      .depth = 2,
                      .width = 96,
                      .lr = 4e-3};
    struct translator model = {.label_smoothing = 0.1};
    int64_t most_pairs = 20000;
    start_run(&run, argc, argv,
              (struct setting[]){{"--pairs", "the most to read", .count = &most_pairs},
                                 {"--dropout", "at the end of each branch", .real = &model.dropout},
                                 {"--smoothing", "of the labels", .real = &model.label_smoothing},
                                 {0}});
    if (!read_corpus(&model.corpus, &run, most_pairs))
        return finish_run(&run);
    build(&model, &run);
    if (run.check) {
        neap_next_batch(model.corpus.training);
        check_gradients(&run, loss, &model);
        return finish_run(&run);
    }
    neap_optim *adamw = neap_adamw(neap_root(run.ctx), .lr = run.lr, .clip_norm = 1,
                                   .warmup_steps = run.steps / 20, .cosine_steps = run.steps);
    while (neap_next_batch(model.corpus.training) && take_step(&run, adamw, loss, &model))
        continue;
    report_held_out(&model.corpus, &run, loss, translate, &model);
    return finish_run(&run);
}
