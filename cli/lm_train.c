/* neap train lm: cuts a corpus into windows, and hands the model to the training loop. */
#include "command.h"
#include "corpus.h"
#include "lm.h"
#include "output.h"
#include "plan.h"
#include "train.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The training or the validation part of the corpus. */
struct part {
    const uint8_t *bytes;
    int64_t length;
    neap_batcher *windows;
};

struct lm_run {
    struct lm model;
    struct part training, validation;
};

struct prediction {
    neap_tensor logits, targets;
};

/* A window has one byte more than the context: each input's target is the byte after it. */
static struct prediction predict(const struct lm *model, const struct part *part) {
    neap_tensor windows = neap_batch_windows(part->windows, NEAP_U8, part->bytes);
    return (struct prediction){lm_logits(model, neap_slice(windows, 1, 0, -1)),
                               neap_slice(windows, 1, 1, NEAP_END)};
}

static neap_tensor training_loss(void *user) {
    const struct lm_run *run = user;
    struct prediction prediction = predict(&run->model, &run->training);
    return neap_cross_entropy(prediction.logits, prediction.targets);
}

static struct score validation_score(void *user) {
    const struct lm_run *run = user;
    struct prediction prediction = predict(&run->model, &run->validation);
    return score_classes(prediction.logits, prediction.targets);
}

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
                        struct lm_run *run) {
    int64_t cut = training_length(corpus->length, settings->val_fraction);
    run->training = (struct part){.bytes = corpus->bytes, .length = cut};
    run->validation = (struct part){.bytes = corpus->bytes + cut, .length = corpus->length - cut};
    bool can_train = cut > settings->context;
    if (can_train && (settings->val_fraction == 0 || run->validation.length > settings->context))
        return 0;
    const char *advice = "more text, or a smaller --context";
    if (corpus->length > settings->context)
        advice = can_train ? "a smaller --context, a larger --val-fraction, or --val-fraction 0"
                           : "a smaller --context or --val-fraction";
    return failure("%s: has %" PRId64 " bytes, too short for a %s window; --context %" PRId64
                   " with --val-fraction %g needs %.15g bytes: use %s",
                   corpus->name, corpus->length, can_train ? "validation" : "training",
                   settings->context, settings->val_fraction, least_length(settings), advice);
}

/* An epoch is as many bytes as the windows that do not overlap hold, wherever its own start. */
static int64_t count_steps(const struct settings *settings, const struct part *training) {
    if (!is_given(settings, &settings->epochs))
        return settings->steps;
    int64_t windows = settings->epochs * ((training->length - 1) / settings->context);
    return (windows + settings->batch - 1) / settings->batch;
}

static void make_windows(neap_ctx *ctx, const struct settings *settings, struct lm_run *run) {
    int64_t context = settings->context;
    run->training.windows =
        neap_windows(ctx, run->training.length, context + 1, settings->batch,
                     .shuffle = !settings->no_shuffle, .stride = settings->no_shuffle ? context : 1,
                     .epochs = NEAP_ENDLESS, .remainder = NEAP_REMAINDER_WRAP);
    if (settings->val_fraction > 0)
        run->validation.windows =
            neap_windows(ctx, run->validation.length, context + 1, settings->batch,
                         .shuffle = false, .stride = context);
}

static int build(neap_ctx *ctx, const struct settings *settings, void *data,
                 struct workload *workload) {
    struct lm_run *run = data;
    lm_build(&run->model, ctx, settings);
    make_windows(ctx, settings, run);
    *workload = (struct workload){.ctx = ctx,
                                  .root = neap_root(ctx),
                                  .unit = "tokens",
                                  .units_per_example = settings->context,
                                  .steps = count_steps(settings, &run->training),
                                  .training = run->training.windows,
                                  .validation = run->validation.windows,
                                  .metadata = run->model.metadata,
                                  .metadata_count = LM_METADATA_COUNT,
                                  .loss = training_loss,
                                  .score = validation_score,
                                  .user = run};
    int used =
        snprintf(workload->description, sizeof workload->description,
                 "lm of depth %" PRId64 ", width %" PRId64 ", heads %" PRId64 ", context %" PRId64,
                 settings->depth, settings->width, settings->heads, settings->context);
    if (settings->data)
        (void)snprintf(workload->description + used, sizeof workload->description - (size_t)used,
                       ", on %s of data", bytes_figure((double)run->training.length).text);
    return 0;
}

/* A plan reads none of it, so it needs only a length. */
static void imagine_corpus(struct lm_run *run) {
    static const uint8_t unread;
    run->training = run->validation = (struct part){.bytes = &unread, .length = NEAP_GIB(1024)};
}

static int run_train_lm(neap_ctx *ctx, struct settings *settings) {
    struct corpus corpus = {0};
    struct lm_run run = {0};
    int status = lm_settle_sizes(ctx, settings->init, settings);
    if (status == 0)
        status = check_training(ctx, settings);
    if (!settings->data)
        imagine_corpus(&run);
    if (status == 0 && settings->data)
        status = read_corpus(settings->data, &corpus);
    if (status == 0 && settings->data)
        status = split_corpus(&corpus, settings, &run);
    if (status == 0)
        status = train(ctx, settings, build, &run);
    free(corpus.bytes);
    return status;
}

static const struct preset presets[] = {
    {"depth", "12"},   {"width", "256"}, {"context", "256"},      {"batch", "8"},
    {"steps", "1000"}, {"warmup", "50"}, {"val-fraction", "0.1"}, {NULL, NULL},
};

const struct command train_lm_command = {
    .verb = "train",
    .model = "lm",
    .summary = "train a reversible transformer on the bytes of a file",
    .description = "Trains a reversible transformer to predict the next byte of any file, then "
                   "scores it on the end of the file, which it has not seen.",
    .examples = "  neap train lm --data book.txt --depth 4 --width 128 --context 128 \\\n"
                "      --batch 16 --save book.safetensors\n"
                "  neap train lm --data other.txt --init book.safetensors --steps 0\n",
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
                "  neap plan lm --depth 32 --width 4096 --heads 32 --context 2048 \\\n"
                "      --device cuda --budget 80GB\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_LM,
    .needs_no_data = true,
    .run = run_train_lm,
};
