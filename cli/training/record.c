/* Writes options as text, and reads them back through the parser of arguments. */
#include "training/record.h"

#include "command.h"
#include "options/spelling.h"
#include "output/output.h"
#include "training/optimizer.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define KEY_PREFIX "option."

static const char *number_text(double value, char text[RECORD_TEXT_BYTES]) {
    (void)snprintf(text, RECORD_TEXT_BYTES, "%.*g", DBL_DIG, value);
    if (strtod(text, NULL) != value)
        (void)snprintf(text, RECORD_TEXT_BYTES, "%.*g", DBL_DECIMAL_DIG, value);
    return text;
}

const char *value_text(const struct option *option, const struct settings *settings,
                       char text[RECORD_TEXT_BYTES]) {
    const void *field = (const char *)settings + option->offset;
    switch (option->kind) {
    case OPTION_FLAG: return *(const bool *)field ? "true" : NULL;
    case OPTION_TEXT:
    case OPTION_NAME:
    case OPTION_PATTERN: return *(const char *const *)field;
    case OPTION_CHOICE: return option->choices[*(const int *)field];
    case OPTION_NUMBER:
    case OPTION_FRACTION: return number_text(*(const double *)field, text);
    case OPTION_COUNT:
    case OPTION_SIZE:
    case OPTION_SEED: break;
    }
    (void)snprintf(text, RECORD_TEXT_BYTES, "%" PRIu64, *(const uint64_t *)field);
    return text;
}

static void mark_given(struct settings *settings, const void *field) {
    settings->given[option_at(settings, field) - option_table] = true;
}

/* The settings, with the defaults that follow from other options spelt out. */
static struct settings spelt_out(const struct settings *settings, int64_t steps) {
    struct settings whole = *settings;
    neap_optim_options optimizer = optimizer_options(settings, steps);
    whole.steps = steps;
    whole.lr = optimizer.lr;
    whole.weight_decay = optimizer.weight_decay;
    whole.lora_alpha = settings->lora_alpha > 0 ? settings->lora_alpha : (double)settings->lora;
    mark_given(&whole, &whole.steps);
    mark_given(&whole, &whole.weight_decay);
    return whole;
}

void record_options(struct record *record, const struct settings *settings, int64_t steps) {
    struct settings whole = spelt_out(settings, steps);
    record->count = 0;
    for (int i = 0; i < option_count; i++) {
        const struct option *option = &option_table[i];
        if (option->on_resume == RESUME_FORGETS || !takes_option(settings->command, option))
            continue;
        const char *value = value_text(option, &whole, record->values[i]);
        bool may_be_zero = whole.given[i] || default_of(settings->command, option);
        bool is_zero = option->kind == OPTION_CHOICE ? value == option->choices[0]
                                                     : value && strcmp(value, "0") == 0;
        if (!value || (is_zero && !may_be_zero))
            continue;
        (void)snprintf(record->keys[i], sizeof record->keys[i], KEY_PREFIX "%s", option->name);
        record->items[record->count++] = (neap_metadata){record->keys[i], value};
    }
}

/* "with --lr 0.1", "with --no-shuffle" or "without --lora". */
static struct phrase phrase_for(const struct option *option, const char *value) {
    struct phrase phrase;
    bool has_value = value && option->kind != OPTION_FLAG;
    (void)snprintf(phrase.text, sizeof phrase.text, "%s --%s%s%s", value ? "with" : "without",
                   option->name, has_value ? " " : "", has_value ? value : "");
    return phrase;
}

static int check_given(const struct option *option, const char *saved,
                       const struct settings *settings) {
    char text[RECORD_TEXT_BYTES];
    const char *given = value_text(option, settings, text);
    if (option->on_resume == RESUME_MAY_CHANGE || (saved && strcmp(saved, given) == 0))
        return 0;
    if (option->on_resume == RESUME_FIXES)
        return failure("%s: was saved %s, and cannot be resumed %s; leave that option out, or "
                       "start a new run from its weights with --init",
                       settings->resume, phrase_for(option, saved).text,
                       phrase_for(option, given).text);
    warning("%s was saved %s; %s, the run may round differently from an unbroken one",
            settings->resume, phrase_for(option, saved).text, phrase_for(option, given).text);
    return 0;
}

static int adopt(const struct option *option, const char *saved, struct settings *settings) {
    char **copy = &settings->resumed.texts[option - option_table];
    *copy = strdup(saved);
    if (!*copy)
        return failure("the host has no memory");
    settings->given[option - option_table] = true;
    return set_option(option, *copy, settings) == 0
               ? 0
               : failure("%s: is damaged: it records that option", settings->resume);
}

static int check_known(const neap_file *file, const struct settings *settings) {
    neap_metadata item;
    for (int64_t i = 0; neap_file_list_metadata(file, i, &item); i++) {
        if (strncmp(item.key, KEY_PREFIX, strlen(KEY_PREFIX)) != 0)
            continue;
        const struct option *option = find_option(item.key + strlen(KEY_PREFIX));
        if (!option || option->on_resume == RESUME_FORGETS ||
            !takes_option(settings->command, option))
            return failure("%s: was saved with --%s, which neap %s cannot resume with",
                           settings->resume, item.key + strlen(KEY_PREFIX), neap_version());
    }
    return 0;
}

int64_t recorded_steps(const neap_file *file) {
    const char *steps = neap_file_metadata(file, KEY_PREFIX "steps");
    return steps ? strtoll(steps, NULL, 10) : -1;
}

int adopt_options(const neap_file *file, struct settings *settings) {
    int status = check_known(file, settings);
    for (int i = 0; i < option_count && status == 0; i++) {
        const struct option *option = &option_table[i];
        char key[RECORD_TEXT_BYTES];
        (void)snprintf(key, sizeof key, KEY_PREFIX "%s", option->name);
        const char *saved = neap_file_metadata(file, key);
        bool gives_way = option == option_at(settings, &settings->steps) &&
                         is_given(settings, &settings->epochs);
        if (settings->given[i] && option->on_resume != RESUME_FORGETS)
            status = check_given(option, saved, settings);
        else if (saved && !gives_way)
            status = adopt(option, saved, settings);
    }
    return status;
}
