/* Continues a text or a conversation, one token at a time. */
#include "models/lm/lm.h"

#include "data/tokenizer/tokenizer.h"
#include "models/lm/draw.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

DEFINE_OPTIONS(sample, NEAP_SAMPLE_OPTIONS)

/* What a model keeps from one sample to the next. */
struct generator {
    struct resource resource;
    neap_cache *cache;
    struct bytes ids;     /* the prompt's, and then those that the model has added */
    int64_t window_start; /* in those, of what the cache holds */
    struct bytes text, logits, spare;
};

struct sample {
    neap_ctx *ctx;
    neap_lm *lm;
    neap_tokenizer *tokenizer; /* NULL for an lm over bytes */
    struct generator *own;
    neap_sample_options options;
    bool strips_space; /* the one that the tokenizer puts at the start of a text */
};

static void destroy_generator(struct resource *resource) {
    struct generator *own = CONTAINER_OF(resource, struct generator, resource);
    free(own->ids.at);
    free(own->text.at);
    free(own->logits.at);
    free(own->spare.at);
}

static int64_t length_of(const struct sample *sample) {
    return (int64_t)count_ids(&sample->own->ids);
}

/* Positions are learned, so moving the window changes every key, and the cache must start again. */
static void slide_window(const struct sample *sample, bool is_prompt) {
    struct generator *own = sample->own;
    int64_t earliest = length_of(sample) - sample->lm->context;
    if (own->window_start >= earliest)
        return;
    own->window_start = is_prompt ? earliest : own->window_start + sample->options.slide;
    neap_cache_clear(own->cache);
}

/* A long prompt goes in a chunk at a time. */
static bool read_logits(const struct sample *sample) {
    struct generator *own = sample->own;
    for (int64_t first;
         (first = own->window_start + neap_cache_length(own->cache)) < length_of(sample) &&
         is_healthy(sample->ctx);) {
        int64_t left = length_of(sample) - first, most = sample->ctx->device->chunk_rows;
        neap_scope scope = neap_no_grad(sample->ctx);
        neap_tensor unseen =
            neap_from_array(sample->ctx, NEAP_I32, NEAP_SHAPE(1, left < most ? left : most),
                            ids_in(&own->ids) + first);
        neap_to_array(lm_next_logits(sample->lm, own->cache, unseen), NEAP_F32, own->logits.at,
                      sample->lm->vocabulary);
        neap_scope_close(scope);
    }
    return is_healthy(sample->ctx);
}

/* Returns whether to go on. */
static bool add_token(struct sample *sample, int32_t id, bool is_stop) {
    const neap_sample_options *options = &sample->options;
    struct string bytes = {&(char){(char)id}, 1};
    if (sample->tokenizer)
        bytes.at = neap_token_bytes(sample->tokenizer, is_stop ? NO_TOKEN : id, &bytes.length);
    if (sample->strips_space && starts_with(bytes, string_of(" ")))
        bytes = substring(bytes, 1, bytes.length);
    sample->strips_space = false;
    return bytes_append(sample->ctx, &sample->own->ids, &id, sizeof id) &&
           bytes_append(sample->ctx, &sample->own->text, bytes.at, bytes.length) &&
           (!options->listener || options->listener(id, bytes.at, bytes.length, options->user));
}

static neap_ending add_tokens(struct sample *sample) {
    struct generator *own = sample->own;
    for (int64_t number = 0; number < sample->options.length; number++) {
        if (sample->tokenizer && length_of(sample) > sample->lm->context)
            return NEAP_ENDED_BY_CONTEXT;
        slide_window(sample, number == 0);
        if (!read_logits(sample))
            break;
        neap_scope scope = neap_no_grad(sample->ctx);
        int32_t id = draw_token(sample->ctx, (float *)(void *)own->logits.at,
                                sample->lm->vocabulary, &sample->options, number, &own->spare);
        neap_scope_close(scope);
        bool is_stop = sample->tokenizer && is_stop_token(sample->tokenizer, id);
        if (!is_healthy(sample->ctx) || !add_token(sample, id, is_stop) || is_stop)
            return is_stop ? NEAP_ENDED_BY_MODEL : NEAP_ENDED_BY_LENGTH;
    }
    return NEAP_ENDED_BY_LENGTH;
}

