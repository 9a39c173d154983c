/* neap train lm: cuts a corpus into windows, and hands the model to the training loop. */
#include "training/train.h"
#include "command.h"
#include "lm/corpus.h"
#include "lm/gpt2.h"
#include "lm/lm.h"
#include "output/output.h"
#include "planning/plan.h"
#include "training/checkpoint.h"
#include "training/checks.h"
#include "training/team.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_PLANNED_BATCH = 1 << 20 };

/* The training or the validation part of the corpus. */
struct part {
    neap_dtype dtype;
    const void *tokens;
    int64_t length;
    neap_batcher *windows;
};

struct lm_run {
    struct lm model;
    struct gpt2 gpt2; /* open if --init is a folder */
    struct part training, validation;
};

struct batch {
    neap_tensor inputs, targets;
};

static neap_tensor current_windows(const struct part *part) {
    return neap_batch_windows(part->windows, part->dtype, part->tokens);
}

/* A window has one token more than the context: each input's target is the token after it. */
static struct batch batch_of(neap_tensor windows) {
    neap_tensor inputs = neap_slice(windows, 1, 0, -1);
    return (struct batch){inputs, neap_slice(windows, 1, 1, NEAP_TO_END)};
}

static void fetch_training(void *user, neap_tensor windows[MOST_BATCH_TENSORS]) {
    windows[0] = current_windows(&((const struct lm_run *)user)->training);
}

static neap_tensor training_loss(const neap_tensor *windows, void *user) {
    const struct lm_run *run = user;
    struct batch batch = batch_of(windows[0]);
    return lm_loss(&run->model, batch.inputs, batch.targets, NULL);
}

static struct score validation_score(void *user) {
    const struct lm_run *run = user;
    struct batch batch = batch_of(current_windows(&run->validation));
    neap_tensor guesses = NEAP_NONE;
    neap_tensor loss = lm_loss(&run->model, batch.inputs, batch.targets, &guesses);
    return score_guesses(loss, guesses, batch.targets);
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
    const char *rest = (const char *)corpus->tokens + (size_t)cut * neap_dtype_size(corpus->dtype);
    run->training = (struct part){corpus->dtype, corpus->tokens, cut, NULL};
    run->validation = (struct part){corpus->dtype, rest, corpus->length - cut, NULL};
    bool can_train = cut > settings->context;
    if (can_train && (settings->val_fraction == 0 || run->validation.length > settings->context))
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
static int64_t count_steps(const struct settings *settings, const struct part *training) {
    if (!is_given(settings, &settings->epochs))
        return settings->steps;
    if (!settings->data) /* a plan needs only one step, and its imagined corpus would overflow */
        return settings->epochs > 0;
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
    bool is_gpt2 = run->gpt2.folder != NULL;
    if (is_gpt2)
        gpt2_build(&run->model, ctx, &run->gpt2, settings);
    else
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
                                  .fetch = fetch_training,
                                  .loss = training_loss,
                                  .score = validation_score,
                                  .user = run};
    if (is_gpt2) {
        workload->weights = gpt2_weights(&run->gpt2, &run->model);
        workload->gpt2 = &run->gpt2;
    }
    int used =
        snprintf(workload->description, sizeof workload->description,
                 "%s of depth %" PRId64 ", width %" PRId64 ", heads %" PRId64 ", context %" PRId64,
                 is_gpt2 ? "GPT-2" : "lm", settings->depth, settings->width, settings->heads,
                 settings->context);
    if (settings->data)
        (void)snprintf(workload->description + used, sizeof workload->description - (size_t)used,
                       ", on %s tokens", count_figure((double)run->training.length).text);
    return 0;
}

/* A plan reads none of it, so it needs only a length. */
static void imagine_corpus(struct lm_run *run, int64_t vocabulary) {
    static const int32_t unread;
    run->training = run->validation = (struct part){
        .dtype = token_dtype(vocabulary), .tokens = &unread, .length = NEAP_GIB(1024)};
}

