/* Opens a dataset, checks and indexes it in one pass, and finds its pieces again. */
#include "data/dataset/dataset.h"

#include "io/text/decoder.h"
#include "neap/checkpoint.h"
#include "runtime/hash.h"
#include "runtime/options.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

DEFINE_OPTIONS(dataset, NEAP_DATASET_OPTIONS)

enum { MOST_BOOKMARKS = 1 << 16 };

static void destroy_dataset(struct resource *resource) {
    struct dataset *dataset = CONTAINER_OF(resource, struct dataset, resource);
    if (dataset->file)
        (void)fclose(dataset->file);
    free(dataset->path);
    free(dataset->index);
    free(dataset->raw.at);
    free(dataset->clean.at);
    free(dataset);
}

static void copy_to_temporary_file(struct dataset *dataset, struct decoder *decoder) {
    const char *bytes = NULL;
    dataset->file = tmpfile();
    bool is_written = dataset->file != NULL;
    for (int64_t count; is_written && (count = decoder_next(decoder, &bytes)) > 0;)
        is_written = fwrite(bytes, 1, (size_t)count, dataset->file) == (size_t)count;
    if (!is_written || fflush(dataset->file) != 0)
        fail_errno(dataset->ctx, dataset->path, "copy it to a temporary file");
}

/* Shuffling needs to seek, which only a file that is plain UTF-8 can do where it lies. */
static bool open_file(struct dataset *dataset, const char *path) {
    int64_t bytes = -1;
    int descriptor = open_file_or_pipe(dataset->ctx, path, &bytes);
    struct decoder *decoder = decoder_open(dataset->ctx, dataset->path,
                                           source_of(dataset->ctx, dataset->path, descriptor));
    if (!decoder)
        return false;
    if (bytes < 0 || strcmp(path, "-") == 0 || !decoder_is_verbatim(decoder))
        copy_to_temporary_file(dataset, decoder);
    else if (!(dataset->file = fopen(path, "rbe")))
        fail_errno(dataset->ctx, path, "open");
    decoder_close(decoder);
    return is_healthy(dataset->ctx);
}

static bool go_to(struct dataset *dataset, struct bookmark bookmark) {
    dataset->next = bookmark;
    dataset->open_arrays = 0;
    return fseeko(dataset->file, bookmark.offset, SEEK_SET) == 0 ||
           fail_errno(dataset->ctx, dataset->path, "seek");
}

