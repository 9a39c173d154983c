/* Translates character by character. A bidirectional LSTM reads the source, and an LSTM that
 * attends to it writes the target, one step at a time in an ordinary loop (Luong and others, 2015).
 * As training goes on, the decoder is more often fed its own last guess in place of the truth, as
 * it will be when it translates (scheduled sampling; Bengio and others, 2015).
 *
 *     lstm_translator --data
 * fra.txt */
#include "corpus.h"

enum { BEAMS = 4 };

/* What the decoder takes at each step besides a token, and hands on to the next. Each has a row for
 * every sentence along its first axis. The source's encoding and its mask never change. */
enum { HIDDEN, CELL, ATTENDED, MEMORY, MASK, STATE_COUNT, CHANGING_COUNT = MEMORY };

struct translator {
    const struct run *run;
    struct corpus corpus;
    neap_layer *embedding, *encoder, *decoder, *head;
    double last_guess_share;
};

/* The layers keep an LSTM's state as [layers * directions, batch, hidden]. */
static neap_tensor one_layer(neap_tensor x) {
    return neap_reshape(x, NEAP_SHAPE(1, neap_dim(x, 0), -1));
}

/* Attention takes [batch, heads, positions, width]. */
static neap_tensor one_head(neap_tensor x) {
    return neap_reshape(x, NEAP_SHAPE(neap_dim(x, 0), 1, -1, neap_dim(x, -1)));
}

static neap_tensor join(neap_tensor left, neap_tensor right) {
    return neap_concatenate((neap_tensor[]){left, right}, 2, -1);
}

/* From tokens [batch] and the state to the parts of the state that change. */
static void decoder_step(neap_layer *self, const neap_tensor *inputs, neap_tensor *next,
                         void *user) {
    (void)user;
    const neap_tensor *state = inputs + 1;
    neap_tensor x = join(neap_call(neap_child(self, "embedding"), inputs[0]), state[ATTENDED]);
    neap_recurrent_state lstm = {one_layer(state[HIDDEN]), one_layer(state[CELL])};
    neap_tensor y = neap_recur_step(neap_child(self, "lstm"), x, &lstm);

    neap_tensor query = one_head(neap_call(neap_child(self, "query"), y));
    neap_tensor memory = one_head(state[MEMORY]);
    neap_tensor context = neap_apply_attention(query, memory, memory, .key_mask = state[MASK]);
    neap_tensor both = join(y, neap_reshape(context, neap_shape_of(y)));

    next[HIDDEN] = y;
    next[CELL] = neap_reshape(lstm.c, neap_shape_of(y));
    next[ATTENDED] = neap_tanh(neap_call(neap_child(self, "combine"), both));
}

static void build(struct translator *model) {
    neap_layer *root = neap_root(model->run->ctx);
    int64_t half = (model->run->width + 1) / 2, width = 2 * half;
    int32_t from = neap_symbol_count(model->corpus.from), to = neap_symbol_count(model->corpus.to);
    model->embedding = neap_embedding(root, "embedding", from, half);
    model->encoder = neap_lstm(root, "encoder", half, half, .layers = (int)model->run->depth,
                               .bidirectional = true);

    /* As a block, a step can be replayed, so a tight budget keeps only the state between steps. */
    model->decoder = neap_mark_block(neap_callback(
        root, "decoder", decoder_step, .inputs = 1 + STATE_COUNT, .outputs = CHANGING_COUNT));
    neap_embedding(model->decoder, "embedding", to, half);
    neap_lstm(model->decoder, "lstm", half + width, width);
    neap_linear(model->decoder, "query", width, width);
    neap_linear(model->decoder, "combine", 2 * width, width);
    model->head = neap_linear(root, "head", width, to);
}

/* The final states of the encoder's top layer, with its two directions side by side. */
static neap_tensor top_layer(neap_tensor x) {
    neap_tensor both = join(neap_slice(x, 0, -2, -1), neap_slice(x, 0, -1, NEAP_TO_END));
    return neap_reshape(both, NEAP_SHAPE(neap_dim(x, 1), -1));
}

static void encode(const struct translator *model, neap_tensor source, neap_tensor *state) {
    neap_recurrent_state last = {0};
    neap_tensor x = neap_call(model->embedding, source);
    state[MASK] = neap_not_equal(source, neap_scalar_like(source, NEAP_PAD));
    state[MEMORY] = neap_recur(model->encoder, x, state[MASK], &last);
    state[HIDDEN] = state[ATTENDED] = top_layer(last.h);
    state[CELL] = top_layer(last.c);
}

