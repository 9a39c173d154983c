/* neap translate: decodes each text on the command line with a trained seq2seq model. */
#include "command.h"
#include "output/output.h"
#include "seq2seq/sizes.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

struct translator {
    neap_ctx *ctx;
    const struct settings *settings;
    neap_seq2seq *model;
    const neap_symbols *known; /* the characters of its sources */
};

static int print_translation(struct translator *translator, const char *text) {
    uint32_t unknown = neap_first_unknown(translator->known, text);
    if (unknown)
        warning("the model does not know U+%04" PRIX32 ", and reads it as a space", unknown);
    double log_probability = 0;
    bool is_cut_off = false;
    const struct settings *settings = translator->settings;
    const char *translation = neap_translate(
        translator->model, text, .max_length = settings->max_length, .top_k = settings->top_k,
        .temperature = settings->temperature, .length_penalty = settings->length_penalty,
        .beams = (int)settings->beams, .seed = settings->seed, .log_probability = &log_probability,
        .is_cut_off = &is_cut_off);
    if (neap_error(translator->ctx))
        return failure("%s: %s", settings->model, neap_message(translator->ctx));
    size_t length = strlen(translation);
    if (is_cut_off)
        warning("a translation has not ended, and is cut off at --max-length");
    if (settings->json) {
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
        if (length > NEAP_MAX_SENTENCE)
            return failure("text %d has %" PRId64 " characters, and the limit is %d", i + 1, length,
                           NEAP_MAX_SENTENCE);
    }
    return 0;
}

static int run_translate(neap_ctx *ctx, struct settings *settings) {
    struct translator translator = {.ctx = ctx, .settings = settings};
    neap_seq2seq_options sizes = {0};
    int status = check_usage(settings);
    if (status == 0)
        status = load_translator(ctx, settings, &sizes, &translator.model);
    if (status != 0)
        return status;
    translator.known = neap_symbols_of(ctx, &sizes.source.characters, 1, .marks = false);
    for (int i = 0; i < settings->operand_count; i++)
        if (is_wholly_unknown(translator.known, settings->operands[i]))
            return failure(
                "text %d has no letter that the model knows; the first unknown is U+%04" PRIX32,
                i + 1, neap_first_unknown(translator.known, settings->operands[i]));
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
