/* Decodes a text with the translator. */
#include "models/seq2seq/seq2seq.h"

#include "runtime/options.h"

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(translate, NEAP_TRANSLATE_OPTIONS)

static neap_tensor step(neap_tensor tokens, int64_t position, neap_tensor *state, void *model) {
    neap_recurrent_state recurrent = {state[0], state[1]};
    neap_tensor logits = seq2seq_logits(model, tokens, &recurrent);
    state[0] = recurrent.h;
    state[1] = recurrent.c;
    return neap_transpose(logits, 0, 1);
}

/* The encoder reads padding like any other character, so it gets as much as it had in training. */
static neap_recurrent_state encode(const neap_seq2seq *model, const char *text) {
    int64_t length = neap_text_length(text), longest = model->longest_source;
    neap_tensor source =
        neap_from_text(model->source, &text, 1, .length = length > longest ? length : longest,
                       .padding = neap_symbol(model->source, SEQ2SEQ_PADDING));
    return seq2seq_encode(model, source);
}

/* Up to a newline, if the model came to an end. */
static const char *decode(neap_seq2seq *model, const char *text,
                          const neap_translate_options *options) {
    neap_ctx *ctx = model->module->ctx;
    neap_symbols *symbols = model->target;
    neap_scope scope = neap_no_grad(ctx);
    neap_recurrent_state first = encode(model, text);
    neap_carried state[] = {{first.h, .axis = 1}, {first.c, .axis = 1}};
    neap_tensor start =
        neap_full(ctx, NEAP_I32, NEAP_SHAPE(1, 1), neap_symbol(symbols, SEQ2SEQ_START));
    int64_t most = options->max_length ? options->max_length : model->longest_target + 1;
    neap_tensor sums = NEAP_NONE;
    neap_tensor tokens = neap_decode(
        step, start, .user = model, .state = state, .state_count = COUNT_OF(state),
        .end = neap_symbol(symbols, SEQ2SEQ_END), .max_length = most, .beams = options->beams,
        .length_penalty = options->length_penalty, .temperature = options->temperature,
        .top_k = options->top_k, .key = neap_make_key(options->seed), .log_probabilities = &sums);
    const char *spelled = neap_to_text(symbols, tokens, 0);
    if (options->log_probability)
        neap_item(sums, options->log_probability);
    neap_scope_close(scope);
    return spelled;
}

static bool check_text(neap_ctx *ctx, const char *text) {
    int64_t length = neap_text_length(text);
    if (length < 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "translate wants a text in UTF-8");
    return length <= NEAP_MAX_SENTENCE ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "translate got %" PRId64 " characters, and the limit is %d", length,
                NEAP_MAX_SENTENCE);
}

const char *neap_translate_with(neap_seq2seq *model, const char *text,
                                const neap_translate_options *given) {
    neap_ctx *ctx = model ? layer_healthy_context(model->module) : NULL;
    neap_translate_options options;
    if (!ctx || !read_translate_options(ctx, given, &options) || !check_text(ctx, text))
        return "";
    bool was_training = neap_is_training(ctx);
    neap_set_training(ctx, false);
    const char *spelled = decode(model, text, &options);
    neap_set_training(ctx, was_training);
    char *translation =
        is_healthy(ctx) ? model_text_renew(ctx, &model->translation, spelled, 0) : NULL;
    if (!translation)
        return "";
    char *end = strchrnul(translation, SEQ2SEQ_END);
    if (options.is_cut_off)
        *options.is_cut_off = *end == '\0';
    *end = '\0';
    return translation;
}
