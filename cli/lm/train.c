/* neap train lm: reads a corpus, and builds the model and its task. */
#include "training/train.h"
#include "command.h"
#include "lm/corpus.h"
#include "lm/pretrained.h"
#include "lm/sizes.h"
#include "lm/validation.h"
#include "output/output.h"
#include "paths.h"
#include "planning/plan.h"
#include "training/checkpoint.h"
#include "training/checks.h"
#include "training/fine_tuning.h"
#include "training/team.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLANNED_BATCH = 1 << 20 };

struct lm_data {
    const neap_pretrained *folder; /* NULL unless --init is one */
    neap_array tokens;
    int64_t held_out;
    struct lm_validation validation;
};

static int64_t training_length(int64_t length, double held_out) {
    return (int64_t)((double)length * (1 - held_out));
}

/* The shortest corpus that gives each part a window. Rounding decides the last few bytes. */
static double least_length(const struct settings *settings) {
    double window = (double)settings->context + 1, held_out = settings->val_fraction;
    if (held_out == 0)
        return window;
    double estimate = fmax(window / (1 - held_out), (window - 1) / held_out);
    if (estimate > (double)NEAP_GIB(1024))
        return ceil(estimate);
    int64_t length = (int64_t)estimate;
    while (training_length(length, held_out) <= settings->context ||
           length - training_length(length, held_out) <= settings->context)
        length++;
    return (double)length;
}

static int split_corpus(const struct corpus *corpus, const struct settings *settings,
                        struct lm_data *data) {
    int64_t cut = training_length(corpus->length, settings->val_fraction);
    data->tokens = (neap_array){corpus->dtype, NEAP_SHAPE(corpus->length), (void *)corpus->tokens};
    data->held_out = corpus->length - cut;
    bool can_train = cut > settings->context;
    if (can_train && (settings->val_fraction == 0 || data->held_out > settings->context))
        return 0;
    const char *advice = "more text, or a smaller --context";
    if (corpus->length > settings->context)
        advice = can_train ? "a smaller --context, a larger --val-fraction, or --val-fraction 0"
                           : "a smaller --context or --val-fraction";
    return failure("%s: has %" PRId64 " %s, too short for a %s window; --context %" PRId64
                   " with --val-fraction %g needs %.15g %s: use %s",
                   corpus->name, corpus->length, corpus->unit,
                   can_train ? "validation" : "training", settings->context, settings->val_fraction,
                   least_length(settings), corpus->unit, advice);
}

/* An epoch is as many tokens as the windows that do not overlap hold, wherever its own start. */
static int64_t count_steps(const struct settings *settings, int64_t length) {
    if (!is_given(settings, &settings->epochs))
        return settings->steps;
    if (!settings->data) /* a plan needs only one step, and its imagined corpus would overflow */
        return settings->epochs > 0;
    int64_t windows = settings->epochs * ((length - 1) / settings->context);
    return (windows + settings->batch - 1) / settings->batch;
}

static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct lm_data *data = user;
    neap_lm_options sizes = lm_options(settings);
    int64_t length = data->tokens.shape.dims[0] - data->held_out,
            steps = count_steps(settings, length);
    neap_lm *lm = data->folder ? build_pretrained(ctx, data->folder, settings, steps)
                               : neap_build_lm_with(neap_root(ctx), &sizes);
    struct workload workload = {.task = neap_lm_task(lm, &data->tokens, .batch = settings->batch,
                                                     .held_out = data->held_out,
                                                     .context = settings->context,
                                                     .shuffle = !settings->no_shuffle),
                                .pretrained = data->folder ? lm : NULL,
                                .init_weights = data->folder ? data->folder->weights : NULL,
                                .unit = "tokens",
                                .units_per_example = settings->context,
                                .steps = steps};
    workload.task = with_lm_validation(workload.task, lm, &data->validation, settings);
    int used =
        snprintf(workload.description, sizeof workload.description,
                 "%s of depth %" PRId64 ", width %" PRId64 ", heads %" PRId64 ", context %" PRId64,
                 data->folder ? data->folder->family : "lm", sizes.depth, sizes.width, sizes.heads,
                 sizes.context);
    if (settings->data)
        (void)snprintf(workload.description + used, sizeof workload.description - (size_t)used,
                       ", on %s tokens", count_figure((double)length).text);
    return workload;
}

/* A plan reads none of it, so it needs only a length. */
static void imagine_corpus(const struct settings *settings, struct lm_data *data) {
    static int32_t unread;
    data->held_out = settings->val_fraction > 0 ? NEAP_GIB(1024) : 0;
    data->tokens = (neap_array){token_dtype(lm_options(settings).vocabulary),
                                NEAP_SHAPE(NEAP_GIB(1024) + data->held_out), &unread};
}

static int read_data(neap_ctx *ctx, struct settings *settings, struct lm_data *data,
                     struct corpus *corpus) {
    int status = read_lm_tokens(ctx, settings->data, lm_options(settings).vocabulary,
                                data->folder != NULL, corpus);
    if (status != 0)
        return status;
    /* A run goes on with the bytes that it began on, which in format 1 may have had a mark. */
    if (corpus->mark_bytes > 0 && neap_fingerprint(0, corpus->tokens, (size_t)corpus->length) !=
                                      settings->resumed.fingerprint)
        drop_mark(corpus);
    add_to_fingerprint(settings, corpus->tokens,
                       (size_t)corpus->length * neap_dtype_size(corpus->dtype));
    status = read_lm_validation(ctx, settings->val_data, data->folder, settings, &data->validation);
    return status == 0 ? check_fingerprint(settings) : status;
}

