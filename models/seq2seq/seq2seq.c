/* The seq2seq model: a recurrent encoder and decoder over one-hot characters. */
#include "models/seq2seq/seq2seq.h"

#include "runtime/options.h"

#include <inttypes.h>

enum { NAME_BYTES = 48 };

DEFINE_OPTIONS(seq2seq, NEAP_SEQ2SEQ_OPTIONS)

static neap_language language_of(neap_ctx *ctx, const char *const *texts, int64_t count,
                                 int64_t longest, const char *form) {
    const neap_symbols *symbols = neap_symbols_of(ctx, texts, count, .marks = false, .extra = form);
    if (!symbols)
        return (neap_language){0};
    return (neap_language){neap_symbol_characters(symbols), neap_symbol_count(symbols),
                           longest > 0 ? longest : 1};
}

neap_language neap_source_language(neap_ctx *ctx, const neap_pairs *pairs) {
    return pairs
               ? language_of(ctx, pairs->sources, pairs->count, pairs->longest_source, SOURCE_FORM)
               : (neap_language){0};
}

neap_language neap_target_language(neap_ctx *ctx, const neap_pairs *pairs) {
    return pairs
               ? language_of(ctx, pairs->targets, pairs->count, pairs->longest_target, TARGET_FORM)
               : (neap_language){0};
}

/* As Keras makes it. Its LSTM has one bias where PyTorch's has two, so the second stays put. */
static neap_layer *add_recurrent(neap_layer *module, const char *name, const neap_symbols *symbols,
                                 const neap_seq2seq_options *sizes, bool sequences) {
    bool is_lstm = !sizes->gru;
    neap_recurrent_options options;
    neap_recurrent_defaults(&options, sizeof options);
    options.input_init = NEAP_GLOROT_UNIFORM(1);
    options.recurrent_init = NEAP_ORTHOGONAL(1);
    options.bias_init = NEAP_CONSTANT(0);
    options.forget_bias = is_lstm ? 1 : 0;
    options.layers = (int)sizes->depth;
    options.time_first = true;
    options.sequences = sequences;
    neap_layer *layer = (is_lstm ? neap_lstm_with : neap_gru_with)(
        module, name, neap_symbol_count(symbols), sizes->hidden, &options);
    for (int i = 0; is_lstm && i < options.layers; i++) {
        char bias[NAME_BYTES];
        (void)snprintf(bias, sizeof bias, "bias_hh_l%d", i);
        neap_set_trainable(neap_weight(layer, bias), false);
    }
    return layer;
}

static neap_symbols *symbols_of(neap_ctx *ctx, const neap_language *language, const char *form) {
    return neap_symbols_of(ctx, &language->characters, 1, .marks = false, .extra = form,
                           .substitute = SEQ2SEQ_PADDING);
}

static bool check_options(neap_ctx *ctx, const neap_seq2seq_options *options) {
    const char *model = "a seq2seq model";
    if (!options->source.characters || !options->target.characters)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s needs the characters of its .source and .target",
                    model);
    return model_check_size(ctx, model, ".depth", options->depth, 1, NEAP_MAX_DEPTH) &&
           model_check_size(ctx, model, ".hidden", options->hidden, 1, NEAP_MAX_WIDTH) &&
           model_check_size(ctx, model, ".source.longest", options->source.longest, 0,
                            NEAP_MAX_SENTENCE) &&
           model_check_size(ctx, model, ".target.longest", options->target.longest, 0,
                            NEAP_MAX_SENTENCE);
}

static void describe(neap_ctx *ctx, neap_seq2seq *model) {
    model->metadata[0] = (neap_metadata){"model", "seq2seq"};
    model->metadata[1] = (neap_metadata){"source_symbols", neap_symbol_characters(model->source)};
    model->metadata[2] = (neap_metadata){"target_symbols", neap_symbol_characters(model->target)};
    model->metadata[3] =
        (neap_metadata){"longest_source", model_format(ctx, "%" PRId64, model->longest_source)};
    model->metadata[4] =
        (neap_metadata){"longest_target", model_format(ctx, "%" PRId64, model->longest_target)};
}

neap_seq2seq *neap_build_seq2seq_with(neap_layer *module, const neap_seq2seq_options *given) {
    neap_ctx *ctx = layer_healthy_context(module);
    neap_seq2seq_options options;
    if (!ctx || !read_seq2seq_options(ctx, given, &options) || !check_options(ctx, &options))
        return NULL;
    neap_seq2seq *model = model_allocate(ctx, sizeof *model);
    if (!model)
        return NULL;
    model->module = module;
    model->longest_source = options.source.longest;
    model->longest_target = options.target.longest;
    model->source = symbols_of(ctx, &options.source, SOURCE_FORM);
    model->target = symbols_of(ctx, &options.target, TARGET_FORM);
    int earlier = module->child_count;
    model->encoder = add_recurrent(module, "encoder", model->source, &options, false);
    model->decoder = add_recurrent(module, "decoder", model->target, &options, true);
    model->dropout = neap_dropout(module, "dropout", options.dropout);
    model->head = neap_linear(module, "head", options.hidden, neap_symbol_count(model->target),
                              .weight_init = NEAP_GLOROT_UNIFORM(1), .bias_init = NEAP_CONSTANT(0));
    describe(ctx, model);
    return model_finish(module, earlier) ? model : NULL;
}

static neap_tensor recur(neap_layer *layer, const neap_symbols *symbols, neap_tensor tokens,
                         neap_recurrent_state *state) {
    neap_tensor x =
        neap_one_hot(neap_transpose(tokens, 0, 1), neap_symbol_count(symbols), NEAP_F32);
    neap_tensor y = neap_recur(layer, x, NEAP_NONE, state);
    neap_drop(x);
    return y;
}

neap_recurrent_state seq2seq_encode(const neap_seq2seq *model, neap_tensor source) {
    neap_recurrent_state state = {0};
    recur(model->encoder, model->source, source, &state);
    return state;
}

neap_tensor seq2seq_logits(const neap_seq2seq *model, neap_tensor target,
                           neap_recurrent_state *state) {
    neap_tensor y = recur(model->decoder, model->target, target, state);
    /* Batch-first, since that is how micro-batches share out the random numbers. */
    neap_tensor dropped = neap_call(model->dropout, neap_transpose(y, 0, 1));
    return neap_call(model->head, neap_transpose(dropped, 0, 1));
}
