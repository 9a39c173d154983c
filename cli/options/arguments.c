/* Turns a command's arguments into settings, by the option table. */
#include "command.h"
#include "options/spelling.h"
#include "output/output.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 64 };

bool needs_option(const struct command *command, const struct option *option) {
    return (option->required_by & option->audience & command->audience) && !command->needs_no_data;
}

bool takes_option(const struct command *command, const struct option *option) {
    return (command->audience & option->audience) != 0;
}

const char *default_of(const struct command *command, const struct option *option) {
    for (const struct preset *preset = command->presets; preset && preset->option; preset++)
        if (strcmp(preset->option, option->name) == 0)
            return preset->value;
    return option->fallback;
}

/* Digits alone: strtoull would also take spaces and a minus sign. */
static bool parse_whole(const char *text, uint64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && *end == '\0' && errno == 0;
}

static bool parse_number(const char *text, double *value) {
    char *end = NULL;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*value) && *value >= 0;
}

static int refuse(const struct option *option, const char *wanted, const char *text) {
    return misuse("--%s wants %s, not '%s'", option->name, wanted, text);
}

static int set_count(const struct option *option, const char *text, int64_t *field) {
    uint64_t value = 0;
    if (!parse_whole(text, &value) || value < (uint64_t)option->least ||
        value > (uint64_t)option->most)
        return misuse("--%s wants a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                      option->name, option->least, option->most, text);
    *field = (int64_t)value;
    return 0;
}

/* The bytes in a unit, or 0. MB is decimal, and MiB and a bare M are binary. */
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgtp";
    if (*unit == '\0' || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit));
    if (!prefix)
        return 0;
    double power = (double)(prefix - prefixes + 1);
    if (unit[1] == '\0' || strcasecmp(unit + 1, "ib") == 0 || strcasecmp(unit + 1, "i") == 0)
        return pow(1024, power);
    return strcasecmp(unit + 1, "b") == 0 ? pow(1000, power) : 0;
}

static int set_size(const struct option *option, const char *text, int64_t *field) {
    char *unit = NULL;
    double number = strtod(text, &unit);
    bool is_decimal =
        unit > text && number >= 0 && strspn(text, "0123456789.eE+-") >= (size_t)(unit - text);
    double each = unit_bytes(unit + (*unit == ' '));
    if (!is_decimal || each == 0 || (each == 1 && number != floor(number)))
        return refuse(option, "a size, such as 67108864, 64MiB, 1.5GB or 2g", text);
    double bytes = round(number * each);
    if (bytes < (double)NEAP_MIN_BUDGET || bytes > (double)NEAP_MAX_BUDGET)
        return refuse(option, each == 1 ? "4096 bytes to 1PiB" : "4KiB to 1PiB", text);
    *field = (int64_t)bytes;
    return 0;
}

static int set_choice(const struct option *option, const char *text, int *field) {
    for (int i = 0; option->choices[i]; i++) {
        if (strcasecmp(option->choices[i], text) == 0) {
            *field = i;
            return 0;
        }
    }
    return refuse(option, list_phrase(option->choices).text, text);
}

int set_option(const struct option *option, const char *text, struct settings *settings) {
    void *field = (char *)settings + option->offset;
    switch (option->kind) {
    case OPTION_FLAG: *(bool *)field = true; return 0;
    case OPTION_TEXT: *(const char **)field = text; return 0;
    case OPTION_NAME:
    case OPTION_PATTERN:
        *(const char **)field = text;
        return *text ? 0 : refuse(option, "a name", text);
    case OPTION_CHOICE: return set_choice(option, text, field);
    case OPTION_COUNT: return set_count(option, text, field);
    case OPTION_SIZE: return set_size(option, text, field);
    case OPTION_SEED:
        return parse_whole(text, field) ? 0
                                        : refuse(option, "a whole number from 0 to 2^64 - 1", text);
    case OPTION_NUMBER:
        return parse_number(text, field) ? 0 : refuse(option, "a finite number, 0 or more", text);
    case OPTION_FRACTION: break;
    }
    bool is_fraction = parse_number(text, field) && *(double *)field < 1;
    return is_fraction ? 0 : refuse(option, "a number from 0 to below 1", text);
}

const struct option *find_option(const char *name) {
    for (int i = 0; i < option_count; i++)
        if (strcmp(option_table[i].name, name) == 0)
            return &option_table[i];
    return NULL;
}