/* The cache stays if it holds the start of the prompt, and not all of it. */
static bool take_prompt(const struct sample *sample, const int32_t *ids, int64_t count) {
    struct generator *own = sample->own;
    int64_t held = neap_cache_length(own->cache);
    if (sample->tokenizer && count > sample->lm->context)
        return fail(sample->ctx, NEAP_ERROR_ARGUMENT,
                    "the prompt has %" PRId64 " tokens, and the model's context is %" PRId64, count,
                    sample->lm->context);
    if (held > 0 && (own->window_start > 0 || held >= count ||
                     memcmp(own->ids.at, ids, (size_t)held * sizeof *ids) != 0))
        neap_cache_clear(own->cache);
    own->window_start = 0;
    own->ids.length = own->text.length = 0;
    return bytes_append(sample->ctx, &own->ids, ids, (size_t)count * sizeof *ids) &&
           bytes_append(sample->ctx, &own->text, "", 0) &&
           bytes_reserve(sample->ctx, &own->logits, (size_t)sample->lm->vocabulary * sizeof(float));
}

static const char *continue_ids(struct sample *sample, const int32_t *ids, int64_t count) {
    neap_ctx *ctx = sample->ctx;
    if (!is_healthy(ctx) || !take_prompt(sample, ids, count))
        return "";
    bool was_training = neap_is_training(ctx);
    neap_set_training(ctx, false);
    neap_ending ending = add_tokens(sample);
    neap_set_training(ctx, was_training);
    if (!sample->options.keep_cache || !is_healthy(ctx))
        neap_cache_clear(sample->own->cache);
    if (sample->options.ending)
        *sample->options.ending = ending;
    return is_healthy(ctx) ? sample->own->text.at : "";
}

static bool check_options(neap_ctx *ctx, const neap_lm *lm, const neap_sample_options *options) {
    if (!lm->base && lm->vocabulary != BYTE_VALUES)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "sample takes an lm over bytes, or one with a tokenizer");
    if (!(options->temperature >= 0 && isfinite(options->temperature)))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "sample wants a finite .temperature of 0 or more");
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "sample wants a .top_p from 0 to 1");
    return model_check_size(ctx, "sample", ".length", options->length, 0, INT64_MAX / 2) &&
           model_check_size(ctx, "sample", ".slide", options->slide, 1, lm->context) &&
           model_check_size(ctx, "sample", ".top_k", options->top_k, 0, INT64_MAX);
}

static bool begin(struct sample *sample, neap_lm *lm, const neap_sample_options *given) {
    neap_ctx *ctx = lm ? layer_healthy_context(lm->module) : NULL;
    *sample = (struct sample){.ctx = ctx, .lm = lm};
    if (!ctx || !read_sample_options(ctx, given, &sample->options) ||
        !check_options(ctx, lm, &sample->options))
        return false;
    sample->tokenizer = lm->base ? neap_lm_tokenizer(lm) : NULL;
    if (!lm->generator && (lm->generator = model_allocate(ctx, sizeof *lm->generator)))
        context_own(ctx, &lm->generator->resource, destroy_generator);
    sample->own = lm->generator;
    if (sample->own && !sample->own->cache)
        sample->own->cache = neap_cache_open(lm->blocks);
    return sample->own && is_healthy(ctx);
}

const char *neap_sample_with(neap_lm *lm, const char *prompt, const neap_sample_options *options) {
    struct sample sample;
    if (!begin(&sample, lm, options))
        return "";
    neap_tokenizer *tokenizer = sample.tokenizer;
    struct bytes *ids = tokenizer ? &tokenizer->result.ids : &sample.own->spare;
    struct string text = string_of(prompt ? prompt : "");
    ids->length = 0;
    if (tokenizer && check_text(sample.ctx, text, "the prompt"))
        tokenizer_begin_text(tokenizer, text);
    for (size_t i = 0; !tokenizer && i < text.length; i++)
        bytes_append(sample.ctx, ids, &(int32_t){(uint8_t)text.at[i]}, sizeof(int32_t));
    if (ids->length == 0) { /* the model needs a token to go on from */
        int32_t start = !tokenizer                           ? '\n'
                        : tokenizer->end_of_text == NO_TOKEN ? 0
                                                             : tokenizer->end_of_text;
        bytes_append(sample.ctx, ids, &start, sizeof start);
    }
    sample.strips_space = tokenizer && tokenizer->adds_space && text.length == 0;
    return continue_ids(&sample, ids_in(ids), (int64_t)count_ids(ids));
}

const char *neap_chat_with(neap_lm *lm, const neap_turn *turns, int64_t count,
                           const neap_sample_options *options) {
    struct sample sample;
    if (!neap_lm_tokenizer(lm) || !begin(&sample, lm, options))
        return "";
    neap_tokens tokens = neap_tokenize_chat(sample.tokenizer, turns, count);
    if (tokens.counted || tokens.count == 0)
        fail(sample.ctx, NEAP_ERROR_ARGUMENT, "a conversation to answer must end with a prompt");
    sample.strips_space = sample.tokenizer->adds_space;
    return continue_ids(&sample, tokens.ids, tokens.count);
}
