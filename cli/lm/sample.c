/* neap sample: prints what a trained lm adds to a text, as it comes. */
#include "command.h"
#include "lm/sizes.h"
#include "output/output.h"
#include "paths.h"
#include "training/checks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

struct sample {
    char *text; /* the prompt, and then what the model has added */
    size_t length, prompt_length, printed;
    bool is_terminal, is_printed_as_it_comes;
    int status;
};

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
    size_t added = sample->length - sample->prompt_length;
    printf("{\"done\": true, \"prompt\": ");
    neap_print_json_string(stdout, sample->text, sample->prompt_length);
    printf(", \"text\": ");
    neap_print_json_string(stdout, sample->text + sample->prompt_length, added);
    printf(", \"bytes\": %zu}\n", added);
}

static bool take_byte(char byte, void *user) {
    struct sample *sample = user;
    sample->text[sample->length++] = byte;
    if (sample->is_printed_as_it_comes)
        sample->status = print_up_to(sample, settled_length(sample->text, sample->length));
    return sample->status == 0;
}

static int generate(neap_ctx *ctx, neap_lm *lm, const struct settings *settings,
                    struct sample *sample) {
    neap_sample(lm, settings->prompt, .length = settings->length, .slide = settings->slide,
                .top_k = settings->top_k, .temperature = settings->temperature,
                .seed = settings->seed, .listener = take_byte, .user = sample);
    if (neap_error(ctx))
        return failure("%s: %s", settings->model, neap_message(ctx));
    if (settings->json)
        print_as_json(sample);
    else if (sample->status == 0 && (sample->status = print_up_to(sample, sample->length)) == 0)
        putchar('\n');
    return sample->status;
}

static int run_sample(neap_ctx *ctx, struct settings *settings) {
    if (is_folder(settings->model))
        return failure("%s: is a folder, but sample takes the file of an lm over bytes; it has no "
                       "tokenizer for GPT-2",
                       settings->model);
    int status = lm_settle_sizes(ctx, settings->model, settings);
    neap_lm_options sizes = lm_options(settings);
    if (status == 0 && sizes.vocabulary != BYTE_VALUES)
        status =
            failure("%s: has a vocabulary of %" PRId64 " tokens, but sample takes an lm over bytes",
                    settings->model, settings->vocabulary);
    if (status == 0 && settings->slide > settings->context)
        status = misuse("--slide %" PRId64 " is more than the model's context of %" PRId64,
                        settings->slide, settings->context);
    if (status == 0)
        status = check_fit(ctx, neap_lm_parameter_count(&sizes) * sizeof(float),
                           "use a smaller --model or another --device");
    if (status != 0)
        return status;
    neap_lm *lm = neap_build_lm_with(neap_root(ctx), &sizes);
    if (neap_load(neap_root(ctx), settings->model) != NEAP_OK)
        return failure("%s", neap_message(ctx));

    const char *prompt = settings->prompt ? settings->prompt : "";
    struct sample sample = {.length = strlen(prompt),
                            .prompt_length = strlen(prompt),
                            .is_terminal = isatty(STDOUT_FILENO),
                            .is_printed_as_it_comes = !settings->json};
    sample.text = malloc(sample.length + (size_t)settings->length + 1);
    if (!sample.text)
        return failure("the host has no memory for --length %" PRId64, settings->length);
    memcpy(sample.text, prompt, sample.length);
    status = generate(ctx, lm, settings, &sample);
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
