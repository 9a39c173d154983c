/* The neap command: finds the command that was asked for, opens its device and runs it. */
#include "command.h"
#include "options/spelling.h"
#include "output/output.h"
#include "training/checkpoint.h"
#include "training/interrupt.h"
#include "training/team.h"

#include <string.h>

enum { MAX_MODELS = 8 };

const struct command *const commands[] = {
    &train_lm_command,    &train_seq2seq_command, &train_images_command,
    &train_flow_command,  &plan_lm_command,       &plan_seq2seq_command,
    &plan_images_command, &plan_flow_command,     &sample_command,
    &chat_command,        &tokenize_command,      &export_command,
    &translate_command,   &predict_command,       &evaluate_command,
    &devices_command,     &check_command,         NULL};

static bool is_word(const char *argument, const char *word) {
    return argument && strcmp(argument, word) == 0;
}

static bool asks_for_help(const char *argument) {
    return is_word(argument, "--help") || is_word(argument, "-h");
}

/* A kind of device that neap has never heard of is wrong usage, and an absent one is a failure. */
static int refuse_device(const neap_ctx *ctx, const char *name) {
    size_t length = strcspn(name, ":");
    neap_device_info device = {.size = sizeof device};
    for (int i = 0; neap_list_device(i, &device); i++)
        if (strlen(device.name) == length && strncmp(device.name, name, length) == 0)
            return failure("--device: %s", neap_message(ctx));
    return misuse("--device: %s", neap_message(ctx));
}

/* Training always has a budget, so that a plan for one and the run with it lay out memory alike. */
neap_ctx *open_context(const struct settings *settings, bool dry) {
    int64_t unless_given =
        settings->command->audience & FOR_TRAIN ? NEAP_MAX_BUDGET : NEAP_NO_BUDGET;
    return neap_open(.device = settings->device, .seed = settings->seed,
                     .budget = settings->budget ? settings->budget : unless_given,
                     .threads = (int)settings->threads,
                     .precision = (neap_precision)settings->precision, .dry = dry,
                     .team = settings->team, .offload = settings->offload,
                     .host_budget = settings->host_budget);
}

static void warn_of_slow_precision(const neap_ctx *ctx) {
    neap_precision precision = neap_current_precision(ctx);
    neap_device_info device = {.size = sizeof device};
    if (precision != NEAP_PRECISION_F32 && neap_context_device(ctx, &device) &&
        !(device.fast_precisions & NEAP_BIT(precision)))
        warning("%s has no instructions for %s products, so they will not be faster than f32",
                device.name, neap_precision_name(precision));
}

/* A budget too small even to open the device is refused by the forecast, which knows the least. */
static int run_on_device(const struct command *command, struct settings *settings) {
    neap_ctx *ctx = open_context(settings, settings->only_plans);
    if (neap_error(ctx) == NEAP_ERROR_MEMORY && settings->budget) {
        neap_close(ctx);
        ctx = open_context(settings, true);
    }
    if (!settings->only_plans)
        warn_of_slow_precision(ctx);
    int status = neap_error(ctx) == NEAP_ERROR_FILE ? failure("--offload %s", neap_message(ctx))
                 : neap_error(ctx)                  ? refuse_device(ctx, settings->device)
                                                    : command->run(ctx, settings);
    conclude_with_team(ctx, status);
    if (status == 0 && neap_error(ctx))
        status = failure("%s", neap_message(ctx));
    neap_close(ctx);
    return status;
}

static int run_in_team(const struct command *command, char **arguments, bool wants_help,
                       neap_team *team) {
    struct settings settings;
    int status = wants_help ? 0 : parse_arguments(command, arguments, &settings);
    if (status != 0)
        return abandon_team(team, status);
    if (wants_help || settings.help) {
        print_command_help(command);
        return 0;
    }
    settle_rank(&settings, team);
    if (settings.only_plans && !is_first_rank(&settings))
        return 0;
    status = begin_resuming(&settings);
    if (status != 0)
        abandon_team(team, status);
    else
        status =
            settings.device ? run_on_device(command, &settings) : command->run(NULL, &settings);
    finish_resuming(&settings);
    return status;
}

/* Under mpirun, the commands that neither train nor plan run once in each process. */
static int run_command(const struct command *command, char **arguments, bool wants_help) {
    neap_team *team = NULL;
    int status = command->audience & FOR_TRAIN ? join_team(&team) : 0;
    if (status == 0)
        status = run_in_team(command, arguments, wants_help, team);
    (void)fflush(stdout); /* once another rank ends with a failure, mpirun may end this one */
    neap_leave(team);
    return status;
}

/* Under mpirun, only rank 0 says so. */
static int refuse_model(const char *verb, const char *word, const char *const *models) {
    neap_team *team = NULL;
    int status = join_team(&team);
    if (status == 0 && (!word || word[0] == '-'))
        status = misuse("%s needs a model first: %s", verb, list_phrase(models).text);
    else if (status == 0)
        status = misuse("unknown model '%s'; %s takes %s", word, verb, list_phrase(models).text);
    neap_leave(team);
    return status;
}

/* For a verb whose next word is a model. */
static int choose_model(const char *verb, char **arguments, bool wants_help) {
    const char *word = arguments[0];
    const char *models[MAX_MODELS + 1] = {NULL};
    int count = 0;
    for (const struct command *const *command = commands; *command; command++) {
        if (!is_word(verb, (*command)->verb))
            continue;
        if (is_word(word, (*command)->model))
            return run_command(*command, arguments + 1, wants_help);
        if (count < MAX_MODELS)
            models[count++] = (*command)->model;
    }
    if (asks_for_help(word) || (wants_help && !word)) {
        print_models(verb);
        return 0;
    }
    return refuse_model(verb, word, models);
}

static int choose_command(char **arguments, bool wants_help) {
    const char *word = arguments[0];
    struct guess guess = {.typed = word};
    for (const struct command *const *command = commands; *command; command++) {
        if (is_word(word, (*command)->verb))
            return (*command)->model ? choose_model(word, arguments + 1, wants_help)
                                     : run_command(*command, arguments + 1, wants_help);
        guess_consider(&guess, (*command)->verb);
    }
    guess_consider(&guess, "--version");
    guess_consider(&guess, "--manual");
    guess_consider(&guess, "--help");
    return misuse("unknown %s '%s'%s", word[0] == '-' ? "option" : "command", word,
                  guess.best ? guess_phrase(&guess, "").text : "; see neap --help");
}

static int run(char **arguments) {
    const char *word = arguments[0];
    if (!word) {
        print_overview(stderr);
        return STATUS_MISUSE;
    }
    if (is_word(word, "--version")) {
        printf("neap %s\n", neap_version());
        return 0;
    }
    if (is_word(word, "--manual")) {
        print_manual();
        return 0;
    }
    if (!is_word(word, "help") && !asks_for_help(word))
        return choose_command(arguments, false);
    if (arguments[1])
        return choose_command(arguments + 1, true);
    print_overview(stdout);
    return 0;
}

int main(int argc, char **argv) {
    prepare_output();
    int status = run(argc > 0 ? argv + 1 : argv);
    die_if_signalled(status);
    return status ? status : flush_output();
}
