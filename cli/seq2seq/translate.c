/* neap translate: decodes each text on the command line with a trained seq2seq model. */
#include "command.h"
#include "output/output.h"
#include "seq2seq/seq2seq.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

struct translator {
    neap_ctx *ctx;
    const struct settings *settings;
    struct languages languages;
    struct seq2seq model;
};

static neap_tensor step(neap_tensor tokens, int64_t position, neap_tensor *state, void *model) {
    neap_recurrent_state recurrent = {state[0], state[1]};
    neap_tensor logits = seq2seq_logits(model, tokens, &recurrent);
    state[0] = recurrent.h;
    state[1] = recurrent.c;
    return neap_transpose(logits, 0, 1);
}

/* The encoder reads padding like any other character, so it gets as much as it had in training. */
static neap_recurrent_state encode(const struct translator *translator, const char *text) {
    const neap_symbols *symbols = translator->model.source;
    int64_t length = neap_text_length(text), longest = translator->languages.source.longest;
    neap_tensor source =
        neap_from_text(symbols, &text, 1, .length = length > longest ? length : longest,
                       .padding = neap_symbol(symbols, SEQ2SEQ_PADDING));
    return seq2seq_encode(&translator->model, source);
}

/* Up to a newline, if the model came to an end. */
static const char *translate(struct translator *translator, const char *text,
                             double *log_probability) {
    const struct settings *settings = translator->settings;
    neap_symbols *symbols = translator->model.target;
    neap_scope scope = neap_no_grad(translator->ctx);
    neap_recurrent_state first = encode(translator, text);
    neap_carried state[] = {{first.h, .axis = 1}, {first.c, .axis = 1}};
    neap_tensor start =
        neap_full(translator->ctx, NEAP_I32, NEAP_SHAPE(1, 1), neap_symbol(symbols, SEQ2SEQ_START));
    int64_t most = is_given(settings, &settings->max_length)
                       ? settings->max_length
                       : translator->languages.target.longest + 1;
    neap_tensor sums = NEAP_NONE;
    neap_tensor tokens = neap_decode(
        step, start, .user = &translator->model, .state = state, .state_count = COUNT_OF(state),
        .end = neap_symbol(symbols, SEQ2SEQ_END), .max_length = most, .beams = (int)settings->beams,
        .length_penalty = settings->length_penalty, .temperature = settings->temperature,
        .top_k = settings->top_k, .key = neap_make_key(settings->seed), .log_probabilities = &sums);
    const char *translation = neap_to_text(symbols, tokens, 0);
    neap_item(sums, log_probability);
    neap_scope_close(scope);
    return translation;
}

static int print_translation(struct translator *translator, const char *text) {
    uint32_t unknown = neap_first_unknown(translator->model.source, text);
    if (unknown)
        warning("the model does not know U+%04" PRIX32 ", and reads it as a space", unknown);
    double log_probability = 0;
    const char *translation = translate(translator, text, &log_probability);
    if (neap_error(translator->ctx))
        return failure("%s: %s", translator->settings->model, neap_message(translator->ctx));
    size_t length = strcspn(translation, "\n");
    bool is_cut_off = translation[length] == '\0';
    if (is_cut_off)
        warning("a translation has not ended, and is cut off at --max-length");
    if (translator->settings->json) {
        printf("{\"source\": ");
        neap_print_json_string(stdout, text, strlen(text));
        printf(", \"translation\": ");
        neap_print_json_string(stdout, translation, length);
        if (unknown)
            printf(", \"unknown\": \"U+%04" PRIX32 "\"", unknown);
        if (is_cut_off)
            printf(", \"cut_off\": true");
        printf(", \"log_probability\": %.9g}\n", log_probability);
    } else {
        neap_print_text(stdout, translation, length);
        putchar('\n');
    }
    return flush_output();
}

/* Spaces and punctuation are in every language, and so say nothing. */
static bool is_wholly_unknown(const neap_symbols *symbols, const char *text) {
    enum { CONTINUATION_MASK = 0xC0, CONTINUATION = 0x80 };
    for (const char *at = text; *at;) {
        char character[sizeof(uint32_t) + 1] = {*at++};
        for (int i = 1; (*at & CONTINUATION_MASK) == CONTINUATION; i++)
            character[i] = *at++;
        bool is_letter = character[1] || isalnum((unsigned char)character[0]);
        if (is_letter && !neap_first_unknown(symbols, character))
            return false;
    }
    return neap_first_unknown(symbols, text) != 0;
}

static int check_usage(const struct settings *settings) {
    if (settings->beams > 1 && settings->temperature > 0)
        return misuse("--beams searches and --temperature draws at random: give one");
    if (settings->top_k > 0 && settings->temperature == 0)
        return misuse("--top-k is for drawing at random, with a --temperature above 0");
    if (settings->length_penalty > NEAP_MAX_LENGTH_PENALTY)
        return misuse("--length-penalty wants a number from 0 to %d", NEAP_MAX_LENGTH_PENALTY);
    for (int i = 0; i < settings->operand_count; i++) {
        int64_t length = neap_text_length(settings->operands[i]);
        if (length < 0)
            return failure("text %d is not UTF-8", i + 1);
        if (length > MAX_SENTENCE)
            return failure("text %d has %" PRId64 " characters, and the limit is %d", i + 1, length,
                           MAX_SENTENCE);
    }
    return 0;
}

static int run_translate(neap_ctx *ctx, struct settings *settings) {
    struct translator translator = {.ctx = ctx, .settings = settings};
    int status = check_usage(settings);
    if (status == 0)
        status = seq2seq_read_file(ctx, settings->model, settings, &translator.languages);
    if (status != 0)
        return status;
    if (!translator.languages.source.characters || !translator.languages.target.characters)
        return failure("%s: does not record its symbols; to add them, run neap train seq2seq "
                       "--init with it, its --data and --pairs, --steps 0 and --save",
                       settings->model);
    seq2seq_build(&translator.model, ctx, settings, &translator.languages);
    if (neap_load(neap_root(ctx), settings->model) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    for (int i = 0; i < settings->operand_count; i++)
        if (is_wholly_unknown(translator.model.source, settings->operands[i]))
            return failure(
                "text %d has no letter that the model knows; the first unknown is U+%04" PRIX32,
                i + 1, neap_first_unknown(translator.model.source, settings->operands[i]));
    neap_set_training(ctx, false);
    for (int i = 0; i < settings->operand_count && status == 0; i++)
        status = print_translation(&translator, settings->operands[i]);
    return status;
}

static const struct preset presets[] = {{"temperature", "0"}, {NULL, NULL}};

const struct command translate_command = {
    .verb = "translate",
    .operands = "TEXT",
    .summary = "translate texts with a trained seq2seq",
    .description = "Prints a line with the translation of each text. The model's sizes and symbols "
                   "come from its file. Put -- before texts that start with a dash.",
    .examples = "  neap translate --model fra.safetensors 'I am cold.' 'Go away!'\n"
                "  neap translate --model fra.safetensors --beams 5 'Who won?'\n",
    .presets = presets,
    .audience = FOR_TRANSLATE,
    .run = run_translate,
};
