/* A queue of jobs on pictures, which threads do ahead of the one who takes their results. Results
 * come in the order in which the jobs were pushed, so timing decides nothing. */
#ifndef NEAP_DATA_PICTURES_AHEAD_H
#define NEAP_DATA_PICTURES_AHEAD_H

#include "io/pictures/picture.h"
#include "neap/base.h"

/* It may run on any thread. */
typedef bool ahead_job(const void *user, int64_t index, void *result, char why[PICTURE_WHY_BYTES]);

struct ahead_setup {
    ahead_job *job;
    const void *user;
    size_t result_bytes;
    int64_t capacity;
    int threads; /* besides the taker, who does jobs while it waits */
};

struct ahead;

/* NULL on failure, which ahead_close takes. */
struct ahead *ahead_open(neap_ctx *ctx, struct ahead_setup setup);
void ahead_close(struct ahead *ahead);

/* Pushes what `next` gives, until that is -1 or the queue is full. */
void ahead_fill(struct ahead *ahead, int64_t (*next)(void *user), void *user);
bool ahead_is_low(const struct ahead *ahead);

/* The index whose result comes next, or -1. */
int64_t ahead_front(const struct ahead *ahead);

/* That result, which is valid until the next fill, or NULL with the cause in *why. */
const void *ahead_take(struct ahead *ahead, const char **why);

void ahead_clear(struct ahead *ahead);

#endif
