/* Adds the command's options and data to the library's checkpoints. */
#include "training/checkpoint.h"

#include "command.h"
#include "lm/folder.h"
#include "output/output.h"
#include "training/fine_tuning.h"
#include "training/outputs.h"
#include "training/record.h"
#include "training/team.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FINGERPRINT_KEY "data_fingerprint"

struct fingerprint_text {
    char text[sizeof(uint64_t) * 2 + 1];
};

static struct fingerprint_text fingerprint_text(uint64_t fingerprint) {
    struct fingerprint_text digits;
    (void)snprintf(digits.text, sizeof digits.text, "%016" PRIx64, fingerprint);
    return digits;
}

/* The options of --init had their effect when the run began. A pretrained model still needs its
 * config, or all of its base. */
static int replace_init(struct settings *settings, bool is_pretrained, const char *base,
                        const char *given_path) {
    settings->allow_missing = settings->allow_extra = false;
    settings->ignore_weights = NULL;
    settings->resumed.lacks_base = base != NULL;
    if (base && !settings->init)
        settings->init = settings->resumed.base = strdup(base);
    else if (!is_pretrained || !settings->init)
        settings->init = is_pretrained ? given_path : settings->resume;
    if (is_pretrained && !is_folder(settings->init) && !starts_as(settings->init, "GGUF"))
        return failure(
            "%s: is a checkpoint of a pretrained model%s%s: give --init the folder that it "
            "started from",
            settings->resume, base ? ", which was " : "", base ? base : "");
    return 0;
}

static int read_checkpoint(const neap_file *file, struct settings *settings,
                           const char *given_path) {
    const char *model = neap_file_metadata(file, "model");
    const char *fingerprint = neap_file_metadata(file, FINGERPRINT_KEY);
    settings->resumed.step = neap_checkpoint_step(file);
    if (settings->resumed.step < 0)
        return failure("%s: is no checkpoint, but holds only weights: start from them with --init",
                       settings->resume);
    settings->resumed.steps = recorded_steps(file);
    if (!model || !fingerprint || settings->resumed.steps < 0)
        return failure("%s: was not saved by neap train: take its weights with --init",
                       settings->resume);
    bool is_pretrained = neap_file_metadata(file, "config_fingerprint") != NULL;
    if (strcmp(is_pretrained ? "lm" : model, settings->command->model) != 0)
        return failure("%s: is a checkpoint of %s, not of %s", settings->resume, model,
                       settings->command->model);
    settings->resumed.fingerprint = strtoull(fingerprint, NULL, 16);
    int status = adopt_options(file, settings);
    return status == 0 ? replace_init(settings, is_pretrained,
                                      neap_file_metadata(file, "neap.base"), given_path)
                       : status;
}

int begin_resuming(struct settings *settings) {
    const char *given_path = settings->resume;
    if (!given_path)
        return 0;
    if (!settings->save && !settings->only_plans)
        settings->save = given_path;
    if (is_folder(given_path))
        settings->resume = settings->resumed.path = strdup(checkpoint_in(given_path).text);
    if (!settings->resume)
        return failure("the host has no memory");
    neap_ctx *ctx = neap_open(.device = "reference");
    const neap_file *file = neap_file_open(ctx, settings->resume);
    int status = file ? read_checkpoint(file, settings, given_path)
                      : failure("--resume %s", neap_message(ctx));
    neap_close(ctx);
    return status;
}

void finish_resuming(struct settings *settings) {
    free(settings->resumed.path);
    free(settings->resumed.base);
    for (int i = 0; i < option_count; i++)
        free(settings->resumed.texts[i]);
}

void add_to_fingerprint(struct settings *settings, const void *bytes, size_t count) {
    if (settings->save || settings->keep_best || settings->resume ||
        neap_team_size(settings->team) > 1)
        settings->fingerprint = neap_fingerprint(settings->fingerprint, bytes, count);
}

int check_fingerprint(const struct settings *settings) {
    if (!settings->resume || settings->fingerprint == settings->resumed.fingerprint)
        return 0;
    return failure(
        "%s: was saved with other data than --data %s%s%s (fingerprint %s, not %s); to go "
        "on with new data, start from its weights with --init",
        settings->resume, settings->data, settings->val_data ? " and --val-data " : "",
        settings->val_data ? settings->val_data : "",
        fingerprint_text(settings->resumed.fingerprint).text,
        fingerprint_text(settings->fingerprint).text);
}

static bool saves_folder(const struct workload *workload, const struct settings *settings) {
    return workload->pretrained && saves_as_folder(settings);
}