/* Tokens [batch, 1] give the logits of the next ones. Training and neap_decode both call this. */
static neap_tensor step(neap_tensor tokens, int64_t position, neap_tensor *state, void *user) {
    (void)position;
    const struct translator *model = user;
    neap_tensor inputs[1 + STATE_COUNT] = {neap_reshape(tokens, NEAP_SHAPE(-1))};
    for (int i = 0; i < STATE_COUNT; i++)
        inputs[1 + i] = state[i];
    neap_call_many(model->decoder, inputs, 1 + STATE_COUNT, state, CHANGING_COUNT);
    return neap_call(model->head, state[ATTENDED]);
}

/* Replaces some true tokens [batch, 1] by draws from the logits that were to predict them. */
static neap_tensor mix_in_guesses(const struct translator *model, neap_tensor truth,
                                  neap_tensor logits, int64_t position) {
    neap_ctx *ctx = truth.ctx;
    double progress = (double)(neap_step(ctx) + 1) / (double)model->run->steps;
    neap_key key = neap_fold_key(neap_call_key(ctx), (uint64_t)position);
    neap_shape shape = neap_shape_of(truth);
    neap_tensor guesses = neap_choose(logits, .temperature = 1, .key = neap_fold_key(key, 0));
    neap_tensor coins = neap_random_uniform(ctx, NEAP_F32, shape, neap_fold_key(key, 1));
    return neap_where(neap_less(coins, neap_scalar_like(coins, progress * model->last_guess_share)),
                      neap_reshape(neap_cast(guesses, NEAP_I32), shape), truth);
}

/* The mean loss over the characters of the current batch. */
static neap_tensor loss(void *user) {
    struct translator *model = user;
    neap_tensor state[STATE_COUNT], target = target_batch(&model->corpus);
    encode(model, source_batch(&model->corpus), state);
    neap_tensor tokens = neap_slice(target, 1, 0, 1),
                wanted = neap_slice(target, 1, 1, NEAP_TO_END);
    neap_tensor sum = neap_scalar_like(state[HIDDEN], 0);
    for (int64_t t = 0; t < neap_dim(wanted, 1); t++) {
        neap_tensor logits = step(tokens, t, state, model), truth = neap_slice(wanted, 1, t, t + 1);
        sum = neap_add(sum,
                       neap_cross_entropy(logits, neap_reshape(truth, NEAP_SHAPE(-1)),
                                          .ignore_index = NEAP_PAD, .reduction = NEAP_REDUCE_SUM));
        tokens = neap_is_training(truth.ctx) ? mix_in_guesses(model, truth, logits, t) : truth;
    }
    neap_tensor count = neap_sum(neap_not_equal(wanted, neap_scalar_like(wanted, NEAP_PAD)));
    return neap_div(sum, neap_cast(count, model->run->dtype));
}

static neap_tensor translate(neap_tensor source, int64_t longest, void *model) {
    neap_tensor state[STATE_COUNT];
    encode(model, source, state);
    neap_carried carried[STATE_COUNT];
    for (int i = 0; i < STATE_COUNT; i++)
        carried[i] = (neap_carried){state[i], .axis = 0};
    return neap_decode(step, neap_full(source.ctx, NEAP_I32, NEAP_SHAPE(1, 1), NEAP_START),
                       .user = model, .state = carried, .state_count = STATE_COUNT,
                       .end = NEAP_STOP, .max_length = longest, .beams = BEAMS,
                       .length_penalty = 1);
}

int main(int argc, char **argv) {
    struct run run = {.about = "Trains an LSTM with attention on a file of sentence pairs.",
                      .data = "fra.txt",
                      .steps = 1000,
                      .batch = 64,
                      .depth = 1,
                      .width = 128,
                      .lr = 5e-3};
    struct translator model = {.run = &run, .last_guess_share = 0.1};
    int64_t most_pairs = 20000;
    start_run(&run, argc, argv,
              (struct setting[]){{"--pairs", "the most to read", .count = &most_pairs},
                                 {"--guesses", "their share of the decoder's inputs, by the end",
                                  .real = &model.last_guess_share},
                                 {0}});
    if (!read_corpus(&model.corpus, &run, most_pairs))
        return finish_run(&run);
    build(&model);
    if (run.check) {
        neap_next_batch(model.corpus.training);
        check_gradients(&run, loss, &model);
        return finish_run(&run);
    }
    neap_optim *adam =
        neap_adam(neap_root(run.ctx), .lr = run.lr, .clip_norm = 1, .cosine_steps = run.steps);
    while (neap_next_batch(model.corpus.training) && take_step(&run, adam, loss, &model))
        continue;
    report_held_out(&model.corpus, &run, loss, translate, &model);
    return finish_run(&run);
}
