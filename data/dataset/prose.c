/* Tokenizes plain text a stretch at a time, with the tokens that it would have as a whole. Each cut
 * is tried out first, so this needs to know nothing of the tokenizer. */
#include "data/dataset/dataset.h"

#include "io/text/decoder.h"
#include "io/text/utf8.h"

#include <inttypes.h>
#include <unistd.h>

enum { SHORTEST_STRETCH = 1 << 14, LONGEST_STRETCH = 1 << 20, MARGIN = 128, MOST_TRIALS = 32 };

/* With LF for CRLF. */
static bool encode_part(struct dataset *dataset, struct string text, enum place place,
                        struct encoding *encoding) {
    dataset->clean.length = 0;
    return bytes_append_replacing(dataset->ctx, &dataset->clean, text, string_of("\r\n"),
                                  string_of("\n")) &&
           tokenizer_encode(dataset->tokenizer, string_in(&dataset->clean), place, false, encoding);
}

static size_t start_of_character(struct string text, size_t at) {
    while (at > 0 && at < text.length && is_continuation(text.at[at]))
        at--;
    return at;
}

static bool is_harmless_cut(struct dataset *dataset, struct string text, size_t cut) {
    struct encoding *trial = &dataset->tokenizer->trial;
    size_t first = start_of_character(text, cut - MARGIN),
           end = start_of_character(text, cut + MARGIN);
    encoding_clear(trial);
    encode_part(dataset, substring(text, first, end), AFTER_TEXT, trial);
    size_t whole = trial->ids.length;
    encode_part(dataset, substring(text, first, cut), AFTER_TEXT, trial);
    encode_part(dataset, substring(text, cut, end), AFTER_TEXT, trial);
    struct string ids = string_in(&trial->ids);
    return same_string(substring(ids, 0, whole), substring(ids, whole, ids.length));
}

static bool is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

/* In the second half of the text, or 0. A word may hang together for longer than a trial sees, so
 * a cut inside one is the last resort. */
static size_t find_cut(struct dataset *dataset, struct string text, bool is_last_resort) {
    int trials = 0;
    for (size_t cut = text.length - MARGIN; cut > text.length / 2 && trials < MOST_TRIALS; cut--) {
        bool is_candidate = is_last_resort
                                ? !is_continuation(text.at[cut])
                                : (is_space(text.at[cut]) && !is_space(text.at[cut - 1])) ||
                                      (text.at[cut - 1] == '\n' && !is_space(text.at[cut]));
        if (is_candidate && is_harmless_cut(dataset, text, cut))
            return cut;
        trials += is_candidate;
    }
    return is_last_resort ? start_of_character(text, text.length - MARGIN) : 0;
}

static int64_t count_lines(struct string text) {
    int64_t lines = 0;
    for (size_t i = 0; i < text.length; i++)
        lines += text.at[i] == '\n';
    return lines;
}

/* Up to that many bytes, as whole characters. Says whether they are the last. */
static struct string read_text(struct dataset *dataset, size_t most, bool *is_last) {
    struct bytes *raw = &dataset->raw;
    raw->length = 0;
    *is_last = true;
    if (!bytes_reserve(dataset->ctx, raw, most))
        return string_of("");
    if (fseeko(dataset->file, dataset->next.offset, SEEK_SET) == 0)
        raw->length = fread(raw->at, 1, most, dataset->file);
    if (ferror(dataset->file))
        fail_errno(dataset->ctx, dataset->path, "read");
    struct string text = {raw->at, utf8_valid_length(raw->at, raw->length)};
    *is_last = raw->length < most;
    if (raw->length - text.length >= (*is_last ? 1 : UTF8_MAX_BYTES))
        FAIL_FILE(dataset, "line %" PRId64 " has bytes that are not UTF-8 text; save it as UTF-8",
                  dataset->next.line + count_lines(text));
    return text;
}

bool encode_stretch(struct dataset *dataset) {
    struct encoding *result = &dataset->tokenizer->result;
    struct string text = {0};
    for (size_t most = SHORTEST_STRETCH; text.length == 0; most *= 4) {
        bool is_last;
        text = read_text(dataset, most, &is_last);
        if (text.length == 0 || !is_healthy(dataset->ctx))
            return false;
        if (!is_last)
            text.length = find_cut(dataset, text, most >= LONGEST_STRETCH);
    }
    bool is_first = dataset->next.offset == 0;
    dataset->next.offset += (int64_t)text.length;
    dataset->next.line += count_lines(text);
    if (is_first && starts_with(text, string_of(BYTE_ORDER_MARK)))
        text = substring(text, strlen(BYTE_ORDER_MARK), text.length);
    size_t earlier = count_ids(&result->ids);
    encode_part(dataset, text, is_first ? AT_START : AFTER_TEXT, result);
    dataset->next.before += (int64_t)(count_ids(&result->ids) - earlier);
    return is_healthy(dataset->ctx);
}
