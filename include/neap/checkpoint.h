/* Checkpoints: all that a run needs to go on with the same bits, in one safetensors file.
 *
 *     if (access(path, F_OK) == 0)
 *         neap_resume(root, path, .optims = {adam}, .batchers = {batcher});
 *     while (neap_next_batch(batcher)) {
 *         neap_train_step(adam, loss, batcher);
 *         if (neap_step(ctx) % 100 == 0)
 *             neap_save_checkpoint(root, path, .optims = {adam}, .batchers = {batcher});
 *     }
 *
 * neap_load takes the weights alone from such a file. docs/files.md has the format. */
#ifndef NEAP_CHECKPOINT_H
#define NEAP_CHECKPOINT_H

#include "batcher.h"
#include "files.h"
#include "optim.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_CHECKPOINT_PARTS 8

/* What the evaluations during a run have found. It starts as zeros. */
typedef struct neap_standing {
    int64_t evaluations;
    int64_t stale; /* those since the best */
    int64_t step;  /* of the latest */
    double loss;
    int64_t best_step; /* the first that had the least loss */
    double best_loss;
} neap_standing;

/* Adds the validation loss after `step`. */
NEAP_API void neap_standing_add(neap_standing *standing, int64_t step, double loss);

typedef struct neap_checkpoint_options {
    size_t size;
    /* Each is known by its position, and NULL entries are passed over. The optimizers must train
     * parameters at or below the layer. */
    neap_optim *optims[NEAP_MAX_CHECKPOINT_PARTS];
    neap_batcher *batchers[NEAP_MAX_CHECKPOINT_PARTS];
    /* Saved as by neap_save. Resuming fails unless the file has each of these with this value. */
    const neap_metadata *required;
    int64_t required_count;
    /* Saved likewise, for you to read with neap_file_metadata. Resuming passes over it. */
    const neap_metadata *metadata;
    int64_t metadata_count;
    bool replace_link; /* as for neap_save */
    /* The path of the pretrained model that the layer was loaded from, or NULL. If the layer has
     * adapters or quantized weights, the file then has this and a fingerprint in place of the
     * frozen weights that came from there. Load those again before you resume. */
    const char *base;
    neap_standing *standing; /* saved and resumed too, unless NULL */
} neap_checkpoint_options;
#define NEAP_CHECKPOINT_OPTIONS(...) NEAP_OPTIONS_(neap_checkpoint_options, __VA_ARGS__)
NEAP_API void neap_checkpoint_defaults(neap_checkpoint_options *options, size_t size);

/* neap_save_checkpoint(layer, path, options...) saves what neap_save does, and as safely, with the
 * context's seed and step, what is frozen, the optimizers' state and the batchers' places. It takes
 * no memory from the arena. Call it between updates: it fails between a batch's micro-batches,
 * after a step that is partly applied, and while a moving average is swapped in. */
#define neap_save_checkpoint(...) \
    NEAP_CALL2_(neap_save_checkpoint_with, NEAP_CHECKPOINT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_save_checkpoint_with(neap_layer *layer, const char *path,
                                               const neap_checkpoint_options *options);

/* neap_check_checkpoint(layer, path, options...) writes nothing, but fails now if saving would once
 * every parameter is trained: for the path, the format's limits or the room on the disk. */
#define neap_check_checkpoint(...) \
    NEAP_CALL2_(neap_check_checkpoint_with, NEAP_CHECKPOINT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_check_checkpoint_with(neap_layer *layer, const char *path,
                                                const neap_checkpoint_options *options);

/* neap_resume(layer, path, options...) puts all that back, and forgets any gradients. The layers,
 * the seed and the options of the optimizers and batchers must be those of the run that saved,
 * but for .cosine_steps, .update_in_backward and .epochs. A file that is damaged or does not fit
 * changes nothing, and the error says what differs. */
#define neap_resume(...) NEAP_CALL2_(neap_resume_with, NEAP_CHECKPOINT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_resume_with(neap_layer *layer, const char *path,
                                      const neap_checkpoint_options *options);

/* The neap_step at which the file was saved, or -1 if it is no checkpoint. */
NEAP_API int64_t neap_checkpoint_step(const neap_file *file);

/* The validation loss of the file's weights, or NAN unless its standing has one for that step. */
NEAP_API double neap_checkpoint_loss(const neap_file *file);

/* A hash (XXH64) by which to know your data again, as `required` metadata. `earlier` is 0, or the
 * fingerprint of the arrays before this one. */
NEAP_API uint64_t neap_fingerprint(uint64_t earlier, const void *bytes, size_t count);

NEAP_END_DECLARATIONS
#endif
