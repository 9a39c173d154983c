/* Temperature, top-k and top-p, in that order. */
#include "models/lm/draw.h"

#include <math.h>
#include <stdlib.h>

/* Logits this far below the best have a probability of exactly 0. */
#define NEVER (-1e4F)

struct candidate {
    float logit;  /* as the model gave it, since a high temperature would round them to ties */
    float scaled; /* less the best, and over the temperature */
    int32_t id;
};

struct logits {
    float *at;
    int64_t count;
    double top, temperature;
};

static float scaled_logit(struct logits logits, int64_t id) {
    double scaled = (logits.at[id] - logits.top) / logits.temperature;
    return scaled > NEVER ? (float)scaled : NEVER;
}

/* The lower id wins a tie. */
static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static double mass_of(const struct candidate *candidates, int64_t count) {
    double mass = 0;
    for (int64_t i = 0; i < count; i++)
        mass += expf(candidates[i].scaled);
    return mass;
}

static int64_t gather_above(struct logits logits, int depth, struct candidate *to) {
    double floor = logits.top - depth * logits.temperature;
    int64_t found = 0;
    for (int32_t id = 0; id < logits.count; id++)
        if (logits.at[id] >= floor)
            to[found++] = (struct candidate){logits.at[id], scaled_logit(logits, id), id};
    return found;
}

/* Sorting a whole vocabulary would take as long as a small model does, so it sorts only those above
 * a floor, which it lowers until they suffice. Returns how many of them stay. */
static int64_t keep_likeliest(struct logits logits, const neap_sample_options *options,
                              struct candidate *kept) {
    enum { NEGLIGIBLE = 32 };
    int64_t top_k = options->top_k, found = 0;
    double wanted =
        top_k ? 0 : options->top_p * mass_of(kept, gather_above(logits, NEGLIGIBLE, kept));
    for (int depth = 2; depth <= NEGLIGIBLE; depth += 2 + depth / 4) {
        found = gather_above(logits, depth, kept);
        if (top_k ? found >= top_k : mass_of(kept, found) >= wanted)
            break;
    }
    qsort(kept, (size_t)found, sizeof *kept, compare_candidates);
    found = top_k && top_k < found ? top_k : found;
    if (options->top_p >= 1)
        return found;
    wanted = top_k ? options->top_p * mass_of(kept, found) : wanted;
    int64_t stay = 1;
    for (double mass = 1; stay < found && mass < wanted; stay++)
        mass += expf(kept[stay].scaled);
    return stay;
}

int32_t draw_token(neap_ctx *ctx, float *logits, int64_t count, const neap_sample_options *options,
                   int64_t number, struct bytes *spare) {
    int32_t best = 0;
    float top = logits[0], nothing = 0;
    for (int32_t id = 0; id < count; id++) {
        nothing += logits[id] * 0; /* NaN unless all are finite */
        if (logits[id] > top)
            top = logits[best = id];
    }
    if (nothing != 0)
        return fail(ctx, NEAP_ERROR_NOT_FINITE, "the model's output is not finite");
    if (options->temperature == 0)
        return best;
    struct logits all = {logits, count, top, options->temperature};
    if ((options->top_k > 0 || options->top_p < 1) &&
        bytes_reserve(ctx, spare, (size_t)count * sizeof(struct candidate))) {
        struct candidate *kept = (struct candidate *)(void *)spare->at;
        int64_t stay = keep_likeliest(all, options, kept);
        for (int64_t id = 0; id < count; id++)
            logits[id] = NEVER;
        for (int64_t i = 0; i < stay; i++)
            logits[kept[i].id] = kept[i].scaled;
    } else {
        for (int64_t id = 0; id < count; id++)
            logits[id] = scaled_logit(all, id);
    }
    neap_key key = neap_fold_key(neap_make_key(options->seed), (uint64_t)number);
    neap_tensor row = neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(count), logits);
    neap_to_array(neap_random_categorical(row, key), NEAP_I32, &best, 1);
    return best;
}
