/* Reads a normalizer and a pre-tokenizer as a few kinds of step, and refuses the rest by name. */
#include "data/tokenizer/pipeline.h"

#include "runtime/context.h"

#include <stdlib.h>
#include <utf8proc.h>

struct reading {
    struct pipeline *pipeline;
    const struct document *file;
};

static bool add_step(struct reading reading, struct step step, struct string text) {
    enum { LONGEST_TEXT = 8, MOST_REPLACEMENTS = 3 }; /* each may multiply a text's length */
    struct pipeline *pipeline = reading.pipeline;
    if (pipeline->count == MOST_STEPS || text.length > LONGEST_TEXT) {
        pattern_free(step.pattern);
        return FAIL_FILE(reading.file,
                         "has more than the limit of %d steps, or one that adds more than %d bytes",
                         MOST_STEPS, LONGEST_TEXT);
    }
    int rewrites = step.kind == STEP_REPLACE;
    for (int i = 0; i < pipeline->count; i++)
        rewrites += pipeline->steps[i].kind == STEP_REPLACE;
    if (rewrites > MOST_REPLACEMENTS)
        FAIL_FILE(reading.file, "has more than the limit of %d replacements", MOST_REPLACEMENTS);
    pipeline->steps[pipeline->count] = step;
    bytes_append(pipeline->ctx, &pipeline->steps[pipeline->count++].text, text.at, text.length);
    return is_healthy(pipeline->ctx);
}

static bool add_split(struct reading reading, struct string source, bool is_literal,
                      enum behavior behavior) {
    struct step step = {STEP_SPLIT, .pattern = pattern_compile(reading.file, source, is_literal),
                        .behavior = behavior};
    return add_step(reading, step, string_of(""));
}

static bool add_prefix(struct reading reading, struct string prefix, enum place last_place,
                       bool never_doubles) {
    return add_step(
        reading,
        (struct step){STEP_PREFIX, .last_place = last_place, .never_doubles = never_doubles},
        prefix);
}

static struct pattern *pattern_in(struct reading reading, const json_t *step) {
    const json_t *pattern = member_of(step, "pattern"), *literal = member_of(pattern, "String");
    return pattern_compile(reading.file,
                           literal ? json_as_string(literal) : string_member(pattern, "Regex"),
                           literal != NULL);
}

static bool read_normalizer(struct reading reading, const json_t *step, struct string type) {
    if (string_is(type, "Prepend"))
        return add_prefix(reading, string_member(step, "prepend"), AFTER_TOKEN, false);
    if (string_is(type, "Replace"))
        return add_step(reading, (struct step){STEP_REPLACE, .pattern = pattern_in(reading, step)},
                        string_member(step, "content"));
    bool composes = string_is(type, "NFC") || string_is(type, "NFKC");
    if (!composes && !string_is(type, "NFD") && !string_is(type, "NFKD"))
        return FAIL_FILE(reading.file, "has the normalizer '%.*s', which neap lacks", SHOWN(type));
    int form = UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
               (type.at[2] == 'K' ? UTF8PROC_COMPAT : 0);
    return add_step(reading, (struct step){STEP_UNICODE_FORM, .form = form}, string_of(""));
}

static bool read_split(struct reading reading, const json_t *step) {
    static const char *const names[] = {"Isolated", "Removed", "Contiguous", "MergedWithPrevious",
                                        "MergedWithNext"};
    struct string name = string_member(step, "behavior");
    for (int i = 0; i < COUNT_OF(names); i++)
        if (string_is(name, names[i]))
            return add_step(reading,
                            (struct step){STEP_SPLIT, .pattern = pattern_in(reading, step),
                                          .behavior = (enum behavior)i,
                                          .inverts = flag_member(step, "invert", false)},
                            string_of(""));
    return FAIL_FILE(reading.file, "splits with the behavior '%.*s', which neap lacks",
                     SHOWN(name));
}

static bool read_metaspace(struct reading reading, const json_t *step) {
    struct string mark = string_member(step, "replacement");
    struct string scheme = string_member(step, "prepend_scheme");
    struct step replace = {STEP_REPLACE,
                           .pattern = pattern_compile(reading.file, string_of(" "), true)};
    bool has_prefix = flag_member(step, "add_prefix_space", true) && !string_is(scheme, "never");
    return add_step(reading, replace, mark) &&
           (!has_prefix ||
            add_prefix(reading, mark, string_is(scheme, "first") ? AT_START : AFTER_TOKEN, true)) &&
           (!flag_member(step, "split", true) || add_split(reading, mark, true, MERGED_WITH_NEXT));
}

static bool read_pre_tokenizer(struct reading reading, const json_t *step, struct string type) {
    if (reading.pipeline->is_byte_level)
        return FAIL_FILE(reading.file,
                         "has the pre-tokenizer '%.*s' after ByteLevel, where neap takes none",
                         SHOWN(type));
    if (string_is(type, "Split"))
        return read_split(reading, step);
    if (string_is(type, "Metaspace"))
        return read_metaspace(reading, step);
    if (string_is(type, "Digits"))
        return add_split(
            reading,
            string_of(flag_member(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+"), false,
            ISOLATED);
    if (!string_is(type, "ByteLevel"))
        return FAIL_FILE(reading.file, "has the pre-tokenizer '%.*s', which neap lacks",
                         SHOWN(type));
    reading.pipeline->is_byte_level = true;
    return (!flag_member(step, "add_prefix_space", true) ||
            add_prefix(reading, string_of(" "), AFTER_TOKEN, true)) &&
           (!flag_member(step, "use_regex", true) ||
            add_split(reading, string_of(GPT2_PATTERN), false, ISOLATED));
}

typedef bool step_reader(struct reading reading, const json_t *step, struct string type);

/* `list` is the member of a Sequence that has its steps. */
static bool read_steps(struct reading reading, const json_t *step, const char *list,
                       step_reader *read) {
    struct string type = string_member(step, "type");
    if (!string_is(type, "Sequence"))
        return !step || read(reading, step, type);
    for (size_t i = 0; i < json_array_size(member_of(step, list)); i++)
        if (!read_steps(reading, json_array_get(member_of(step, list), i), list, read))
            return false;
    return true;
}

bool pipeline_read(struct pipeline *pipeline, const struct document *file) {
    struct reading reading = {pipeline, file};
    *pipeline = (struct pipeline){.ctx = file->ctx};
    if (!read_steps(reading, member_of(file->json, "normalizer"), "normalizers", read_normalizer))
        return false;
    pipeline->normalizers = pipeline->count;
    return read_steps(reading, member_of(file->json, "pre_tokenizer"), "pretokenizers",
                      read_pre_tokenizer);
}

void pipeline_free(struct pipeline *pipeline) {
    for (struct step *step = pipeline->steps; step < pipeline->steps + pipeline->count; step++) {
        pattern_free(step->pattern);
        free(step->text.at);
        free(step->output.at);
    }
    free(pipeline->normalized.at);
}
