/* neap sample: prints what a trained lm adds to a text, as it comes. */
#include "command.h"
#include "images/flow.h"
#include "lm/pretrained.h"
#include "lm/printing.h"
#include "lm/sizes.h"
#include "output/output.h"
#include "training/checks.h"

#include <inttypes.h>

static int load_byte_model(neap_ctx *ctx, struct settings *settings, neap_lm **lm) {
    int status = check_not_pretrained(settings);
    if (status == 0)
        status = lm_settle_sizes(ctx, settings->model, settings);
    neap_lm_options sizes = lm_options(settings);
    if (status == 0 && sizes.vocabulary != BYTE_VALUES)
        status =
            failure("%s: has a vocabulary of %" PRId64 " tokens, but sample takes an lm over bytes",
                    settings->model, settings->vocabulary);
    if (status == 0 && settings->slide > settings->context)
        status = misuse("--slide %" PRId64 " is more than the model's context of %" PRId64,
                        settings->slide, settings->context);
    if (status == 0 && !settings->budget)
        status = check_fit(ctx, neap_lm_parameter_count(&sizes) * sizeof(float),
                           "use a smaller --model or another --device");
    if (status != 0)
        return status;
    *lm = neap_build_lm_with(neap_root(ctx), &sizes);
    neap_load(neap_root(ctx), settings->model);
    return 0;
}

static int run_sample(neap_ctx *ctx, struct settings *settings) {
    neap_lm *lm = NULL;
    if (holds_flow(settings->model))
        return sample_flow(ctx, settings);
    if (settings->out || is_given(settings, &settings->count))
        return misuse("--out and --count are for a flow, and a language model's text is printed");
    if (check_sampling(settings) != 0)
        return STATUS_MISUSE;
    if ((settings->chat && !settings->prompt) || (settings->system && !settings->chat))
        return misuse("%s", settings->chat ? "--chat needs a --prompt" : "--system needs --chat");
    int status = 0;
    if (neap_is_pretrained(settings->model))
        lm = load_model(ctx, settings);
    else
        status = load_byte_model(ctx, settings, &lm);
    if (status != 0 || neap_error(ctx))
        return status;
    const char *prompt = settings->prompt ? settings->prompt : "";
    const neap_turn turns[] = {{"system", settings->system}, {"user", prompt}};
    int count = !settings->chat ? 0 : settings->system ? 2 : 1;
    status = print_sample(ctx, lm, settings, prompt, count ? turns + 2 - count : NULL, count, NULL);
    return neap_error(ctx) ? failure("%s: %s", settings->model, neap_message(ctx)) : status;
}

const struct command sample_command = {
    .verb = "sample",
    .summary = "continue a text, or draw pictures from a flow",
    .description =
        "Prints the prompt and what a language model adds to it, as it comes. A pretrained "
        "model stops at its own stop tokens. The model's sizes come from its file. A flow's "
        "pictures go to one PNG file.",
    .examples = "  neap sample --model book.safetensors --prompt 'Once upon' --length 500\n"
                "  neap sample --model tuned --chat --prompt 'What is 6 times 7?'\n",
    .audience = FOR_SAMPLE,
    .run = run_sample,
};