static int check_gpt2_training(neap_ctx *ctx, const struct gpt2 *gpt2,
                               const struct settings *settings) {
    if (check_options(settings) != 0)
        return STATUS_MISUSE;
    if (settings->trace && gpt2_reads_file(gpt2, settings->trace))
        return misuse("--trace would overwrite %s, which is part of the --init", settings->trace);
    return settings->save && is_first_rank(settings) ? gpt2_check_save(gpt2, ctx, settings) : 0;
}

static int read_data(neap_ctx *ctx, struct settings *settings, const struct gpt2 *gpt2,
                     struct corpus *corpus) {
    int64_t vocabulary = lm_vocabulary(settings);
    int status = gpt2->folder || vocabulary != BYTE_VALUES
                     ? read_token_ids(ctx, settings->data, vocabulary, corpus)
                     : read_corpus(ctx, settings->data, vocabulary, corpus);
    if (status != 0)
        return status;
    /* A run goes on with the bytes that it began on, which in format 1 may have had a mark. */
    if (corpus->mark_bytes > 0 && neap_fingerprint(0, corpus->tokens, (size_t)corpus->length) !=
                                      settings->resumed.fingerprint) {
        corpus->tokens = (const char *)corpus->tokens + corpus->mark_bytes;
        corpus->length -= corpus->mark_bytes;
    }
    add_to_fingerprint(settings, corpus->tokens,
                       (size_t)corpus->length * neap_dtype_size(corpus->dtype));
    return check_fingerprint(settings);
}

/* A floor of the weights and one stream, for sizes at which even a dry run would take long. */
static int check_scale(neap_ctx *ctx, const struct settings *settings) {
    if (settings->only_plans)
        return settings->batch <= MOST_PLANNED_BATCH
                   ? 0
                   : misuse("a plan's --batch can be at most %d", MOST_PLANNED_BATCH);
    double rows = (double)(settings->batch * settings->context) / (double)settings->accumulate /
                  neap_team_size(settings->team);
    double floats = lm_parameter_count(settings) + rows * (double)settings->width;
    return check_fit(ctx, floats * sizeof(float), "lower --width, --depth, --context or --batch");
}

static int run_train_lm(neap_ctx *ctx, struct settings *settings) {
    struct corpus corpus = {0};
    struct lm_run run = {0};
    bool is_gpt2 = is_folder(settings->init);
    int status = is_gpt2 ? gpt2_open(&run.gpt2, settings->init, settings)
                         : lm_settle_sizes(ctx, settings->resume ? NULL : settings->init, settings);
    if (status == 0)
        status =
            is_gpt2 ? check_gpt2_training(ctx, &run.gpt2, settings) : check_training(ctx, settings);
    if (status == 0)
        status = check_scale(ctx, settings);
    if (!settings->data)
        imagine_corpus(&run, lm_vocabulary(settings));
    if (status == 0 && settings->data)
        status = read_data(ctx, settings, &run.gpt2, &corpus);
    if (status == 0 && settings->data)
        status = split_corpus(&corpus, settings, &run);
    if (status == 0)
        status = train(ctx, settings, build, &run);
    gpt2_close(&run.gpt2);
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
    .summary = "train a reversible transformer, or fine-tune GPT-2",
    .description =
        "Trains a reversible transformer to predict the next byte of any file, then "
        "scores it on the end of the file, which it has not seen. With a GPT-2 folder for --init "
        "it fine-tunes that, on token ids, with the folder's context by default.",
    .examples = "  neap train lm --data book.txt --depth 4 --width 128 --context 128 \\\n"
                "      --batch 16 --save book.safetensors\n"
                "  neap train lm --data book.txt --resume book.safetensors --steps 5000 \\\n"
                "      --save book.safetensors --save-every 100\n"
                "  neap train lm --data other.txt --init book.safetensors --steps 0\n"
                "  neap train lm --data ids.npy --init gpt2 --lora 8 --batch 4 --save tuned\n",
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
