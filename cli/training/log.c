/* Opens the log of --log, with the run's options and plan for its page. */
#include "training/log.h"

#include "output/output.h"
#include "paths.h"
#include "training/outputs.h"
#include "training/record.h"
#include "training/team.h"

#include <string.h>

/* What a checkpoint would record, and whatever else was given. */
static void list_options(struct record *record, const struct settings *settings, int64_t steps) {
    record_options(record, settings, steps);
    for (int i = 0; i < record->count; i++)
        record->items[i].key = strchr(record->items[i].key, '.') + 1;
    for (int i = 0; i < option_count; i++) {
        const struct option *option = &option_table[i];
        if (option->on_resume != RESUME_FORGETS || !settings->given[i])
            continue;
        const char *value = value_text(option, settings, record->values[i]);
        if (value)
            record->items[record->count++] = (neap_metadata){option->name, value};
    }
}

int log_begin(struct log *log, const struct workload *workload, const struct settings *settings) {
    *log = (struct log){0};
    if (!settings->log || !is_first_rank(settings))
        return 0;
    if (is_same_place(settings->log, settings->save) ||
        is_same_place(settings->log, settings->keep_best) ||
        is_same_place(settings->log, settings->trace))
        return misuse("--log %s is the name of another output: give it its own", settings->log);
    if (claim_output(settings, "log", settings->log) != 0)
        return STATUS_FAILURE;
    const neap_plan *plan = neap_last_plan(workload->ctx);
    if (!plan)
        plan = neap_plan_run(workload->run, .find_least = false);
    if (!plan)
        return failure("%s", neap_message(workload->ctx));
    struct record record;
    list_options(&record, settings, workload->steps);
    log->ctx = neap_open(.device = "reference", .budget = NEAP_MIB(1));
    log->logger =
        neap_logger_open(log->ctx, settings->log, .after_step = neap_step(workload->ctx),
                         .overwrite = settings->overwrite, .title = workload->description,
                         .options = record.items, .option_count = record.count, .plan = plan);
    return log->logger ? 0 : failure("--log %s", neap_message(log->ctx));
}

void log_check(struct log *log) {
    if (!log->logger || !neap_error(log->ctx))
        return;
    warning("--log %s; the run goes on without it", neap_message(log->ctx));
    log->logger = NULL;
}

void log_end(struct log *log) {
    neap_logger_flush(log->logger);
    log_check(log);
    neap_close(log->ctx);
}
