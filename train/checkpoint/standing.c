/* What a run's evaluations have found, and what a checkpoint says of its own weights. */
#include "train/checkpoint/inventory.h"

#include <math.h>
#include <string.h>

void neap_standing_add(neap_standing *standing, int64_t step, double loss) {
    if (!standing || !isfinite(loss))
        return;
    standing->stale++;
    if (standing->evaluations == 0 || loss < standing->best_loss) {
        standing->stale = 0;
        standing->best_step = step;
        standing->best_loss = loss;
    }
    standing->evaluations++;
    standing->step = step;
    standing->loss = loss;
}

static const char *note_or_zero(const neap_file *file, const char *key) {
    const char *text = neap_file_metadata(file, key);
    return text ? text : "0";
}

double neap_checkpoint_loss(const neap_file *file) {
    double loss = 0;
    bool is_scored =
        neap_checkpoint_step(file) >= 0 && neap_file_metadata(file, STANDING_KEY "evaluations") &&
        strcmp(note_or_zero(file, STANDING_KEY "step"), note_or_zero(file, STEP_KEY)) == 0;
    return is_scored && parse_note_number(note_or_zero(file, STANDING_KEY "loss"), &loss) ? loss
                                                                                          : NAN;
}
