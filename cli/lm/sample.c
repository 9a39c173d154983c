/* neap sample: continues a text with a trained lm, one byte at a time. */
#include "command.h"
#include "lm/lm.h"
#include "output/output.h"
#include "paths.h"
#include "training/checks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

/* Logits this far below the best have a probability of exactly 0. */
#define NEVER (-1e4)

struct sample {
    neap_ctx *ctx;
    const struct settings *settings;
    struct lm model;
    neap_cache *cache;
    int64_t window_start; /* in the text, of what the cache holds */
    char *text;           /* the prompt, and then what the model has added */
    size_t length, printed;
    size_t prompt_start, prompt_end; /* an empty prompt has an unseen newline before it */
    bool is_terminal;
};

/* Positions are learned, so moving the window changes every key, and the cache must start again. */
static void slide_window(struct sample *sample) {
    int64_t earliest = (int64_t)sample->length - sample->settings->context;
    if (sample->window_start >= earliest)
        return;
    bool is_prompt = sample->length == sample->prompt_end;
    sample->window_start = is_prompt ? earliest : sample->window_start + sample->settings->slide;
    neap_cache_clear(sample->cache);
}

static bool read_logits(struct sample *sample, double logits[BYTE_VALUES]) {
    slide_window(sample);
    int64_t first = sample->window_start + neap_cache_length(sample->cache);
    neap_shape unseen = NEAP_SHAPE(1, (int64_t)sample->length - first);
    neap_tensor last =
        lm_next_logits(&sample->model, sample->cache,
                       neap_from_array(sample->ctx, NEAP_U8, unseen, sample->text + first));
    if (neap_to_array(last, NEAP_F64, logits, BYTE_VALUES) != NEAP_OK)
        return false;
    for (int i = 0; i < BYTE_VALUES; i++)
        if (!isfinite(logits[i]))
            neap_fail(sample->ctx, "%s: the model's output is not finite", sample->settings->model);
    return !neap_error(sample->ctx);
}

/* How many bytes are likelier than this one, where the lower byte wins a tie. */
static int rank_of(const double logits[BYTE_VALUES], int byte) {
    int rank = 0;
    for (int i = 0; i < BYTE_VALUES; i++)
        rank += logits[i] > logits[byte] || (logits[i] == logits[byte] && i < byte);
    return rank;
}

static void add_byte(struct sample *sample) {
    const struct settings *settings = sample->settings;
    double logits[BYTE_VALUES];
    if (!read_logits(sample, logits))
        return;
    int best = 0;
    for (int i = 1; i < BYTE_VALUES; i++)
        best = logits[i] > logits[best] ? i : best;
    uint8_t byte = (uint8_t)best;
    if (settings->temperature > 0) {
        float scaled[BYTE_VALUES];
        for (int i = 0; i < BYTE_VALUES; i++) {
            bool is_allowed = settings->top_k == 0 || rank_of(logits, i) < settings->top_k;
            double logit = (logits[i] - logits[best]) / settings->temperature;
            scaled[i] = (float)(is_allowed ? fmax(logit, NEVER) : NEVER);
        }
        neap_key key =
            neap_fold_key(neap_make_key(settings->seed), sample->length - sample->prompt_end);
        neap_tensor row = neap_from_array(sample->ctx, NEAP_F32, NEAP_SHAPE(BYTE_VALUES), scaled);
        neap_to_array(neap_random_categorical(row, key), NEAP_U8, &byte, 1);
    }
    sample->text[sample->length++] = (char)byte;
}

/* The length without a last character that more bytes could still complete. */
static size_t settled_length(const char *bytes, size_t length) {
    for (size_t tail = 1; tail < 4 && tail <= length; tail++) {
        size_t announced = (size_t)utf8proc_utf8class[(unsigned char)bytes[length - tail]];
        if (announced > 0)
            return announced > tail ? length - tail : length;
    }
    return length;
}

/* A terminal gets harmless text, and a file or a pipe gets the model's own bytes. */
static int print_up_to(struct sample *sample, size_t end) {
    if (sample->is_terminal)
        neap_print_text(stdout, sample->text + sample->printed, end - sample->printed);
    else
        (void)fwrite(sample->text + sample->printed, 1, end - sample->printed, stdout);
    sample->printed = end;
    return flush_output();
}

static void print_as_json(const struct sample *sample) {
    printf("{\"done\": true, \"prompt\": ");
    neap_print_json_string(stdout, sample->text + sample->prompt_start,
                           sample->prompt_end - sample->prompt_start);
    printf(", \"text\": ");
    neap_print_json_string(stdout, sample->text + sample->prompt_end,
                           sample->length - sample->prompt_end);
    printf(", \"bytes\": %zu}\n", sample->length - sample->prompt_end);
}

static int generate(struct sample *sample) {
    const struct settings *settings = sample->settings;
    int status = 0;
    neap_set_training(sample->ctx, false);
    for (int64_t i = 0; i < settings->length && status == 0; i++) {
        neap_scope scope = neap_no_grad(sample->ctx);
        add_byte(sample);
        neap_scope_close(scope);
        if (neap_error(sample->ctx))
            return failure("%s", neap_message(sample->ctx));
        if (!settings->json)
            status = print_up_to(sample, settled_length(sample->text, sample->length));
    }
    if (settings->json)
        print_as_json(sample);
    else if (status == 0 && (status = print_up_to(sample, sample->length)) == 0)
        putchar('\n');
    return status;
}

static int run_sample(neap_ctx *ctx, struct settings *settings) {
    if (is_folder(settings->model))
        return failure("%s: is a folder, but sample takes the file of an lm over bytes; it has no "
                       "tokenizer for GPT-2",
                       settings->model);
    int status = lm_settle_sizes(ctx, settings->model, settings);
    if (status == 0 && lm_vocabulary(settings) != BYTE_VALUES)
        status =
            failure("%s: has a vocabulary of %" PRId64 " tokens, but sample takes an lm over bytes",
                    settings->model, settings->vocabulary);
    if (status == 0 && settings->slide > settings->context)
        status = misuse("--slide %" PRId64 " is more than the model's context of %" PRId64,
                        settings->slide, settings->context);
    if (status == 0)
        status = check_fit(ctx, lm_parameter_count(settings) * sizeof(float),
                           "use a smaller --model or another --device");
    if (status != 0)
        return status;
    struct sample sample = {.ctx = ctx, .settings = settings, .is_terminal = isatty(STDOUT_FILENO)};
    lm_build(&sample.model, ctx, settings);
    neap_load(neap_root(ctx), settings->model);
    sample.cache = neap_cache_open(sample.model.blocks);
    if (neap_error(ctx))
        return failure("%s", neap_message(ctx));

    bool has_prompt = settings->prompt && *settings->prompt;
    const char *opening = has_prompt ? settings->prompt : "\n";
    sample.length = sample.prompt_end = strlen(opening);
    sample.printed = sample.prompt_start = has_prompt ? 0 : sample.length;
    sample.text = malloc(sample.length + (size_t)settings->length);
    if (!sample.text)
        return failure("the host has no memory for --length %" PRId64, settings->length);
    memcpy(sample.text, opening, sample.length);
    status = generate(&sample);
    free(sample.text);
    return status;
}

const struct command sample_command = {
    .verb = "sample",
    .summary = "continue a text with a trained lm",
    .description =
        "Prints the prompt and the bytes that a trained lm adds to it. The model's sizes "
        "come from its file.",
    .examples = "  neap sample --model book.safetensors --prompt 'Once upon' --length 500\n",
    .audience = FOR_SAMPLE,
    .run = run_sample,
};
