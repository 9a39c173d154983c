/* Keeps a search's sequences as a tree: each step has its tokens, and the rows that they continue.
 * A finished sequence stays among the others, unchanged, until better ones push it out. */
#include "models/decode/beams.h"

#include "runtime/context.h"

#include <math.h>
#include <stdlib.h>

void beams_free(struct beams *beams) {
    for (int64_t i = 0; i < beams->length; i++)
        free(beams->steps[i]);
    free(beams->steps);
}

static int64_t rows_per_prompt(const struct beams *beams) {
    return beams->length > 0 ? beams->width : 1;
}

int64_t beams_rows(const struct beams *beams) {
    return beams->prompts * rows_per_prompt(beams);
}

struct beam beams_newest(const struct beams *beams, int64_t row) {
    return beams->length > 0 ? beams->steps[beams->length - 1][row] : (struct beam){0};
}

/* Zeroed rows for the next step, which counts once `length` is advanced. */
static struct beam *prepare_step(struct beams *beams) {
    struct beam **steps = host_grow(beams->ctx, beams->steps, (size_t)beams->length, sizeof *steps);
    if (!steps)
        return NULL;
    beams->steps = steps;
    size_t rows = (size_t)(beams->prompts * beams->width);
    steps[beams->length] = host_allocate(beams->ctx, rows, sizeof **steps);
    return steps[beams->length];
}

/* The sequence in `row` with one more token. `divisor` is the penalty at its new length. */
static struct beam extend(const struct beams *beams, int64_t row, int32_t token, const double *next,
                          double divisor) {
    struct beam beam = beams_newest(beams, row);
    beam.parent = (int32_t)row;
    if (beam.is_finished)
        return beam;
    beam.token = token;
    beam.log_probability += next[token];
    beam.rank = beam.log_probability / divisor;
    beam.is_finished = token == beams->end;
    return beam;
}

/* Into a list that is sorted and full. The earlier of two equals stays ahead. */
static void offer(struct beam *best, int64_t width, struct beam candidate) {
    int64_t place = width;
    for (; place > 0 && candidate.rank > best[place - 1].rank; place--)
        if (place < width)
            best[place] = best[place - 1];
    if (place < width)
        best[place] = candidate;
}

void beams_search(struct beams *beams, const double *next, int64_t symbols) {
    struct beam *step = prepare_step(beams);
    if (!step)
        return;
    double divisor = pow((double)beams->length + 1, beams->length_penalty);
    for (int64_t prompt = 0; prompt < beams->prompts; prompt++) {
        struct beam *best = step + prompt * beams->width;
        int64_t first = prompt * rows_per_prompt(beams);
        /* Rows that no sequence fills are still stepped, so they need a real parent and token. */
        for (int64_t i = 0; i < beams->width; i++)
            best[i] = (struct beam){-INFINITY, -INFINITY, (int32_t)first,
                                    beams->end == NEAP_NO_SYMBOL ? 0 : beams->end, true};
        for (int64_t row = first; row < first + rows_per_prompt(beams); row++) {
            int64_t choices = beams_newest(beams, row).is_finished ? 1 : symbols;
            for (int32_t token = 0; token < choices; token++)
                offer(best, beams->width, extend(beams, row, token, next + row * symbols, divisor));
        }
    }
    beams->length++;
}

void beams_follow(struct beams *beams, const double *next, int64_t symbols, const int32_t *tokens) {
    struct beam *step = prepare_step(beams);
    if (!step)
        return;
    for (int64_t row = 0; row < beams->prompts; row++)
        step[row] = extend(beams, row, tokens[row], next + row * symbols, 1);
    beams->length++;
}

bool beams_are_settled(const struct beams *beams, int results) {
    /* Growing only lowers a log-probability, but under a penalty it can raise a rank. */
    int64_t contenders = beams->length_penalty > 0 ? beams->width : results;
    for (int64_t prompt = 0; prompt < beams->prompts; prompt++)
        for (int64_t i = 0; i < contenders; i++)
            if (!beams_newest(beams, prompt * beams->width + i).is_finished)
                return false;
    return true;
}

static int64_t row_of_result(const struct beams *beams, int results, int64_t result) {
    return result / results * beams->width + result % results;
}

/* Writes the first `count` tokens of the sequence in `row`, and returns how many it has in all. */
static int64_t trace_back(const struct beams *beams, int64_t row, int32_t *tokens, int64_t count) {
    int64_t length = beams->length;
    for (int64_t i = beams->length - 1; i >= 0; i--) {
        struct beam beam = beams->steps[i][row];
        if (i < count)
            tokens[i] = beam.token;
        if (beam.is_finished)
            length = i + 1;
        row = beam.parent;
    }
    return length;
}

neap_tensor beams_tokens(const struct beams *beams, int results) {
    int64_t rows = beams->prompts * results, longest = 0;
    for (int64_t i = 0; i < rows; i++) {
        int64_t length = trace_back(beams, row_of_result(beams, results, i), NULL, 0);
        longest = length > longest ? length : longest;
    }
    int32_t *tokens = host_allocate(beams->ctx, (size_t)(rows * longest), sizeof *tokens);
    for (int64_t i = 0; tokens && i < rows; i++)
        trace_back(beams, row_of_result(beams, results, i), tokens + i * longest, longest);
    neap_tensor result = neap_from_array(beams->ctx, NEAP_I32, NEAP_SHAPE(rows, longest), tokens);
    free(tokens);
    return result;
}

neap_tensor beams_log_probabilities(const struct beams *beams, int results) {
    int64_t rows = beams->prompts * results;
    double *values = host_allocate(beams->ctx, (size_t)rows, sizeof *values);
    for (int64_t i = 0; values && i < rows; i++)
        values[i] = beams_newest(beams, row_of_result(beams, results, i)).log_probability;
    neap_tensor result = neap_from_array(beams->ctx, NEAP_F64, NEAP_SHAPE(rows), values);
    free(values);
    return result;
}