static bool has_rows(struct dataset *dataset) {
    static const char *const names[] = {"*.json", "*.jsonl", "*.ndjson", "*.json.gz", "*.jsonl.gz"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (fnmatch(names[i], dataset->path, FNM_CASEFOLD) == 0)
            return true;
    return go_to(dataset, (struct bookmark){0, 1, 0}) && looks_like_rows(dataset);
}

static void note_piece(struct dataset *dataset, int64_t piece) {
    if (piece % dataset->spacing != 0)
        return;
    if (dataset->index_count == MOST_BOOKMARKS) {
        dataset->index_count /= 2;
        dataset->spacing *= 2;
        for (int64_t i = 0; i < dataset->index_count; i++)
            dataset->index[i] = dataset->index[2 * i];
    }
    dataset->index[dataset->index_count++] = dataset->next;
}

static void note_tokens(struct dataset *dataset, neap_tokens tokens) {
    dataset->shown.tokens += tokens.count;
    for (int64_t i = 0; i < tokens.count; i++)
        dataset->largest_id =
            tokens.ids[i] > dataset->largest_id ? tokens.ids[i] : dataset->largest_id;
}

static void note_length(struct dataset *dataset, int64_t length, int64_t line) {
    int place = RANKED_LENGTHS;
    for (; place > 0 && dataset->lengths[place - 1] < length; place--)
        if (place < RANKED_LENGTHS)
            dataset->lengths[place] = dataset->lengths[place - 1];
    if (place < RANKED_LENGTHS)
        dataset->lengths[place] = length;
    dataset->longest_line = place == 0 ? line : dataset->longest_line;
    dataset->shown.longest = dataset->lengths[0];
}

int64_t longest_together(const struct dataset *dataset, int64_t count) {
    int64_t sum = count > RANKED_LENGTHS
                      ? (count - RANKED_LENGTHS) * dataset->lengths[RANKED_LENGTHS - 1]
                      : 0;
    for (int64_t i = 0; i < count && i < RANKED_LENGTHS; i++)
        sum += dataset->lengths[i];
    return sum;
}

static void scan_rows(struct dataset *dataset, int64_t context) {
    neap_dataset *shown = &dataset->shown;
    for (int64_t line = 0;; shown->conversations++) {
        note_piece(dataset, shown->conversations);
        if (!read_row(dataset, &line) || !encode_row(dataset, line, &shown->fingerprint))
            break;
        neap_tokens tokens = tokenizer_result(dataset->tokenizer);
        note_tokens(dataset, tokens);
        note_length(dataset, tokens.count, line);
        if (tokens.count - 1 > context)
            FAIL_FILE(dataset, TOO_LONG, line, tokens.count, context);
    }
    if (dataset->open_arrays > 0)
        FAIL_FILE(dataset, "is cut off at line %" PRId64 ": its array has no end",
                  dataset->next.line);
}

/* The fingerprint goes token by token, since the stretches move with the line endings. */
static void scan_text(struct dataset *dataset) {
    for (int64_t piece = 0;; piece++) {
        note_piece(dataset, piece);
        encoding_clear(&dataset->tokenizer->result);
        if (!encode_stretch(dataset))
            break;
        neap_tokens tokens = tokenizer_result(dataset->tokenizer);
        note_tokens(dataset, tokens);
        for (int64_t i = 0; i < tokens.count; i++)
            dataset->shown.fingerprint =
                hash_number(dataset->shown.fingerprint, (uint64_t)tokens.ids[i]);
    }
}

static void scan(struct dataset *dataset, int64_t context) {
    dataset->has_rows = has_rows(dataset);
    dataset->spacing = 1;
    dataset->index = host_allocate(dataset->ctx, MOST_BOOKMARKS, sizeof *dataset->index);
    if (!dataset->index || !go_to(dataset, (struct bookmark){0, 1, 0}))
        return;
    if (dataset->has_rows)
        scan_rows(dataset, context);
    else
        scan_text(dataset);
    if (dataset->shown.tokens == 0)
        FAIL_FILE(dataset, dataset->has_rows ? "has no rows" : "is empty");
}

const neap_dataset *neap_open_dataset_with(neap_tokenizer *tokenizer, const char *path,
                                           const neap_dataset_options *given) {
    neap_ctx *ctx = tokenizer ? tokenizer->ctx : NULL;
    neap_dataset_options options;
    if (!path || !*path)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a dataset's path cannot be %s", path ? "empty" : "NULL");
    if (!is_healthy(ctx) || !path || !read_dataset_options(ctx, given, &options))
        return NULL;
    struct dataset *dataset = host_allocate(ctx, 1, sizeof *dataset);
    if (!dataset)
        return NULL;
    *dataset = (struct dataset){.tokenizer = tokenizer, .ctx = ctx};
    context_own(ctx, &dataset->resource, destroy_dataset);
    dataset->path = host_duplicate(ctx, name_of_input(path));
    if (dataset->path && open_file(dataset, path))
        scan(dataset, options.context);
    if (is_healthy(ctx))
        return &dataset->shown;
    context_destroy(ctx, &dataset->resource);
    return NULL;
}

/* To the last piece that is known to start at or before that row or token. */
static bool go_before(struct dataset *dataset, int64_t wanted) {
    int64_t low = 0, high = dataset->index_count;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(dataset->index[middle].before <= wanted ? &low : &high) = middle;
    }
    bool is_nearer =
        dataset->next.before <= wanted && dataset->next.before > dataset->index[low].before;
    return go_to(dataset, is_nearer ? dataset->next : dataset->index[low]);
}

static bool check_range(const struct dataset *dataset, bool wants_rows, int64_t first,
                        int64_t count) {
    int64_t total = wants_rows ? dataset->shown.conversations : dataset->shown.tokens;
    if (wants_rows != dataset->has_rows)
        return FAIL_ARGUMENT(dataset, wants_rows ? "is plain text, with no conversations"
                                                 : "has conversations, and is no plain text");
    return is_healthy(dataset->ctx) &&
           ((first >= 0 && count >= 0 && count <= total - first) ||
            fail_at(dataset->ctx, dataset->path, NEAP_ERROR_INDEX,
                    "has %" PRId64 " %s, and no %" PRId64 " from number %" PRId64, total,
                    wants_rows ? "conversations" : "tokens", count, first));
}

static neap_tokens refuse_change(const struct dataset *dataset) {
    FAIL_FILE(dataset, "has changed since it was opened");
    return (neap_tokens){0};
}

neap_tokens neap_read_conversation(const neap_dataset *shown, int64_t index) {
    struct dataset *dataset = shown ? dataset_of(shown) : NULL;
    if (!dataset || !check_range(dataset, true, index, 1) || !go_before(dataset, index))
        return (neap_tokens){0};
    int64_t line = 0;
    while (dataset->next.before <= index)
        if (!read_row(dataset, &line))
            return refuse_change(dataset);
    encode_row(dataset, line, &(uint64_t){0});
    neap_tokens tokens = tokenizer_result(dataset->tokenizer);
    return tokens.count <= shown->longest ? tokens : refuse_change(dataset);
}

neap_tokens neap_read_tokens(const neap_dataset *shown, int64_t first, int64_t count) {
    struct dataset *dataset = shown ? dataset_of(shown) : NULL;
    if (!dataset || !check_range(dataset, false, first, count) || !go_before(dataset, first))
        return (neap_tokens){0};
    int64_t start = 0;
    do {
        if (dataset->next.before <= first) {
            encoding_clear(&dataset->tokenizer->result);
            start = dataset->next.before;
        }
        if (count == 0 || !encode_stretch(dataset))
            return count == 0 ? (neap_tokens){0} : refuse_change(dataset);
    } while (dataset->next.before < first + count);
    return (neap_tokens){ids_in(&dataset->tokenizer->result.ids) + (first - start), NULL, count};
}
