/* Runs text through the steps. */
#include "data/tokenizer/pipeline.h"

#include "data/template/template.h"
#include "runtime/context.h"

#include <stdlib.h>
#include <utf8proc.h>

static bool put(neap_ctx *ctx, struct step *step, struct string text) {
    return bytes_append(ctx, &step->output, text.at, text.length);
}

static bool is_ascii(char byte) {
    return !(byte & 0x80);
}

/* Every form leaves ASCII as it is, and starts afresh at each such character. */
static void put_in_form(neap_ctx *ctx, struct step *step, struct string text) {
    for (size_t done = 0, start, end; done < text.length && is_healthy(ctx); done = end) {
        for (start = done; start < text.length && is_ascii(text.at[start]);)
            start++;
        for (end = start; end < text.length && !is_ascii(text.at[end]);)
            end++;
        start -= start > done && end > start; /* an accent may follow it */
        put(ctx, step, substring(text, done, start));
        utf8proc_uint8_t *mapped = NULL;
        utf8proc_ssize_t length =
            utf8proc_map((const utf8proc_uint8_t *)text.at + start, (utf8proc_ssize_t)(end - start),
                         &mapped, (utf8proc_option_t)step->form);
        if (length < 0)
            fail(ctx, NEAP_ERROR_MEMORY, "the host has no memory to normalize a text");
        else
            put(ctx, step, (struct string){(const char *)mapped, (size_t)length});
        free(mapped);
    }
}

static void put_replaced(neap_ctx *ctx, struct step *step, struct string text) {
    size_t done = 0;
    for (size_t start = 0, end; pattern_find(step->pattern, text, &start, &end);
         done = start = end) {
        put(ctx, step, substring(text, done, start));
        put(ctx, step, string_in(&step->text));
    }
    put(ctx, step, substring(text, done, text.length));
}

/* For a step that does not split. The result is empty on failure. */
static struct string rewritten(neap_ctx *ctx, struct step *step, struct string text,
                               enum place place) {
    step->output.length = 0;
    if (step->kind == STEP_UNICODE_FORM) {
        put_in_form(ctx, step, text);
    } else if (step->kind == STEP_REPLACE) {
        put_replaced(ctx, step, text);
    } else if (text.length == 0 || place > step->last_place ||
               (step->never_doubles && starts_with(text, string_in(&step->text)))) {
        return text;
    } else {
        put(ctx, step, string_in(&step->text));
        put(ctx, step, text);
    }
    return is_healthy(ctx) ? string_in(&step->output) : string_of("");
}

struct string pipeline_normalize(struct pipeline *pipeline, struct string text, enum place place) {
    const struct string guard = {(const char[]){GUARD}, 1};
    if (pipeline->normalizers == 0)
        return text;
    pipeline->normalized.length = 0;
    for (size_t first = 0, end; first < text.length; first = end + 1, place = AFTER_TEXT) {
        end = string_find(text, first, guard);
        struct string piece = substring(text, first, end);
        for (int i = 0; i < pipeline->normalizers; i++)
            piece = rewritten(pipeline->ctx, &pipeline->steps[i], piece, place);
        bytes_append(pipeline->ctx, &pipeline->normalized, piece.at, piece.length);
        bytes_append(pipeline->ctx, &pipeline->normalized, guard.at, end < text.length);
    }
    return string_in(&pipeline->normalized);
}

struct job {
    struct pipeline *pipeline;
    struct bpe *bpe;
    struct bytes *ids;
};

static bool run_from(const struct job *job, struct step *step, struct string text,
                     enum place place);

/* The pieces from `first` to `end` make one word so far. */
struct splitting {
    const struct job *job;
    struct step *step;
    struct string text;
    enum place place;
    size_t first, end;
    bool was_match;
};

static bool pass_on(const struct splitting *split) {
    bool is_removed = split->step->behavior == REMOVED && split->was_match;
    return is_removed ||
           run_from(split->job, split->step + 1, substring(split->text, split->first, split->end),
                    split->first == 0 ? split->place : AFTER_TOKEN);
}

static bool add_piece(struct splitting *split, size_t end, bool is_match) {
    enum behavior behavior = split->step->behavior;
    if (end == split->end)
        return true;
    is_match ^= split->step->inverts;
    bool joins = is_match == split->was_match
                     ? behavior == CONTIGUOUS
                     : behavior == (is_match ? MERGED_WITH_PREVIOUS : MERGED_WITH_NEXT);
    if (!joins) {
        if (!pass_on(split))
            return false;
        split->first = split->end;
    }
    split->end = end;
    split->was_match = is_match;
    return true;
}

static bool run_from(const struct job *job, struct step *step, struct string text,
                     enum place place) {
    struct pipeline *pipeline = job->pipeline;
    if (text.length == 0 || !is_healthy(pipeline->ctx))
        return is_healthy(pipeline->ctx);
    if (step == pipeline->steps + pipeline->count)
        return bpe_encode(job->bpe, text, job->ids);
    if (step->kind != STEP_SPLIT)
        return run_from(job, step + 1, rewritten(pipeline->ctx, step, text, place), place);
    struct splitting split = {job, step, text, place, 0, 0, false};
    for (size_t first = 0, end;
         first < text.length && pattern_find(step->pattern, text, &first, &end); first = end)
        if (!add_piece(&split, first, false) || !add_piece(&split, end, true))
            return false;
    return add_piece(&split, text.length, false) && pass_on(&split) && is_healthy(pipeline->ctx);
}

bool pipeline_encode(struct pipeline *pipeline, struct bpe *bpe, struct string text,
                     enum place place, struct bytes *ids) {
    return run_from(&(struct job){pipeline, bpe, ids}, pipeline->steps + pipeline->normalizers,
                    text, place);
}
