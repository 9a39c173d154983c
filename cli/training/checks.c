/* Checks a run's options against each other, and against the files that they name. */
#include "training/checks.h"

#include "output/output.h"
#include "paths.h"
#include "training/fine_tuning.h"
#include "training/optimizer.h"
#include "training/outputs.h"
#include "training/team.h"

#include <string.h>

int check_data_is_spared(const struct settings *settings, const char *path) {
    if (path && strcmp(path, "-") == 0)
        path = "/dev/stdin";
    if (is_same_file(settings->save, path))
        return misuse("--save would overwrite %s, which is the --data", settings->save);
    if (is_same_file(settings->keep_best, path))
        return misuse("--keep-best would overwrite %s, which is the --data", settings->keep_best);
    if (is_same_file(settings->trace, path))
        return misuse("--trace would overwrite %s, which is the --data", settings->trace);
    return 0;
}

static int check_trace(const struct settings *settings) {
    static const char *const names[] = {"--resume", "--init", "--save"};
    const char *trace = settings->trace,
               *others[] = {settings->resume, settings->init, settings->save};
    if (trace && settings->only_plans)
        return misuse("--trace needs a real run: use it with neap train");
    for (int i = 0; i < COUNT_OF(others); i++)
        if (is_same_place(trace, others[i]))
            return misuse("--trace and %s are both %s", names[i], trace);
    return 0;
}

int check_options(const struct settings *settings) {
    if (is_given(settings, &settings->steps) && is_given(settings, &settings->epochs))
        return misuse("--steps and --epochs both say where training ends: give one");
    if (settings->profile && settings->only_plans)
        return misuse("--profile needs a real run: use it with neap train");
    if (settings->log && settings->only_plans)
        return misuse("--log needs a real run: use it with neap train");
    if (settings->save_every && !settings->save)
        return misuse("--save-every needs --save FILE");
    if ((settings->keep_best || settings->patience) && !settings->eval_every)
        return misuse("--%s needs --eval-every N", settings->patience ? "patience" : "keep-best");
    if (settings->data && strcmp(settings->data, "-") == 0 && neap_team_size(settings->team) > 1)
        return misuse("--data - does not go with mpirun, which gives standard input to one rank: "
                      "name a file that every rank can read");
    if (settings->val_data && is_given(settings, &settings->val_fraction) &&
        settings->val_fraction > 0)
        return misuse("--val-data and --val-fraction both say what to validate on: give one");
    if (settings->val_data && strcmp(settings->val_data, "-") == 0)
        return misuse("--val-data cannot be standard input: name a file");
    if (check_optimizer(settings) != 0 || check_data_is_spared(settings, settings->data) != 0 ||
        check_data_is_spared(settings, settings->val_data) != 0)
        return STATUS_MISUSE;
    return check_trace(settings) != 0 ? STATUS_MISUSE : check_fine_tuning(settings);
}

int check_training(neap_ctx *ctx, const struct settings *settings) {
    int status = check_options(settings);
    return status == 0 && settings->save && is_first_rank(settings) ? check_save_file(ctx, settings)
                                                                    : status;
}

int check_fit(neap_ctx *ctx, double bytes, const char *advice) {
    neap_device_info device = {.size = sizeof device};
    if (!neap_context_device(ctx, &device) || bytes <= (double)device.memory_bytes)
        return 0;
    return failure("this needs at least %s of memory, and %s has %s: %s", bytes_figure(bytes).text,
                   device.name, bytes_figure((double)device.memory_bytes).text, advice);
}

bool is_on_gpu(const neap_ctx *ctx) {
    neap_device_info device = {.size = sizeof device};
    return neap_context_device(ctx, &device) && strncmp(device.name, "cuda", strlen("cuda")) == 0;
}
