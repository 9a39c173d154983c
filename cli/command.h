/* A command, such as "train lm": what help says of it, which options it takes, and what it does. */
#ifndef NEAP_CLI_COMMAND_H
#define NEAP_CLI_COMMAND_H

#include "options/options.h"

#include <neap.h>

struct preset {
    const char *option, *value;
};

struct command {
    const char *verb;
    const char *model;    /* the second word, or NULL */
    const char *operands; /* such as "TEXT", if it takes one or more besides options */
    const char *summary, *description, *examples;
    const struct preset *presets; /* its own defaults, ending with a zeroed one; or NULL */
    int audience;
    bool needs_no_data; /* a plan, of a model whose shapes follow from its options */
    /* Returns the exit status. If that is 0 and an error sticks, the caller reports the error. The
     * context is NULL for a command without --device. */
    int (*run)(neap_ctx *ctx, struct settings *settings);
};

extern const struct command train_lm_command, train_images_command, sample_command, devices_command;
extern const struct command plan_lm_command, plan_images_command, check_command;
extern const struct command chat_command, tokenize_command, export_command;
extern const struct command train_seq2seq_command, plan_seq2seq_command, translate_command;
extern const struct command predict_command, evaluate_command;
extern const struct command train_flow_command, plan_flow_command;

/* Ends with NULL. */
extern const struct command *const commands[];

struct command_name {
    char text[48];
};

/* "neap train lm". */
struct command_name command_name(const struct command *command);

bool takes_option(const struct command *command, const struct option *option);
bool needs_option(const struct command *command, const struct option *option);

/* With the device, seed and budget of the settings. It must be closed, also if it has an error. */
neap_ctx *open_context(const struct settings *settings, bool dry);

/* The option's default under this command, or NULL. */
const char *default_of(const struct command *command, const struct option *option);

/* By its name without the dashes, or NULL. */
const struct option *find_option(const char *name);

/* Returns the exit status, having said what is wrong. `text` must outlive the settings. */
int set_option(const struct option *option, const char *text, struct settings *settings);

/* Fills `settings` from the defaults and the arguments, which end with NULL. Stops early at --help.
 * Moves the operands to the start of `arguments`. Returns the exit status, having said what is
 * wrong. */
int parse_arguments(const struct command *command, char **arguments, struct settings *settings);

struct option_help {
    char text[512];
};

/* What an option does, with its choices and, unless NULL, that default. */
struct option_help option_help(const struct option *option, const char *fallback);

/* Help for the whole program, for a verb that takes a model, and for one command. */
void print_overview(FILE *stream);
void print_models(const char *verb);
void print_command_help(const struct command *command);

/* All of that as the page neap(1). */
void print_manual(void);

#endif
