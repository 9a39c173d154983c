/* The options that a checkpoint records, as its metadata "option.NAME". Each function that returns
 * an int returns the exit status. */
#ifndef NEAP_CLI_TRAINING_RECORD_H
#define NEAP_CLI_TRAINING_RECORD_H

#include "options/options.h"

#include <neap.h>

enum {
    RECORD_TEXT_BYTES = 48,
    RECORD_SPARE_ITEMS = 8 /* for the fingerprint and a task's notes */
};

/* Its items point into it, and into the settings' texts. */
struct record {
    neap_metadata items[MAX_OPTIONS + RECORD_SPARE_ITEMS];
    int count;
    char keys[MAX_OPTIONS][RECORD_TEXT_BYTES], values[MAX_OPTIONS][RECORD_TEXT_BYTES];
};

/* As a user would type it, or NULL for a flag or a text that is not there. */
const char *value_text(const struct option *option, const struct settings *settings,
                       char text[RECORD_TEXT_BYTES]);

/* Equal runs have equal records, whichever options were spelt out. `steps` is where it ends. */
void record_options(struct record *record, const struct settings *settings, int64_t steps);

/* Where the file's run ends, or -1 if it does not say. */
int64_t recorded_steps(const neap_file *file);

/* Takes the options that were left out from the file of settings->resume, and checks the others
 * against it. */
int adopt_options(const neap_file *file, struct settings *settings);

#endif
