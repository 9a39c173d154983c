/* A run's two checkpoints: the latest, and the best. */
#include "train/loop/run.h"

#include "io/access.h"
#include "neap/team.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_first_rank(const neap_run *run) {
    return neap_team_rank(neap_context_team(run->ctx)) == 0;
}

static bool is_absent(const char *path) {
    return access(path, F_OK) != 0 && errno == ENOENT;
}

typedef neap_status checkpoint_call(neap_layer *, const char *, const neap_checkpoint_options *);

static bool on_checkpoint(neap_run *run, const char *path, checkpoint_call *call) {
    neap_checkpoint_options parts;
    neap_checkpoint_defaults(&parts, sizeof parts);
    parts.optims[0] = run->optim;
    parts.batchers[0] = run->task.training;
    parts.base = run->task.base;
    parts.required = run->required;
    parts.required_count = run->required_count;
    parts.metadata = run->task.notes;
    parts.metadata_count = run->task.note_count;
    parts.standing = &run->standing;
    return call(run->task.model, path, &parts) == NEAP_OK;
}

static bool list_required(neap_run *run) {
    const neap_task *task = &run->task;
    run->required =
        host_allocate(run->ctx, (size_t)task->metadata_count + 1, sizeof *run->required);
    if (!run->required)
        return false;
    for (int64_t i = 0; i < task->metadata_count; i++)
        run->required[run->required_count++] = task->metadata[i];
    if (task->fingerprint) {
        (void)snprintf(run->fingerprint, sizeof run->fingerprint, "%016" PRIx64,
                       task->fingerprint(task->user));
        run->required[run->required_count++] =
            (neap_metadata){"data_fingerprint", run->fingerprint};
    }
    return true;
}

static bool open_latest(neap_run *run, const char *path) {
    run->options.checkpoint = host_duplicate(run->ctx, path);
    return run->options.checkpoint &&
           (is_absent(path) || on_checkpoint(run, path, neap_resume_with)) &&
           (!is_first_rank(run) || on_checkpoint(run, path, neap_check_checkpoint_with));
}

/* The file's own loss is the one to beat: a run that was killed may have kept a later state than
 * it resumes from. */
static bool read_kept_loss(neap_run *run, const char *path) {
    neap_file *file = neap_file_open(run->ctx, path);
    run->kept_loss = neap_checkpoint_loss(file);
    bool is_own = !isnan(run->kept_loss);
    for (int64_t i = 0; is_own && i < run->required_count; i++) {
        const char *value = neap_file_metadata(file, run->required[i].key);
        is_own = value && strcmp(value, run->required[i].value) == 0;
    }
    neap_file_close(file);
    return is_own ||
           fail(run->ctx, NEAP_ERROR_FILE, "%s: is not a best state that this task kept", path);
}

/* Whether two paths name one file, which may not be there yet. */
static bool is_same_entry(const char *path, const char *other) {
    struct stat first, second;
    bool are_there = stat(path, &first) == 0 && stat(other, &second) == 0;
    if (!are_there &&
        (strcmp(basename(path), basename(other)) != 0 || stat(folder_of(path).text, &first) != 0 ||
         stat(folder_of(other).text, &second) != 0))
        return false;
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool open_best(neap_run *run, const char *path) {
    const char *latest = run->options.checkpoint;
    if (latest && is_same_entry(path, latest))
        return fail(run->ctx, NEAP_ERROR_ARGUMENT, "a run's .keep_best and .checkpoint are both %s",
                    path);
    if (!is_first_rank(run))
        return true;
    run->options.keep_best = host_duplicate(run->ctx, path);
    run->kept_loss = INFINITY;
    return run->options.keep_best && on_checkpoint(run, path, neap_check_checkpoint_with) &&
           (is_absent(path) || read_kept_loss(run, path));
}

bool run_open_files(neap_run *run, const char *checkpoint, const char *keep_best) {
    if (!checkpoint && !keep_best)
        return true;
    return list_required(run) && (!checkpoint || open_latest(run, checkpoint)) &&
           (!keep_best || open_best(run, keep_best));
}

void run_keep_best(neap_run *run) {
    if (run->options.keep_best && run->standing.loss < run->kept_loss &&
        on_checkpoint(run, run->options.keep_best, neap_save_checkpoint_with))
        run->kept_loss = run->standing.loss;
}

neap_status neap_save_run(neap_run *run) {
    if (!run)
        return NEAP_ERROR_ARGUMENT;
    if (!run->options.checkpoint)
        fail(run->ctx, NEAP_ERROR_ARGUMENT, "a run without a .checkpoint cannot be saved");
    else if (is_first_rank(run))
        on_checkpoint(run, run->options.checkpoint, neap_save_checkpoint_with);
    return neap_error(run->ctx);
}
