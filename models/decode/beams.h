/* The sequences of a search, on the host. Each prompt has `width` of them, in adjacent rows. */
#ifndef NEAP_MODELS_DECODE_BEAMS_H
#define NEAP_MODELS_DECODE_BEAMS_H

#include "neap/decode.h"

struct beam {
    double log_probability;
    double rank;    /* that, with the length penalty */
    int32_t parent; /* the row that it continues, of the step before */
    int32_t token;
    bool is_finished;
};

/* Start from the first five, with the rest zeroed. */
struct beams {
    neap_ctx *ctx;
    int64_t prompts, width;
    int32_t end;
    double length_penalty;
    struct beam **steps; /* each has prompts * width rows */
    int64_t length;
};

void beams_free(struct beams *beams);

/* The rows that the next step continues: at first there is one for each prompt. */
int64_t beams_rows(const struct beams *beams);
struct beam beams_newest(const struct beams *beams, int64_t row);

/* Each adds a step, given log-probabilities [beams_rows, symbols]. The first keeps each prompt's
 * best continuations, best first. The second takes the given tokens, and is for a width of 1. */
void beams_search(struct beams *beams, const double *next, int64_t symbols);
void beams_follow(struct beams *beams, const double *next, int64_t symbols, const int32_t *tokens);

/* Whether further steps can no longer change each prompt's best `results`. */
bool beams_are_settled(const struct beams *beams, int results);

/* Those, as int32 [prompts * results, longest] and as f64 [prompts * results]. */
neap_tensor beams_tokens(const struct beams *beams, int results);
neap_tensor beams_log_probabilities(const struct beams *beams, int results);

#endif
