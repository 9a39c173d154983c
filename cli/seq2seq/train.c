/* neap train seq2seq: deals sentence pairs to the translator, and hands it to the training loop. */
#include "training/train.h"
#include "command.h"
#include "output/output.h"
#include "planning/plan.h"
#include "seq2seq/seq2seq.h"
#include "training/checkpoint.h"
#include "training/checks.h"

#include <inttypes.h>
#include <string.h>

enum { SOURCE, TARGET, BATCH_TENSORS };

/* The training or the validation part of the pairs. */
struct part {
    int64_t first, count;
    neap_batcher *batches;
};

struct seq2seq_run {
    const neap_pairs *pairs;
    struct languages languages;
    struct seq2seq model;
    struct part training, validation;
};

/* Every row is as long as the longest sentence. A target also has its start, its end and one space
 * more, which is what the end predicts. */
static void fetch(const struct seq2seq_run *run, const struct part *part, neap_tensor *batch) {
    const neap_symbols *source = run->model.source, *target = run->model.target;
    batch[SOURCE] = neap_batch_text(part->batches, source, run->pairs->sources + part->first,
                                    .length = run->languages.source.longest,
                                    .padding = neap_symbol(source, SEQ2SEQ_PADDING));
    batch[TARGET] = neap_batch_text(
        part->batches, target, run->pairs->targets + part->first,
        .length = run->languages.target.longest + 3, .start = neap_symbol(target, SEQ2SEQ_START),
        .end = neap_symbol(target, SEQ2SEQ_END), .padding = neap_symbol(target, SEQ2SEQ_PADDING));
}

struct prediction {
    neap_tensor logits, targets;
};

static struct prediction predict(const struct seq2seq *model, const neap_tensor *batch) {
    neap_recurrent_state state = seq2seq_encode(model, batch[SOURCE]);
    return (struct prediction){seq2seq_logits(model, neap_slice(batch[TARGET], 1, 0, -1), &state),
                               neap_transpose(neap_slice(batch[TARGET], 1, 1, NEAP_TO_END), 0, 1)};
}

static void fetch_training(void *user, neap_tensor batch[MOST_BATCH_TENSORS]) {
    const struct seq2seq_run *run = user;
    fetch(run, &run->training, batch);
}

static neap_tensor training_loss(const neap_tensor *batch, void *user) {
    const struct seq2seq_run *run = user;
    struct prediction prediction = predict(&run->model, batch);
    return neap_cross_entropy(prediction.logits, prediction.targets);
}

static struct score validation_score(void *user) {
    const struct seq2seq_run *run = user;
    neap_tensor batch[BATCH_TENSORS];
    fetch(run, &run->validation, batch);
    struct prediction prediction = predict(&run->model, batch);
    return score_classes(prediction.logits, prediction.targets);
}

static int build(neap_ctx *ctx, const struct settings *settings, void *data,
                 struct workload *workload) {
    struct seq2seq_run *run = data;
    int64_t count = run->training.count;
    seq2seq_build(&run->model, ctx, settings, &run->languages);
    *workload = (struct workload){.ctx = ctx,
                                  .root = neap_root(ctx),
                                  .unit = "pairs",
                                  .units_per_example = 1,
                                  .metadata = run->model.metadata,
                                  .metadata_count = SEQ2SEQ_METADATA_COUNT,
                                  .fetch = fetch_training,
                                  .loss = training_loss,
                                  .score = validation_score,
                                  .user = run};
    deal_examples(workload, settings, count, run->validation.count);
    run->training.batches = workload->training;
    run->validation.batches = workload->validation;
    (void)snprintf(workload->description, sizeof workload->description,
                   "%s translator of depth %" PRId64 ", hidden %" PRId64 ", from %" PRId64
                   " symbols to %" PRId64 ", on %" PRId64 " pairs",
                   settings->cell == CELL_LSTM ? "LSTM" : "GRU", settings->depth, settings->hidden,
                   run->languages.source.symbol_count, run->languages.target.symbol_count, count);
    return 0;
}