/* What other tools call our options, which no edit distance would find. */
static const char *usual_synonym(const char *name) {
    static const struct preset synonyms[] = {
        {"learning-rate", "lr"}, {"learning_rate", "lr"}, {"layers", "depth"},
        {"output", "save"},      {"out", "save"},         {"checkpoint", "save"},
        {"continue", "resume"},  {"input", "data"},       {"tokens", "length"},
    };
    for (int i = 0; i < COUNT_OF(synonyms); i++)
        if (strcmp(synonyms[i].option, name) == 0)
            return synonyms[i].value;
    return name;
}

static int refuse_unknown(const struct command *command, const char *argument, const char *name) {
    struct guess guess = {.typed = usual_synonym(name)};
    for (int i = 0; i < option_count; i++)
        if (takes_option(command, &option_table[i]))
            guess_consider(&guess, option_table[i].name);
    int length = (int)strcspn(argument, "=");
    if (guess.best)
        return misuse("unknown option %.*s%s", length, argument, guess_phrase(&guess, "--").text);
    return misuse("unknown option %.*s; see %s --help", length, argument,
                  command_name(command).text);
}

/* Takes --name, --name=value or --name value, and moves *cursor past it. */
static int parse_option(const struct command *command, char ***cursor, struct settings *settings) {
    const char *argument = *(*cursor)++;
    if (strcmp(argument, "-h") == 0)
        argument = "--help";
    size_t dashes = strspn(argument, "-");
    if (dashes == 0 || argument[dashes] == '\0')
        return misuse("unexpected argument '%s'; see %s --help", argument,
                      command_name(command).text);
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(argument + dashes, "="),
                   argument + dashes);
    const struct option *option = dashes == 2 ? find_option(name) : NULL;
    if (!option || !takes_option(command, option))
        return refuse_unknown(command, argument, name);

    if (option->kind == OPTION_PATTERN && settings->given[option - option_table])
        return misuse("--%s is given twice: join its patterns with commas", name);
    settings->given[option - option_table] = true;
    const char *equals = strchr(argument, '=');
    if (option->kind == OPTION_FLAG)
        return equals ? misuse("--%s takes no value", name) : set_option(option, "", settings);
    if (equals)
        return set_option(option, equals + 1, settings);
    const char *value = **cursor;
    if (!value || (option->kind != OPTION_TEXT && strncmp(value, "--", 2) == 0))
        return misuse("--%s needs a value: --%s %s", name, name, option->placeholder);
    (*cursor)++;
    return set_option(option, value, settings);
}

/* After "--", even what starts with a dash is an operand. */
static int parse_words(const struct command *command, char **cursor, struct settings *settings) {
    int status = 0;
    bool has_options = true;
    settings->operands = cursor;
    while (*cursor && status == 0 && !settings->help) {
        if (command->operands && has_options && strcmp(*cursor, "--") == 0) {
            has_options = false;
            cursor++;
        } else if (command->operands && (!has_options || **cursor != '-')) {
            settings->operands[settings->operand_count++] = *cursor++;
        } else {
            status = parse_option(command, &cursor, settings);
        }
    }
    return status;
}

int parse_arguments(const struct command *command, char **arguments, struct settings *settings) {
    *settings =
        (struct settings){.command = command, .only_plans = strcmp(command->verb, "plan") == 0};
    int status = 0;
    for (int i = 0; i < option_count && status == 0; i++) {
        const char *fallback = default_of(command, &option_table[i]);
        if (fallback && takes_option(command, &option_table[i]))
            status = set_option(&option_table[i], fallback, settings);
    }
    if (status == 0)
        status = parse_words(command, arguments, settings);
    for (int i = 0; i < option_count && status == 0 && !settings->help; i++) {
        const struct option *option = &option_table[i];
        if (needs_option(command, option) && !settings->given[i])
            status = misuse("--%s %s is required; see %s --help", option->name, option->placeholder,
                            command_name(command).text);
    }
    if ((settings->budget > 0 || settings->offload) && !is_given(settings, &settings->memory))
        settings->memory = MEMORY_AUTO;
    if (settings->val_data && !is_given(settings, &settings->val_fraction))
        settings->val_fraction = 0;
    if (status == 0 && !settings->help && command->operands && settings->operand_count == 0)
        return misuse("%s needs at least one %s", command_name(command).text, command->operands);
    return status;
}
