/* Decodes each of a set's files once, on all the device's threads. */
#include "data/pictures/set.h"
#include "runtime/hash.h"

enum { QUEUE_LENGTH = 512, LARGEST_KEPT_SIDE = 128, USUAL_SIDE = 64 };

struct progress {
    int64_t next, count;
};

static bool survey_one(const void *set, int64_t index, void *result, char why[PICTURE_WHY_BYTES]) {
    return picture_survey(path_of_file(set, index).text, result, why);
}

static int64_t next_index(void *user) {
    struct progress *progress = user;
    return progress->next < progress->count ? progress->next++ : -1;
}

static void widen(struct picture_shape *shared, struct picture_shape shape) {
    if (shared->channels && (shape.height != shared->height || shape.width != shared->width))
        shape.height = shape.width = INT32_MAX;
    shape.channels = shape.channels > shared->channels ? shape.channels : shared->channels;
    *shared = shape;
}

static bool survey_all(struct picture_set *set, struct picture_shape *shared) {
    struct progress progress = {0, set->shown.count};
    struct ahead *ahead =
        ahead_open(set->ctx, (struct ahead_setup){survey_one, set, sizeof(struct picture_survey),
                                                  QUEUE_LENGTH, loading_threads(set->ctx) - 1});
    uint64_t hash = 0;
    for (int64_t i = 0; ahead && i < progress.count && is_healthy(set->ctx); i++) {
        const char *why = NULL;
        if (ahead_is_low(ahead))
            ahead_fill(ahead, next_index, &progress);
        const struct picture_survey *survey = ahead_take(ahead, &why);
        if (survey) {
            widen(shared, survey->shape);
            hash = hash_number(hash_number(hash, survey->hash), (uint64_t)set->files[i].label);
        } else {
            fail_at(set->ctx, path_of_file(set, i).text, NEAP_ERROR_FILE, "%s", why);
        }
    }
    ahead_close(ahead);
    for (int64_t i = 0; i < set->shown.class_count; i++)
        hash = hash_text(hash, set->classes[i]);
    set->shown.fingerprint = hash;
    return is_healthy(set->ctx);
}

bool survey_files(struct picture_set *set, const neap_pictures_options *options) {
    struct picture_shape shared = {.channels = options->unchecked};
    if (!options->unchecked && !survey_all(set, &shared))
        return false;
    if (shared.height > LARGEST_KEPT_SIDE || shared.width > LARGEST_KEPT_SIDE)
        shared.height = shared.width = USUAL_SIDE;
    if (!set_settle_shape(set, options, shared))
        return false;
    shared = shape_of_set(set);
    if (!options->unchecked)
        set->shown.fingerprint = hash_bytes(set->shown.fingerprint, &shared, sizeof shared);
    return true;
}