static int split_pairs(const struct settings *settings, struct seq2seq_run *run) {
    int64_t count = run->pairs->count;
    int64_t kept = (int64_t)((double)count * (1 - settings->val_fraction));
    if (kept == 0 || (kept == count && settings->val_fraction > 0))
        return failure("%s: gives %" PRId64 " pair%s, of which --val-fraction %g leaves none to %s",
                       settings->data, count, count == 1 ? "" : "s", settings->val_fraction,
                       kept == 0 ? "train on" : "score");
    run->training = (struct part){.count = kept};
    run->validation = (struct part){.first = kept, .count = count - kept};
    return 0;
}

/* One column of the pairs. */
struct column {
    const char *name, *form;
    const char *const *texts;
    int64_t longest;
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
                           struct column column, struct language *language) {
    language->longest = column.longest > 0 ? column.longest : 1;
    if (language->characters)
        return check_known(ctx, settings, pairs, column, language->characters);
    neap_symbols *symbols =
        neap_symbols_of(ctx, column.texts, pairs->count, .marks = false, .extra = column.form);
    if (!symbols)
        return failure("%s", neap_message(ctx));
    if (settings->init && language->symbol_count != neap_symbol_count(symbols))
        return failure("%s: has %" PRId64 " %s symbols, but the first %" PRId64
                       " pairs of %s have %d; give the --data and --pairs that it was made for",
                       settings->init, language->symbol_count, column.name, pairs->count,
                       settings->data, neap_symbol_count(symbols));
    language->characters = neap_symbol_characters(symbols);
    language->symbol_count = neap_symbol_count(symbols);
    return 0;
}

/* The library's message, with its options as the command spells them. */
static int refuse_pairs(const neap_ctx *ctx) {
    static const char *const spellings[][2] = {{" .columns", " --columns"},
                                               {" .skip_lines", " --skip-lines"},
                                               {" .no_header", " --no-header"}};
    char text[2 * BUFSIZ], *to = text;
    for (const char *from = neap_message(ctx); *from && to < text + BUFSIZ;) {
        int i = 0;
        while (i < COUNT_OF(spellings) &&
               strncmp(from, spellings[i][0], strlen(spellings[i][0])) != 0)
            i++;
        if (i == COUNT_OF(spellings)) {
            *to++ = *from++;
        } else {
            to = stpcpy(to, spellings[i][1]);
            from += strlen(spellings[i][0]);
        }
    }
    *to = '\0';
    return neap_error(ctx) == NEAP_ERROR_ARGUMENT ? misuse("%s", text) : failure("%s", text);
}

static int read_pairs(neap_ctx *ctx, struct settings *settings, struct seq2seq_run *run) {
    /* A resumed run has settled the file's layout, and its fingerprint shows any change. */
    const char *columns = settings->resume && !settings->columns ? "1,2" : settings->columns;
    const neap_pairs *pairs = run->pairs =
        neap_read_pairs(ctx, settings->data, .skip_lines = settings->skip_lines,
                        .max_pairs = settings->pairs, .max_length = MAX_SENTENCE,
                        .columns = columns, .no_header = settings->no_header || settings->resume);
    if (neap_error(ctx))
        return refuse_pairs(ctx);
    for (int64_t i = 0; i < pairs->count; i++) {
        add_to_fingerprint(settings, pairs->sources[i], strlen(pairs->sources[i]));
        add_to_fingerprint(settings, pairs->targets[i], strlen(pairs->targets[i]));
    }
    if (check_fingerprint(settings) != 0)
        return STATUS_FAILURE;
    struct column sources = {"source", SOURCE_FORM, pairs->sources, pairs->longest_source};
    struct column targets = {"target", TARGET_FORM, pairs->targets, pairs->longest_target};
    warn_of_empty(settings->data, pairs, sources);
    warn_of_empty(settings->data, pairs, targets);
    if (settle_language(ctx, settings, pairs, sources, &run->languages.source) != 0 ||
        settle_language(ctx, settings, pairs, targets, &run->languages.target) != 0)
        return STATUS_FAILURE;
    return split_pairs(settings, run);
}

static int run_train_seq2seq(neap_ctx *ctx, struct settings *settings) {
    struct seq2seq_run run = {0};
    settings->keras_rmsprop = true;
    int status = check_training(ctx, settings);
    if (status == 0 && settings->init)
        status = seq2seq_read_file(ctx, settings->init, settings, &run.languages);
    if (status == 0)
        status = read_pairs(ctx, settings, &run);
    return status == 0 ? train(ctx, settings, build, &run) : status;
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