bool is_unfinished_run(const char *path) {
    neap_ctx *ctx = neap_open(.device = "reference", .dry = true); /* to read only the header */
    const neap_file *file = neap_file_open(ctx, path);
    int64_t step = neap_checkpoint_step(file), steps = recorded_steps(file);
    neap_close(ctx);
    return step > 0 && step < steps;
}

double loss_kept_by_run(const char *path, const struct settings *settings) {
    neap_ctx *ctx = neap_open(.device = "reference", .dry = true);
    const neap_file *file = neap_file_open(ctx, is_folder(path) ? checkpoint_in(path).text : path);
    const char *fingerprint = neap_file_metadata(file, FINGERPRINT_KEY);
    bool is_own = settings->resume && fingerprint &&
                  strcmp(fingerprint, fingerprint_text(settings->fingerprint).text) == 0 &&
                  neap_file_metadata(file, "option.keep-best");
    double loss = is_own ? neap_checkpoint_loss(file) : NAN;
    neap_close(ctx);
    return loss;
}

static neap_checkpoint_options parts_of(const struct workload *workload, neap_standing *standing) {
    neap_checkpoint_options options;
    neap_checkpoint_defaults(&options, sizeof options);
    options.optims[0] = workload->optim;
    options.batchers[0] = workload->task->training;
    options.required = workload->task->metadata;
    options.required_count = workload->task->metadata_count;
    options.standing = standing;
    return options;
}

int resume_run(struct workload *workload, const struct settings *settings) {
    const struct resumed *saved = &settings->resumed;
    if (saved->step == 0) /* there are only weights, which set_up has loaded */
        return 0;
    if (saved->step > workload->steps)
        return failure("%s: is at step %" PRId64 ", but --%s ends the run at step %" PRId64
                       ", counted from its very start; to evaluate it, use --init with --steps 0",
                       settings->resume, saved->step,
                       is_given(settings, &settings->epochs) ? "epochs" : "steps", workload->steps);
    neap_checkpoint_options options = parts_of(workload, &workload->standing);
    if (neap_resume_with(workload->task->model, settings->resume, &options) != NEAP_OK)
        return failure("%s", neap_message(workload->ctx));
    if (saved->step == workload->steps)
        warning("%s has taken all its %" PRId64 " steps; raise --steps or --epochs to go on",
                settings->resume, saved->step);
    else if (settings->schedule == SCHEDULE_COSINE && saved->steps != workload->steps)
        warning("%s followed a cosine that ends at step %" PRId64
                ", and the rate now jumps to one that ends at step %" PRId64,
                settings->resume, saved->steps, workload->steps);
    return 0;
}

typedef neap_status checkpoint_call(neap_layer *, const char *, const neap_checkpoint_options *);

static void write_checkpoint(const struct workload *workload, const struct settings *settings,
                             const char *path, checkpoint_call *call) {
    struct fingerprint_text fingerprint = fingerprint_text(settings->fingerprint);
    struct record record;
    record_options(&record, settings, workload->steps);
    record.items[record.count++] = (neap_metadata){FINGERPRINT_KEY, fingerprint.text};
    for (int i = 0; i < workload->task->note_count && record.count < COUNT_OF(record.items); i++)
        record.items[record.count++] = workload->task->notes[i];
    neap_standing standing = workload->standing;
    neap_checkpoint_options options = parts_of(workload, &standing);
    /* A resumed run would not know how the base was loaded in part. */
    if (workload->pretrained && !saves_over_init(settings) && !loads_in_part(settings) &&
        !settings->allow_extra)
        options.base = workload->task->base;
    options.metadata = record.items;
    options.metadata_count = record.count;
    options.replace_link = saves_folder(workload, settings) || saves_over_link_to_init(settings);
    call(workload->task->model, path, &options);
}

int check_checkpoint(const struct workload *workload, const struct settings *settings,
                     const char *option) {
    if (!settings->save || !is_first_rank(settings))
        return 0;
    /* A folder that is not there yet is checked as a file in its place. */
    struct path path = saves_folder(workload, settings) && is_folder(settings->save)
                           ? checkpoint_in(settings->save)
                           : without_last_slashes(settings->save);
    write_checkpoint(workload, settings, path.text, neap_check_checkpoint_with);
    return neap_error(workload->ctx) ? failure("--%s %s", option, neap_message(workload->ctx)) : 0;
}

void save_run(const struct workload *workload, const struct settings *settings, bool is_last) {
    const char *path = settings->save;
    if (!saves_folder(workload, settings)) {
        write_checkpoint(workload, settings, path, neap_save_checkpoint_with);
        return;
    }
    neap_make_pretrained_folder(workload->pretrained, path);
    write_checkpoint(workload, settings, checkpoint_in(path).text, neap_save_checkpoint_with);
    if (is_last)
        neap_save_pretrained(workload->pretrained, path);
}
