/* Finds the largest batch that fits. Memory is close to a straight line in the batch, so a line
 * through two batches points at the answer far sooner than halving does. */
#include "neap/plan.h"

#include <math.h>

/* After so many guesses, every other one halves the range, which bounds the search. */
enum { TRUSTED_GUESSES = 6, MOST_GROWTH = 64 };

struct point {
    int64_t batch, bytes;
};

/* Infinity unless the line rises. */
static double batch_on_line(struct point a, struct point b, int64_t bytes) {
    double slope = ((double)b.bytes - (double)a.bytes) / (double)(b.batch - a.batch);
    return slope > 0 ? (double)a.batch + ((double)bytes - (double)a.bytes) / slope : INFINITY;
}

int64_t neap_largest_batch(neap_least_budget *least, void *user, int64_t budget, int64_t most) {
    if (!least)
        return 0;
    struct point fits = {0, 0}, before = fits;
    struct point too_large = {most < INT64_MAX ? most + 1 : most, INT64_MAX};
    for (int guesses = 0; too_large.batch > fits.batch + 1; guesses++) {
        double low = (double)fits.batch, high = (double)too_large.batch, guess = 1;
        if (guesses > TRUSTED_GUESSES && guesses % 2 == 1)
            guess = (low + high) / 2;
        else if (guesses > 0)
            guess = batch_on_line(fits, too_large.bytes < INT64_MAX ? too_large : before, budget);
        if (guess >= high && too_large.batch <= most)
            guess = (low + high) / 2;
        guess = fmin(fmin(guess, MOST_GROWTH * low), 0x1p62);

        int64_t batch = (int64_t)guess > fits.batch ? (int64_t)guess : fits.batch + 1;
        batch = batch < too_large.batch ? batch : too_large.batch - 1;
        struct point found = {batch, least(batch, user)};
        if (found.bytes > budget || found.bytes == INT64_MAX) {
            too_large = found;
        } else {
            before = fits;
            fits = found;
        }
    }
    return fits.batch;
}
