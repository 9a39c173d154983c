/* Reads files of sentence pairs: a source and a target in each row. */
#include "neap/text.h"

#include "data/columns.h"
#include "io/access.h"
#include "runtime/context.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(pairs, NEAP_PAIRS_OPTIONS)

/* A pair is one allocation, which starts with its source. */
struct owned_pairs {
    struct resource resource;
    neap_pairs pairs;
    char **sources, **targets;
    int64_t *lines;
};

/* Even between tabs, a spreadsheet puts some cells in quotes, and doubles those inside. */
enum quoting { BARE, BARE_WITH_COMMA, WRAPPED, WRAPPED_WITH_COMMA, DOUBLED, OTHER, QUOTING_COUNT };

struct reading {
    neap_ctx *ctx;
    const char *path;
    neap_pairs_options options;
    struct owned_pairs *owned;
    struct columns columns;
    int64_t quotings[QUOTING_COUNT]; /* how many sentences between tabs have each */
};

static enum quoting quoting_of(const char *sentence) {
    bool has_comma = strpbrk(sentence, ",;") != NULL;
    if (!strchr(sentence, '"'))
        return strchr(sentence, ',') ? BARE_WITH_COMMA : BARE;
    if (sentence[0] != '"')
        return OTHER;
    enum quoting quoting = has_comma ? WRAPPED_WITH_COMMA : WRAPPED;
    const char *quote = strchr(sentence + 1, '"');
    for (; quote && quote[1] == '"'; quote = strchr(quote + 2, '"'))
        quoting = DOUBLED;
    return quote && quote[1] == '\0' ? quoting : OTHER;
}

/* A sentence can be a quotation, so only the whole file tells whose the quotes are. */
static bool has_spreadsheet_quotes(const int64_t count[QUOTING_COUNT]) {
    bool wraps_all = count[BARE] + count[BARE_WITH_COMMA] == 0;
    bool wraps_commas = count[WRAPPED] + count[BARE_WITH_COMMA] == 0;
    return count[WRAPPED] + count[WRAPPED_WITH_COMMA] + count[DOUBLED] > 0 && count[OTHER] == 0 &&
           (count[DOUBLED] > 0 || wraps_all || wraps_commas);
}

static void unquote(char *sentence) {
    if (sentence[0] != '"')
        return;
    for (const char *from = sentence + 1; from[1]; from += *from == '"' ? 2 : 1)
        *sentence++ = *from;
    *sentence = '\0';
}

/* Returns the length of the longest. */
static int64_t finish_column(const struct reading *reading, char **sentences) {
    int64_t longest = 0;
    for (int64_t i = 0; i < reading->owned->pairs.count; i++) {
        if (has_spreadsheet_quotes(reading->quotings))
            unquote(sentences[i]);
        int64_t length = neap_text_length(sentences[i]);
        longest = length > longest ? length : longest;
    }
    return longest;
}

static bool check_sentence(struct reading *reading, const struct row *row, int side) {
    const char *sentence = row->cells[reading->columns.at[side]];
    const char *role = side == SOURCE ? "source" : "target";
    int64_t length = neap_text_length(sentence);
    if (length > reading->options.max_length)
        return FAIL_FILE(reading,
                         "line %" PRId64 " has a %s of %" PRId64
                         " characters, and the limit is %" PRId64,
                         row->line, role, length, reading->options.max_length);
    if (row->separator == '\t')
        reading->quotings[quoting_of(sentence)]++;
    return !strpbrk(sentence, "\t\n") ||
           FAIL_FILE(reading, "line %" PRId64 " has a tab or a line break in its %s, read as CSV",
                     row->line, role);
}

static bool make_room(neap_ctx *ctx, struct owned_pairs *owned) {
    size_t count = (size_t)owned->pairs.count;
    char **sources = host_grow(ctx, owned->sources, count, sizeof *sources);
    char **targets = host_grow(ctx, owned->targets, count, sizeof *targets);
    int64_t *lines = host_grow(ctx, owned->lines, count, sizeof *lines);
    owned->sources = sources ? sources : owned->sources;
    owned->targets = targets ? targets : owned->targets;
    owned->lines = lines ? lines : owned->lines;
    return sources && targets && lines;
}