/* A floor of the weights and one stream, for sizes at which even a dry run would take long. */
static int check_scale(neap_ctx *ctx, const struct settings *settings, bool has_own_floats) {
    if (settings->only_plans)
        return settings->batch <= MOST_PLANNED_BATCH
                   ? 0
                   : misuse("a plan's --batch can be at most %d", MOST_PLANNED_BATCH);
    double rows = (double)(settings->batch * settings->context) / (double)settings->accumulate /
                  neap_team_size(settings->team);
    neap_lm_options sizes = lm_options(settings);
    bool holds_weights =
        has_own_floats && !settings->offload && !(settings->budget && is_on_gpu(ctx));
    double floats =
        (holds_weights ? neap_lm_parameter_count(&sizes) : 0) + rows * (double)settings->width;
    return check_fit(ctx, floats * sizeof(float), "lower --width, --depth, --context or --batch");
}

static int settle_model(neap_ctx *ctx, struct settings *settings, struct lm_data *data) {
    if (is_folder(settings->init) || starts_as(settings->init, "GGUF"))
        return open_init(ctx, settings, &data->folder);
    if (!settings->resume && neap_is_pretrained(settings->init))
        return failure(
            "%s: is a checkpoint of a pretrained model: go on with --resume, or give --init "
            "the folder that it saved",
            settings->init);
    int status = check_not_pretrained(settings);
    if (status == 0)
        status = lm_settle_sizes(ctx, settings->resume ? NULL : settings->init, settings);
    return status == 0 ? check_training(ctx, settings) : status;
}

/* GPT-2 on token ids has the defaults of any lm, and so has a plan of it without --data. */
static bool has_plain_defaults(const struct lm_data *data) {
    return !data->folder || strcmp(data->folder->family, "gpt2") == 0;
}

static int run_train_lm(neap_ctx *ctx, struct settings *settings) {
    struct corpus corpus = {0};
    struct lm_data data = {0};
    int status = settle_model(ctx, settings, &data);
    if (status == 0 && data.folder &&
        (settings->data ? !holds_token_ids(settings->data) : !has_plain_defaults(&data)))
        return train_on_dataset(ctx, settings, data.folder);
    if (!has_plain_defaults(&data))
        settings->context = text_context(settings);
    if (status == 0)
        status = check_scale(ctx, settings, has_plain_defaults(&data));
    if (!settings->data)
        imagine_corpus(settings, &data);
    if (status == 0 && settings->data)
        status = read_data(ctx, settings, &data, &corpus);
    if (status == 0 && settings->data)
        status = split_corpus(&corpus, settings, &data);
    if (status == 0 && !has_plain_defaults(&data))
        settle_defaults(settings, count_steps(settings, corpus.length - data.held_out));
    if (status == 0)
        status = train(ctx, settings, build, &data);
    free(corpus.bytes);
    free(data.validation.corpus.bytes);
    return status;
}

static const struct preset presets[] = {
    {"depth", "12"},   {"width", "256"}, {"context", "256"},      {"batch", "8"},
    {"steps", "1000"}, {"warmup", "50"}, {"val-fraction", "0.1"}, {NULL, NULL},
};

const struct command train_lm_command = {
    .verb = "train",
    .model = "lm",
    .summary = "train a reversible transformer, or tune a pretrained one",
    .description = "Trains a reversible transformer to predict the next byte of any file, then "
                   "scores it on the "
                   "end of the file, which it has not seen. With a Hugging Face folder or a GGUF "
                   "file for --init "
                   "it fine-tunes that, on text or on conversations. The defaults are then one "
                   "epoch, --lr 2e-4 "
                   "with adapters and 2e-5 without, a warm-up over a twentieth of the steps, "
                   "--schedule cosine, "
                   "--clip 1, --memory auto, and for text a --context of 1024.",
    .examples = "  neap train lm --data book.txt --depth 4 --width 128 --context 128 \\\n"
                "      --batch 16 --save book.safetensors\n"
                "  neap train lm --data book.txt --resume book.safetensors --steps 5000 \\\n"
                "      --save book.safetensors --save-every 100\n"
                "  neap train lm --data other.txt --init book.safetensors --steps 0\n"
                "  neap train lm --init SmolLM2-135M-Instruct --data chats.jsonl --lora 8 \\\n"
                "      --budget 256MiB --save tuned\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_LM,
    .run = run_train_lm,
};

const struct command plan_lm_command = {
    .verb = "plan",
    .model = "lm",
    .summary = "say what training an lm needs, and what fits a budget",
    .description = PLAN_DESCRIPTION "It needs no --data.",
    .examples = "  neap plan lm --budget 256MiB\n"
                "  neap plan lm --init gpt2 --batch 4 --lora 8\n"
                "  neap plan lm --depth 32 --width 4096 --heads 32 --context 2048 \\\n"
                "      --device cuda --budget 80GB\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_LM,
    .needs_no_data = true,
    .run = run_train_lm,
};
