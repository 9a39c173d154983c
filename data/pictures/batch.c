/* Batches of pictures. A set guesses what its batcher will deal next, and a wrong guess costs only
 * time. */
#include "data/batcher.h"
#include "data/pictures/set.h"
#include "neap/team.h"
#include "tensor/handle.h"

#include <inttypes.h>

enum { MOST_QUEUED_BYTES = 16 << 20, MOST_QUEUED = 4096 };

struct fetch {
    struct picture_set *set;
    neap_batcher *batcher;
    neap_ctx *ctx; /* the batcher's, which in a plan is not the set's */
    int64_t first;
    int64_t number, place, end; /* of the current batch, and what is left of its part */
};

static bool read_from_file(const void *set, int64_t index, void *result,
                           char why[PICTURE_WHY_BYTES]) {
    return picture_read(path_of_file(set, index).text, shape_of_set(set), result, why);
}

/* Half of the cores keep up with the others' arithmetic. */
static struct ahead *open_queue(const struct fetch *fetch, size_t bytes) {
    const struct picture_set *set = fetch->set;
    int64_t capacity = 2 * batching_of(fetch->batcher).batch_size;
    int64_t most = MOST_QUEUED_BYTES / (int64_t)bytes + 1;
    most = most < MOST_QUEUED ? most : MOST_QUEUED;
    int threads = loading_threads(fetch->ctx);
    return ahead_open(
        fetch->ctx, (struct ahead_setup){set->files ? read_from_file : read_from_array, set, bytes,
                                         capacity < most ? capacity : most, (threads + 1) / 2});
}

/* The rest of this part, and then this rank's share of each batch. */
static int64_t next_guess(void *user) {
    const struct fetch *fetch = user;
    struct picture_set *set = fetch->set;
    const neap_team *team = neap_context_team(fetch->ctx);
    neap_share share = neap_team_share(team, batcher_size_at(fetch->batcher, set->next_batch));
    if (set->next_place >= share.first + share.count &&
        (set->next_batch != fetch->number || set->next_place >= fetch->end)) {
        share = neap_team_share(team, batcher_size_at(fetch->batcher, set->next_batch + 1));
        if (share.count == 0)
            return -1;
        set->next_batch++;
        set->next_place = share.first;
    }
    return fetch->first + batcher_example(fetch->batcher, set->next_batch, set->next_place++);
}

static void fail_picture(const struct fetch *fetch, int64_t index, const char *why) {
    const char *path = neap_picture_path(&fetch->set->shown, index);
    fail_at(fetch->ctx, path ? path : fetch->set->path, NEAP_ERROR_FILE, "%s", why);
}

static void copy_from_memory(void *user, int64_t example, void *to, size_t bytes) {
    const struct fetch *fetch = user;
    char why[PICTURE_WHY_BYTES];
    if (!read_from_array(fetch->set, fetch->first + example, to, why))
        fail_picture(fetch, fetch->first + example, why);
}

static void copy_from_queue(void *user, int64_t example, void *to, size_t bytes) {
    struct fetch *fetch = user;
    struct picture_set *set = fetch->set;
    if (!set->ahead && !(set->ahead = open_queue(fetch, bytes)))
        return;
    if (ahead_front(set->ahead) != fetch->first + example) {
        ahead_clear(set->ahead);
        set->next_batch = fetch->number;
        set->next_place = fetch->place;
        ahead_fill(set->ahead, next_guess, fetch);
    }
    const char *why = NULL;
    const void *pixels = ahead_take(set->ahead, &why);
    if (pixels)
        memcpy(to, pixels, bytes);
    else
        fail_picture(fetch, fetch->first + example, why);
    if (++fetch->place == fetch->end || ahead_is_low(set->ahead))
        ahead_fill(set->ahead, next_guess, fetch);
}

static void copy_label(void *user, int64_t example, void *to, size_t bytes) {
    const struct fetch *fetch = user;
    int32_t label = (int32_t)neap_picture_label(&fetch->set->shown, fetch->first + example);
    if (label < 0)
        fail_at(fetch->ctx, fetch->set->path, NEAP_ERROR_ARGUMENT, "was opened without labels");
    memcpy(to, &label, bytes);
}

static bool begin_fetch(struct fetch *fetch, const char *call, const neap_pictures *pictures) {
    struct batching batching = batching_of(fetch->batcher);
    neap_ctx *ctx = fetch->ctx = batching.ctx;
    if (!is_healthy(ctx) ||
        !check_batch_source(fetch->batcher, call, NEAP_U8, NEAP_SCALAR, pictures))
        return false;
    if (batching.window_length || fetch->first < 0 ||
        fetch->first > pictures->count - batching.example_count)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "%s got a batcher of %" PRId64 " %s from picture %" PRId64
                    ", and the set has %" PRId64,
                    call, batching.example_count, batching.window_length ? "windows" : "examples",
                    fetch->first, pictures->count);
    fetch->set = set_of(pictures);
    if (is_imagined(fetch->set) && !lacks_values(ctx))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s got imagined pictures, which only plans take",
                    call);
    fetch->number = neap_batch_number(fetch->batcher);
    fetch->place = batching.first;
    fetch->end = batching.first + neap_batch_size(fetch->batcher);
    return true;
}

/* An array in memory may be the caller's, who may change it between batches. */
neap_tensor neap_batch_pictures(neap_batcher *batcher, const neap_pictures *pictures,
                                int64_t first) {
    struct fetch fetch = {.batcher = batcher, .first = first};
    if (!begin_fetch(&fetch, "neap_batch_pictures", pictures) || !fetch.set)
        return failed_handle(fetch.ctx);
    return collect_batch(batcher, NEAP_U8,
                         NEAP_SHAPE(pictures->channels, pictures->height, pictures->width),
                         fetch.set->array.pixels ? copy_from_memory : copy_from_queue, &fetch);
}

neap_tensor neap_batch_labels(neap_batcher *batcher, const neap_pictures *pictures, int64_t first) {
    struct fetch fetch = {.batcher = batcher, .first = first};
    return begin_fetch(&fetch, "neap_batch_labels", pictures)
               ? collect_batch(batcher, NEAP_I32, NEAP_SCALAR, copy_label, &fetch)
               : failed_handle(fetch.ctx);
}
