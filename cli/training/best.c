/* Checks the place of --keep-best, and saves there. */
#include "training/best.h"

#include "command.h"
#include "output/output.h"
#include "paths.h"
#include "training/checkpoint.h"
#include "training/outputs.h"
#include "training/team.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static int check_apart(const struct settings *settings) {
    static const char *const names[] = {"--save", "--trace", "--init"};
    const char *others[] = {settings->save, settings->trace,
                            settings->init == settings->resume ? NULL : settings->init};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (is_same_place(settings->keep_best, others[i]))
            return misuse("--keep-best and %s are both %s: give one another name", names[i],
                          settings->keep_best);
    return 0;
}

/* A path that came out of a checkpoint is not one that the user has agreed to lose. */
static int check_free(const struct settings *settings) {
    const struct option *option = option_at(settings, &settings->keep_best);
    bool is_typed = !settings->resumed.texts[option - option_table];
    if (access(settings->keep_best, F_OK) != 0 || (settings->overwrite && is_typed))
        return 0;
    return failure("--keep-best %s: already exists: choose another name, or replace it by giving "
                   "that option with --overwrite",
                   settings->keep_best);
}

int best_begin(struct best *best, const struct workload *workload,
               const struct settings *settings) {
    *best = (struct best){*settings, INFINITY};
    const char *path = best->settings.save = is_first_rank(settings) ? settings->keep_best : NULL;
    if (!path)
        return 0;
    double loss = loss_kept_by_run(path, settings);
    int status = check_apart(settings);
    if (status == 0 && isnan(loss))
        status = check_free(settings);
    if (status == 0)
        status = claim_output(settings, "keep-best", path);
    if (status == 0)
        status = check_checkpoint(workload, &best->settings, "keep-best");
    if (status != 0)
        return status;
    if (!isnan(loss))
        best->kept_loss = loss;
    if (workload->standing.evaluations > 0 && workload->standing.best_loss < best->kept_loss)
        warning("%s does not hold the best state so far, of step %" PRId64
                ", and gets the best from here on",
                path, workload->standing.best_step);
    return 0;
}

void best_offer(struct best *best, const struct workload *workload, double loss) {
    if (!best->settings.save || loss >= best->kept_loss)
        return;
    save_run(workload, &best->settings, true);
    best->kept_loss = loss;
}