static bool has_columns(const struct reading *reading, const struct row *row) {
    const int *at = reading->columns.at;
    int last = at[SOURCE] > at[TARGET] ? at[SOURCE] : at[TARGET];
    if (row->count == 1)
        return FAIL_FILE(reading, "line %" PRId64 " has no tab%s between a source and a target%s",
                         row->line, reading->owned->pairs.count ? "" : " or comma",
                         reading->owned->pairs.count ? "" : "; .skip_lines passes over a title");
    return last < row->count ||
           FAIL_FILE(reading, "line %" PRId64 " has %d columns, but .columns wants column %d",
                     row->line, row->count, last + 1);
}

static bool add_pair(struct reading *reading, const struct row *row) {
    if (!has_columns(reading, row))
        return false;
    const char *source = row->cells[reading->columns.at[SOURCE]];
    const char *target = row->cells[reading->columns.at[TARGET]];
    if (is_blank_cell(source) && is_blank_cell(target))
        return true;
    struct owned_pairs *owned = reading->owned;
    if (!check_sentence(reading, row, SOURCE) || !check_sentence(reading, row, TARGET) ||
        !make_room(reading->ctx, owned))
        return false;
    size_t source_bytes = strlen(source) + 1, target_bytes = strlen(target) + 1;
    char *copy = host_allocate(reading->ctx, source_bytes + target_bytes, 1);
    if (!copy)
        return false;
    int64_t index = owned->pairs.count++;
    owned->sources[index] = memcpy(copy, source, source_bytes);
    owned->targets[index] = memcpy(copy + source_bytes, target, target_bytes);
    owned->lines[index] = row->line;
    columns_survey(&reading->columns, row);
    return true;
}

static void read_rows(struct reading *reading, struct rows *rows) {
    const struct row *row = rows_next(rows);
    if (!row || !columns_choose(&reading->columns, reading->options.columns, row))
        return;
    if (reading->columns.has_header)
        row = rows_next(rows);
    while (row && add_pair(reading, row) &&
           reading->owned->pairs.count < reading->options.max_pairs)
        row = rows_next(rows);
}

static bool read_pairs(struct reading *reading) {
    const neap_pairs_options *options = &reading->options;
    struct rows *rows =
        rows_open(reading->ctx, reading->path, options->skip_lines, options->max_bytes);
    if (!rows)
        return false;
    read_rows(reading, rows);
    rows_close(rows);
    neap_pairs *pairs = &reading->owned->pairs;
    pairs->sources = (const char *const *)reading->owned->sources;
    pairs->targets = (const char *const *)reading->owned->targets;
    pairs->lines = reading->owned->lines;
    pairs->longest_source = finish_column(reading, reading->owned->sources);
    pairs->longest_target = finish_column(reading, reading->owned->targets);
    if (pairs->count == 0)
        return FAIL_FILE(reading, "has no pairs: each is a line of a source, a tab and a target");
    return is_healthy(reading->ctx) && columns_check(&reading->columns) &&
           (options->no_header || reading->columns.has_header ||
            check_first_pair(&reading->columns, pairs->lines[0], pairs->sources[0],
                             pairs->targets[0]));
}

static void destroy_pairs(struct resource *resource) {
    struct owned_pairs *owned = CONTAINER_OF(resource, struct owned_pairs, resource);
    for (int64_t i = 0; i < owned->pairs.count; i++)
        free(owned->sources[i]);
    free(owned->sources);
    free(owned->targets);
    free(owned->lines);
    free(owned);
}

const neap_pairs *neap_read_pairs_with(neap_ctx *ctx, const char *path,
                                       const neap_pairs_options *given) {
    static const neap_pairs none = {0};
    struct reading reading = {.ctx = ctx, .path = path, .columns = {.ctx = ctx, .path = path}};
    if (!is_healthy(ctx) || !read_pairs_options(ctx, given, &reading.options))
        return &none;
    if (!path || !path[0] || reading.options.max_pairs < 1 || reading.options.skip_lines < 0) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "read_pairs wants a path, a .max_pairs of 1 or more, and a .skip_lines of 0 or more");
        return &none;
    }
    reading.owned = host_allocate(ctx, 1, sizeof *reading.owned);
    if (!reading.owned)
        return &none;
    if (!read_pairs(&reading)) {
        destroy_pairs(&reading.owned->resource);
        return &none;
    }
    context_own(ctx, &reading.owned->resource, destroy_pairs);
    return &reading.owned->pairs;
}
