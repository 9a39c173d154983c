/* Fine-tunes a pretrained model on text or on conversations. */
#include "lm/pretrained.h"

#include "lm/folder.h"
#include "lm/sizes.h"
#include "lm/validation.h"
#include "output/output.h"
#include "training/checkpoint.h"
#include "training/fine_tuning.h"
#include "training/train.h"

#include <inttypes.h>
#include <stdlib.h>

enum { USUAL_CONTEXT = 1024, LONGEST_WARMUP = 100 };

int open_init(neap_ctx *ctx, struct settings *settings, const neap_pretrained **model) {
    *model =
        neap_open_pretrained(ctx, settings->init, .chat_template = settings->chat_template,
                             .checkpoint = settings->resumed.lacks_base ? NULL : settings->resume);
    if (!*model)
        return failure("%s", neap_message(ctx));
    if (settings->lora && settings->adapter)
        return misuse(
            "--adapter goes on training that adapter, and --lora starts a new one: give one");
    if (settings->quantize && !settings->lora && !settings->adapter && !settings->freeze &&
        !(is_given(settings, &settings->steps) && settings->steps == 0))
        return misuse("--quantize is for frozen weights: give --lora or --freeze too");
    int status = pretrained_settle_sizes(*model, settings);
    return status == 0 ? check_pretrained_training(ctx, *model, settings) : status;
}

int check_not_pretrained(const struct settings *settings) {
    if (settings->adapter || settings->quantize || settings->chat_template || settings->chat ||
        settings->system)
        return misuse("--%s is for a pretrained model, from a folder or a GGUF file",
                      settings->adapter    ? "adapter"
                      : settings->quantize ? "quantize"
                      : settings->chat     ? "chat"
                      : settings->system   ? "system"
                                           : "chat-template");
    return 0;
}

static bool has_adapters(const struct settings *settings) {
    return settings->lora || settings->adapter;
}

int64_t text_context(const struct settings *settings) {
    bool is_capped = !is_given(settings, &settings->context) && settings->context > USUAL_CONTEXT;
    return is_capped ? USUAL_CONTEXT : settings->context;
}

void settle_defaults(struct settings *settings, int64_t steps) {
    if (!is_given(settings, &settings->lr))
        settings->lr = has_adapters(settings) ? 2e-4 : 2e-5;
    if (!is_given(settings, &settings->warmup))
        settings->warmup = steps / 20 < LONGEST_WARMUP ? steps / 20 : LONGEST_WARMUP;
    if (!is_given(settings, &settings->schedule))
        settings->schedule = SCHEDULE_COSINE;
    if (!is_given(settings, &settings->clip) && !settings->update_in_backward)
        settings->clip = 1;
    if (!is_given(settings, &settings->memory))
        settings->memory = MEMORY_AUTO;
}

neap_lm *build_pretrained(neap_ctx *ctx, const neap_pretrained *model,
                          const struct settings *settings, int64_t steps) {
    return neap_build_pretrained(
        neap_root(ctx), model,
        .frozen = has_adapters(settings) || steps == 0 ? "*" : settings->freeze,
        .trained = settings->unfreeze, .quantize = (neap_format)settings->quantize,
        .draw_weights = loads_in_part(settings), .depth = settings->depth,
        .chunk_rows = settings->chunk_rows, .dropout = settings->dropout);
}

struct tuning {
    const neap_pretrained *model;
    const neap_dataset *data; /* NULL for a plan without --data */
    int64_t held_out;
    struct lm_validation validation;
};

static int64_t count_steps(const struct tuning *tuning, const struct settings *settings) {
    const neap_dataset *data = tuning->data;
    if (!data)
        return is_given(settings, &settings->steps) ? settings->steps : settings->epochs > 0;
    return steps_over_examples(
        settings, data->conversations ? data->conversations - tuning->held_out
                                      : (data->tokens - tuning->held_out - 1) / settings->context);
}

