/* The command's options and sizes. What is accepted is within its option's range. */
#include "tests/fuzz/arguments.h"

#include "cli/command.h"
#include "cli/output/output.h"
#include "cli/training/record.h"

#include <math.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

/* In place of the real ones, which would bring in every workload. */
static const struct command trainer = {.verb = "train", .model = "any", .audience = FOR_ALL};
static const struct command planner = {
    .verb = "plan", .audience = FOR_TRAIN | FOR_LM, .needs_no_data = true};
static const struct command translator = {
    .verb = "translate", .operands = "TEXT", .audience = FOR_TRANSLATE};
const struct command *const commands[] = {&trainer, &planner, &translator, NULL};

static struct {
    FILE *original;
    char *text;
    size_t length;
} messages;

static void catch_messages(void) {
    messages.original = stderr;
    stderr = open_memstream(&messages.text, &messages.length);
}

/* Returns whether there were any. They must be text that cannot steer a terminal. */
static bool check_messages(void) {
    (void)fclose(stderr);
    stderr = messages.original;
    REQUIRE(neap_text_length(messages.text) >= 0 && !strchr(messages.text, '\x1B'));
    free(messages.text);
    return messages.length > 0;
}

static bool parse(const struct command *command, char **arguments, struct settings *settings) {
    catch_messages();
    int status = parse_arguments(command, arguments, settings);
    REQUIRE(status == (check_messages() ? STATUS_MISUSE : 0));
    return status == 0;
}

static bool is_in_range(const struct option *option, const void *field) {
    const int64_t *whole = field;
    const double *number = field;
    switch (option->kind) {
    case OPTION_COUNT: return *whole >= option->least && *whole <= option->most;
    case OPTION_SIZE: return *whole >= NEAP_MIN_BUDGET && *whole <= NEAP_MAX_BUDGET;
    case OPTION_NUMBER: return isfinite(*number) && *number >= 0;
    case OPTION_FRACTION: return *number >= 0 && *number < 1;
    case OPTION_CHOICE: return option->choices[*(const int *)field] != NULL;
    case OPTION_NAME:
    case OPTION_PATTERN: return strlen(*(const char *const *)field) > 0;
    default: return true;
    }
}

static void check_ranges(const struct settings *settings) {
    for (int i = 0; i < option_count; i++)
        if (settings->given[i])
            REQUIRE(is_in_range(&option_table[i], (const char *)settings + option_table[i].offset));
}

static struct settings settings_of_a_run(void) {
    struct settings settings;
    REQUIRE(parse(&trainer,
                  (char *[]){"--data=x", "--model=x", "--out=x", "--resume=x", "--threads=1", NULL},
                  &settings));
    return settings;
}

void write_recorded_options(neap_ctx *ctx, const char *path) {
    struct settings settings = settings_of_a_run();
    struct record record;
    record_options(&record, &settings, 1);
    neap_save_tensors(ctx, path, NULL, 0, .metadata = record.items, .metadata_count = record.count);
}

void check_recorded_options(const neap_file *file) {
    struct settings settings = settings_of_a_run();
    catch_messages();
    int status = adopt_options(file, &settings);
    REQUIRE(check_messages() || status == 0);
    if (status == 0)
        check_ranges(&settings);
    for (int i = 0; i < option_count; i++)
        free(settings.resumed.texts[i]);
}

/* Zeros part the arguments. Each has its own allocation, so that reading past one is seen. */
static void run_options(struct input input) {
    char **words = calloc(input.count + 1, sizeof *words);
    char **arguments = calloc(input.count + 1, sizeof *arguments);
    size_t count = 0;
    for (size_t at = 0; at < input.count; at += strlen(words[count++]) + 1)
        words[count] = strndup((const char *)input.bytes + at, input.count - at);
    for (const struct command *const *command = commands; *command; command++) {
        struct settings settings;
        if (!parse(*command, memcpy(arguments, words, count * sizeof *words), &settings))
            continue;
        REQUIRE((size_t)settings.operand_count <= count);
        check_ranges(&settings);
    }
    for (size_t i = 0; i < count; i++)
        free(words[i]);
    free(words);
    free(arguments);
}

static void write_option_seeds(neap_ctx *ctx) {
    for (const struct option *option = option_table; option < option_table + option_count;
         option++) {
        const char *value = option->fallback ? option->fallback : "8192";
        char text[128];
        int length = snprintf(text, sizeof text, "--data=x%c--%s%c%s", '\0', option->name, '\0',
                              option->kind == OPTION_FLAG ? "--json" : value);
        write_seed(option->name, (struct input){(const uint8_t *)text, (size_t)length});
    }
    write_seed("operands", LITERAL("--model=x\0Go.\0--\0-h"));
}

/* What docs/command.md says that a size is, read another way; or -1. */
static long double size_by_the_manual(const char *text) {
    static regex_t grammar;
    if (grammar.re_nsub == 0)
        REQUIRE(regcomp(&grammar,
                        "^\\+?([0-9]+\\.?[0-9]*|\\.[0-9]+)(e[-+]?[0-9]+)? ?([kmgtp]i?)?(b?)$",
                        REG_EXTENDED | REG_ICASE) == 0);
    regmatch_t parts[5];
    if (regexec(&grammar, text, 5, parts, 0) != 0)
        return -1;
    long double bytes = strtold(text, NULL);
    regmatch_t prefix = parts[3], suffix = parts[4];
    bool is_decimal = prefix.rm_eo - prefix.rm_so == 1 && suffix.rm_eo > suffix.rm_so;
    for (const char *letter = "kmgtp"; prefix.rm_so >= 0; letter++) {
        bytes *= is_decimal ? 1000 : 1024;
        if (strncasecmp(letter, text + prefix.rm_so, 1) == 0)
            break;
    }
    return bytes;
}

static void run_sizes(struct input input) {
    char *argument = NULL;
    REQUIRE(asprintf(&argument, "--budget=%.*s", (int)input.count, input.bytes) > 0);
    long double expected = size_by_the_manual(strchr(argument, '=') + 1);
    struct settings settings;
    if (parse(&planner, (char *[]){argument, NULL}, &settings))
        REQUIRE(expected > 0 && fabsl(expected - (long double)settings.budget) < 1);
    else /* only a fraction of a byte can spoil one that is in range */
        REQUIRE(expected < NEAP_MIN_BUDGET || expected > NEAP_MAX_BUDGET ||
                expected != floorl(expected));
    free(argument);
}

static void write_size_seeds(neap_ctx *ctx) {
    for (int64_t bytes = 5000; bytes < NEAP_MAX_BUDGET; bytes *= 900) {
        struct figure size = bytes_figure((double)bytes);
        write_seed(size.text, (struct input){(const uint8_t *)size.text, strlen(size.text)});
    }
    write_seed("plain", LITERAL("67108864"));
    write_seed("decimal", LITERAL("1.5e1GB"));
}

const struct target options_target = {"options", write_option_seeds, run_options};
const struct target sizes_target = {"sizes", write_size_seeds, run_sizes};
