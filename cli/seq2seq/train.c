/* neap train seq2seq: reads sentence pairs, and builds the translator and its task. */
#include "training/train.h"
#include "command.h"
#include "output/output.h"
#include "planning/plan.h"
#include "seq2seq/pairs.h"
#include "seq2seq/sizes.h"
#include "training/checkpoint.h"
#include "training/checks.h"

#include <inttypes.h>
#include <string.h>

struct seq2seq_data {
    const neap_pairs *pairs, *validation;
    int64_t held_out;
    neap_seq2seq_options sizes;
};

static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct seq2seq_data *data = user;
    const neap_seq2seq_options *sizes = &data->sizes;
    int64_t count = data->pairs->count - data->held_out;
    neap_seq2seq *model = neap_build_seq2seq_with(neap_root(ctx), sizes);
    struct workload workload = {
        .task = neap_seq2seq_task(model, data->pairs, .batch = settings->batch,
                                  .held_out = data->held_out, .shuffle = !settings->no_shuffle),
        .unit = "pairs",
        .units_per_example = 1,
        .steps = steps_over_examples(settings, count)};
    if (data->validation)
        workload.task = neap_validated_task(
            workload.task, neap_seq2seq_task(model, data->validation, .batch = settings->batch,
                                             .held_out = data->validation->count));
    (void)snprintf(workload.description, sizeof workload.description,
                   "%s translator of depth %" PRId64 ", hidden %" PRId64 ", from %" PRId64
                   " symbols to %" PRId64 ", on %" PRId64 " pairs",
                   sizes->gru ? "GRU" : "LSTM", sizes->depth, sizes->hidden,
                   sizes->source.symbol_count, sizes->target.symbol_count, count);
    return workload;
}

static int split_pairs(const struct settings *settings, struct seq2seq_data *data) {
    int64_t count = data->pairs->count;
    int64_t kept = (int64_t)((double)count * (1 - settings->val_fraction));
    if (kept == 0 || (kept == count && settings->val_fraction > 0))
        return failure("%s: gives %" PRId64 " pair%s, of which --val-fraction %g leaves none to %s",
                       settings->data, count, count == 1 ? "" : "s", settings->val_fraction,
                       kept == 0 ? "train on" : "score");
    data->held_out = count - kept;
    return 0;
}

/* One column of the pairs. */
struct column {
    const char *name;
    const char *const *texts;
    neap_language language;
};

static int check_known(neap_ctx *ctx, const struct settings *settings, const neap_pairs *pairs,
                       struct column column, const char *characters) {
    neap_symbols *symbols = neap_symbols_of(ctx, &characters, 1, .marks = false);
    for (int64_t i = 0; symbols && i < pairs->count; i++) {
        uint32_t unknown = neap_first_unknown(symbols, column.texts[i]);
        if (unknown)
            return failure("%s: line %" PRId64 " has U+%04" PRIX32
                           " in its %s, for which --init %s has no symbol",
                           settings->data, pairs->lines[i], unknown, column.name, settings->init);
    }
    return 0;
}

/* It is a pair like any other, but may be a gap in the data. */
static void warn_of_empty(const char *path, const neap_pairs *pairs, struct column column) {
    int64_t i = 0;
    while (i < pairs->count && column.texts[i][0])
        i++;
    if (i < pairs->count)
        warning("%s: line %" PRId64 " has an empty %s", path, pairs->lines[i], column.name);
}

/* The symbols are those of --init if it records them, and otherwise the column's own. */
static int settle_language(neap_ctx *ctx, const struct settings *settings, const neap_pairs *pairs,
                           struct column column, neap_language *language) {
    if (neap_error(ctx))
        return failure("%s", neap_message(ctx));
    language->longest = column.language.longest;
    if (language->characters)
        return check_known(ctx, settings, pairs, column, language->characters);
    if (settings->init && language->symbol_count != column.language.symbol_count)
        return failure("%s: has %" PRId64 " %s symbols, but the first %" PRId64
                       " pairs of %s have %" PRId64
                       "; give the --data and --pairs that it was made for",
                       settings->init, language->symbol_count, column.name, pairs->count,
                       settings->data, column.language.symbol_count);
    *language = column.language;
    return 0;
}

static int read_data(neap_ctx *ctx, struct settings *settings, struct seq2seq_data *data) {
    int status = read_pairs(ctx, settings->data, settings->pairs, settings, &data->pairs);
    if (status == 0 && settings->val_data)
        status = read_pairs(ctx, settings->val_data, INT64_MAX, settings, &data->validation);
    if (status != 0 || check_fingerprint(settings) != 0)
        return status ? status : STATUS_FAILURE;
    const neap_pairs *pairs = data->pairs;
    struct column sources = {"source", pairs->sources, neap_source_language(ctx, pairs)};
    struct column targets = {"target", pairs->targets, neap_target_language(ctx, pairs)};
    warn_of_empty(settings->data, pairs, sources);
    warn_of_empty(settings->data, pairs, targets);
    if (settle_language(ctx, settings, pairs, sources, &data->sizes.source) != 0 ||
        settle_language(ctx, settings, pairs, targets, &data->sizes.target) != 0)
        return STATUS_FAILURE;
    if (data->validation)
        warn_of_unknown(ctx, settings->val_data, data->validation, &data->sizes);
    return split_pairs(settings, data);
}

static int run_train_seq2seq(neap_ctx *ctx, struct settings *settings) {
    struct seq2seq_data data = {0};
    settings->keras_rmsprop = true;
    int status = check_training(ctx, settings);
    if (status == 0)
        status = seq2seq_settle_sizes(ctx, settings->init, settings, &data.sizes);
    if (status == 0)
        status = read_data(ctx, settings, &data);
    return status == 0 ? train(ctx, settings, build, &data) : status;
}

static const struct preset presets[] = {
    {"depth", "1"},      {"batch", "64"},         {"epochs", "10"}, {"optimizer", "rmsprop"},
    {"memory", "store"}, {"val-fraction", "0.2"}, {NULL, NULL},
};

const struct command train_seq2seq_command = {
    .verb = "train",
    .model = "seq2seq",
    .summary = "train a recurrent translator on sentence pairs",
    .description = "Trains an LSTM or GRU encoder and decoder to translate character by character. "
                   "Each row of the file has a source and a target, between tabs or as CSV. "
                   "The model is scored on the last of the pairs, which it has not seen.",
    .examples = "  neap train seq2seq --data fra.txt --save fra.safetensors\n"
                "  neap train seq2seq --data fra.txt --cell gru --pairs 20000 --epochs 30\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_SEQ2SEQ,
    .run = run_train_seq2seq,
};

const struct command plan_seq2seq_command = {
    .verb = "plan",
    .model = "seq2seq",
    .summary = "the same for a translator",
    .description = PLAN_DESCRIPTION "The pairs in --data decide the symbols and the lengths.",
    .examples = "  neap plan seq2seq --data fra.txt --budget 64MiB\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_SEQ2SEQ,
    .run = run_train_seq2seq,
};