static void describe(struct workload *workload, const struct tuning *tuning,
                     const struct settings *settings) {
    const neap_dataset *data = tuning->data;
    char *text = workload->description;
    size_t room = sizeof workload->description;
    int used = snprintf(text, room, "%s of depth %" PRId64 ", width %" PRId64 ", heads %" PRId64,
                        tuning->model->family, settings->depth, settings->width, settings->heads);
    if (data && data->conversations)
        (void)snprintf(text + used, room - (size_t)used,
                       ", on %" PRId64 " conversations of up to %" PRId64 " tokens",
                       data->conversations - tuning->held_out, data->longest);
    else
        used += snprintf(text + used, room - (size_t)used, ", context %" PRId64, settings->context);
    if (data && !data->conversations)
        (void)snprintf(text + used, room - (size_t)used, ", on %s tokens",
                       count_figure((double)(data->tokens - tuning->held_out)).text);
}

/* Parts keep a step small. Without adapters a batch stays whole, so that --update-in-backward,
 * which then saves the most, changes no bit. */
static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct tuning *tuning = user;
    const neap_dataset *data = tuning->data;
    int64_t steps = count_steps(tuning, settings);
    neap_lm *lm = build_pretrained(ctx, tuning->model, settings, steps);
    bool has_parts = has_adapters(settings) || steps == 0;
    struct workload workload = {
        .task = neap_dataset_task(lm, data, .batch = settings->batch, .held_out = tuning->held_out,
                                  .context = settings->context, .shuffle = !settings->no_shuffle,
                                  .part_tokens = has_parts ? settings->chunk_rows : NEAP_ENDLESS),
        .pretrained = lm,
        .init_weights = tuning->model->weights,
        .has_parts = has_parts,
        .unit = "tokens",
        .units_per_example =
            data && data->conversations ? data->tokens / data->conversations : settings->context,
        .steps = steps};
    workload.task = with_lm_validation(workload.task, lm, &tuning->validation, settings);
    describe(&workload, tuning, settings);
    return workload;
}

static int split_text(struct tuning *tuning, struct settings *settings) {
    int64_t tokens = tuning->data ? tuning->data->tokens : NEAP_GIB(1024);
    int64_t held_out = (int64_t)((double)tokens * settings->val_fraction);
    tuning->held_out = held_out = held_out > 1 ? held_out : 0;
    int64_t shortest = held_out && held_out < tokens - held_out ? held_out : tokens - held_out;
    settings->context = text_context(settings);
    if (!is_given(settings, &settings->context) && settings->context >= shortest)
        settings->context = shortest - 1;
    if (settings->context >= 1 && settings->context < shortest)
        return 0;
    return failure(
        "%s: has %" PRId64 " tokens, of which %" PRId64 " are held out, too few for a window of "
        "--context %" PRId64 ": use more text, a smaller --context or another --val-fraction",
        settings->data, tokens, held_out, settings->context > 1 ? settings->context : 1);
}

static int read_dataset(neap_ctx *ctx, struct tuning *tuning, struct settings *settings) {
    tuning->data = neap_open_dataset(neap_pretrained_tokenizer(tuning->model), settings->data,
                                     .context = settings->context);
    if (!tuning->data)
        return failure("%s", neap_message(ctx));
    add_to_fingerprint(settings, &tuning->data->fingerprint, sizeof tuning->data->fingerprint);
    tuning->held_out = (int64_t)((double)tuning->data->conversations * settings->val_fraction);
    int status =
        read_lm_validation(ctx, settings->val_data, tuning->model, settings, &tuning->validation);
    return status == 0 ? check_fingerprint(settings) : status;
}

int train_on_dataset(neap_ctx *ctx, struct settings *settings, const neap_pretrained *model) {
    struct tuning tuning = {.model = model};
    int status = settings->data ? read_dataset(ctx, &tuning, settings) : 0;
    if (status == 0 && (!tuning.data || tuning.data->conversations == 0))
        status = split_text(&tuning, settings);
    if (status == 0) {
        if (!is_given(settings, &settings->epochs))
            settings->epochs = 1;
        settle_defaults(settings, count_steps(&tuning, settings));
        status = train(ctx, settings, build, &tuning);
    }
    free(tuning.validation.corpus.bytes);
    return status;
}

neap_lm *load_model(neap_ctx *ctx, const struct settings *settings) {
    neap_lm *lm = neap_pretrained_lm(neap_root(ctx), settings->model,
                                     .chat_template = settings->chat_template,
                                     .quantize = (neap_format)settings->quantize);
    if (settings->adapter)
        neap_load_adapter(lm, settings->adapter);
    return neap_error(ctx) ? NULL : lm;
}
