/* Deals pictures out, for training and for validation. */
#include "models/pictures/task.h"

#include "data/pictures/set.h"
#include "layers/tree/layer.h"
#include "neap/augment.h"

static int64_t first_of(const struct pictures_task *own, const neap_batcher *batcher) {
    return batcher == own->task.training ? 0 : own->pictures->count - own->options.held_out;
}

static void fetch_pixels(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    batch[PIXELS] = neap_batch_pictures(batcher, own->pictures, first_of(own, batcher));
}

static void fetch_labelled(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    fetch_pixels(batcher, batch, user);
    batch[LABELS] = neap_batch_labels(batcher, own->pictures, first_of(own, batcher));
}

static uint64_t fingerprint(void *user) {
    return pictures_fingerprint(((const struct pictures_task *)user)->pictures);
}

neap_tensor augmented(const struct pictures_task *own, neap_tensor pixels) {
    enum { CROPS = 1, FLIPS };
    neap_ctx *ctx = own->task.model->ctx;
    if (own->options.crop)
        pixels =
            neap_apply_random_crop(pixels, NEAP_SHAPE(own->pictures->height, own->pictures->width),
                                   own->options.crop, neap_fold_key(neap_call_key(ctx), CROPS));
    return own->options.flip
               ? neap_apply_random_flip(pixels, -1, neap_fold_key(neap_call_key(ctx), FLIPS))
               : pixels;
}

struct pictures_task *pictures_task_new(neap_layer *model, const neap_pictures *pictures,
                                        const neap_task_options *given, const char *kind,
                                        bool has_labels) {
    neap_ctx *ctx = layer_healthy_context(model);
    struct pictures_task *own = model_allocate(ctx, sizeof *own);
    if (!own || !task_read_options(ctx, given, pictures ? pictures->count : 0, &own->options) ||
        !pictures)
        return NULL;
    int64_t side = pictures->height < pictures->width ? pictures->height : pictures->width;
    if (!model_check_size(ctx, "a task on these pictures", ".crop", own->options.crop, 0, side - 1))
        return NULL;
    own->pictures = pictures;
    own->kind = (neap_metadata){"model", kind};
    own->task = (neap_task){.size = sizeof(neap_task),
                            .model = model,
                            .fetch = has_labels ? fetch_labelled : fetch_pixels,
                            .user = own,
                            .fingerprint = fingerprint,
                            .metadata = &own->kind,
                            .metadata_count = 1};
    note_pictures(own);
    task_deal_examples(&own->task, &own->options, pictures->count - own->options.held_out,
                       own->options.held_out);
    return is_healthy(ctx) ? own : NULL;
}
