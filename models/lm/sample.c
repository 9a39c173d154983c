/* Continues a text with an lm, one byte at a time. */
#include "models/lm/lm.h"

#include "runtime/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Logits this far below the best have a probability of exactly 0. */
#define NEVER (-1e4)

DEFINE_OPTIONS(sample, NEAP_SAMPLE_OPTIONS)

struct sample {
    neap_ctx *ctx;
    neap_lm *lm;
    neap_sample_options options;
    char *text; /* the prompt, and then what the model has added */
    int64_t length, prompt_length;
    int64_t window_start; /* in the text, of what the cache holds */
};

/* Positions are learned, so moving the window changes every key, and the cache must start again. */
static void slide_window(struct sample *sample) {
    int64_t earliest = sample->length - sample->lm->context;
    if (sample->window_start >= earliest)
        return;
    bool is_prompt = sample->length == sample->prompt_length;
    sample->window_start = is_prompt ? earliest : sample->window_start + sample->options.slide;
    neap_cache_clear(sample->lm->cache);
}

static bool read_logits(struct sample *sample, double logits[BYTE_VALUES]) {
    slide_window(sample);
    int64_t first = sample->window_start + neap_cache_length(sample->lm->cache);
    neap_tensor unseen = neap_from_array(
        sample->ctx, NEAP_U8, NEAP_SHAPE(1, sample->length - first), sample->text + first);
    if (neap_to_array(lm_next_logits(sample->lm, unseen), NEAP_F64, logits, BYTE_VALUES) != NEAP_OK)
        return false;
    for (int i = 0; i < BYTE_VALUES; i++)
        if (!isfinite(logits[i]))
            return fail(sample->ctx, NEAP_ERROR_NOT_FINITE, "the model's output is not finite");
    return true;
}

/* How many bytes are likelier than this one, where the lower byte wins a tie. */
static int likelier_bytes(const double logits[BYTE_VALUES], int byte) {
    int rank = 0;
    for (int i = 0; i < BYTE_VALUES; i++)
        rank += logits[i] > logits[byte] || (logits[i] == logits[byte] && i < byte);
    return rank;
}

static char choose_byte(const struct sample *sample, const double logits[BYTE_VALUES]) {
    const neap_sample_options *options = &sample->options;
    int best = 0;
    for (int i = 1; i < BYTE_VALUES; i++)
        best = logits[i] > logits[best] ? i : best;
    uint8_t byte = (uint8_t)best;
    if (options->temperature == 0)
        return (char)byte;
    float scaled[BYTE_VALUES];
    for (int i = 0; i < BYTE_VALUES; i++) {
        bool is_allowed = options->top_k == 0 || likelier_bytes(logits, i) < options->top_k;
        double logit = (logits[i] - logits[best]) / options->temperature;
        scaled[i] = (float)(is_allowed ? fmax(logit, NEVER) : NEVER);
    }
    neap_key key = neap_fold_key(neap_make_key(options->seed),
                                 (uint64_t)(sample->length - sample->prompt_length));
    neap_tensor row = neap_from_array(sample->ctx, NEAP_F32, NEAP_SHAPE(BYTE_VALUES), scaled);
    neap_to_array(neap_random_categorical(row, key), NEAP_U8, &byte, 1);
    return (char)byte;
}

static void add_bytes(struct sample *sample) {
    const neap_sample_options *options = &sample->options;
    for (int64_t i = 0; i < options->length; i++) {
        neap_scope scope = neap_no_grad(sample->ctx);
        double logits[BYTE_VALUES];
        if (read_logits(sample, logits))
            sample->text[sample->length] = choose_byte(sample, logits);
        neap_scope_close(scope);
        char byte = sample->text[sample->length++];
        if (!is_healthy(sample->ctx) ||
            (options->listener && !options->listener(byte, options->user)))
            return;
    }
}

static bool check_options(neap_ctx *ctx, const neap_lm *lm, const neap_sample_options *options) {
    if (lm->folder || lm->vocabulary != BYTE_VALUES)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "sample takes an lm over bytes, and has no tokenizer");
    if (!(options->temperature >= 0 && isfinite(options->temperature)))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "sample wants a finite .temperature of 0 or more");
    return model_check_size(ctx, "sample", ".length", options->length, 0, INT64_MAX / 2) &&
           model_check_size(ctx, "sample", ".slide", options->slide, 1, lm->context) &&
           model_check_size(ctx, "sample", ".top_k", options->top_k, 0, INT64_MAX);
}

const char *neap_sample_with(neap_lm *lm, const char *prompt, const neap_sample_options *given) {
    struct sample sample = {.ctx = lm ? layer_healthy_context(lm->module) : NULL, .lm = lm};
    neap_ctx *ctx = sample.ctx;
    if (!ctx || !read_sample_options(ctx, given, &sample.options) ||
        !check_options(ctx, lm, &sample.options))
        return "";
    prompt = prompt && *prompt ? prompt : "\n"; /* the model needs a byte to go on from */
    sample.length = sample.prompt_length = (int64_t)strlen(prompt);
    sample.text = model_text_renew(ctx, &lm->sample, prompt, (size_t)sample.options.length);
    if (!lm->cache)
        lm->cache = neap_cache_open(lm->blocks);
    if (!is_healthy(ctx))
        return "";
    bool was_training = neap_is_training(ctx);
    neap_set_training(ctx, false);
    neap_cache_clear(lm->cache);
    add_bytes(&sample);
    neap_cache_clear(lm->cache);
    neap_set_training(ctx, was_training);
    return is_healthy(ctx) ? sample.text + sample.prompt_length : "";
}
