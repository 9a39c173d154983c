/* The inventory: one list of what a checkpoint holds, which saving and resuming both go through, so
 * that they cannot disagree. */
#ifndef NEAP_TRAIN_CHECKPOINT_INVENTORY_H
#define NEAP_TRAIN_CHECKPOINT_INVENTORY_H

#include "io/safetensors/changes.h"
#include "layers/linear.h"
#include "neap/checkpoint.h"
#include "optim/optim.h"

#define STEP_KEY OWN_KEY_PREFIX "step"
#define STANDING_KEY OWN_KEY_PREFIX "validation."

struct inventory;

/* What is done with each kind of item. A value that equals `usual` is not in the file. */
struct clerk {
    /* Something that the run was made with, and must be again. `usual` may be NULL. */
    void (*term)(struct inventory *, const char *key, const char *value, const char *usual);
    /* Progress. It is never negative, and a clerk that resumes writes the saved one there. */
    void (*count)(struct inventory *, const char *key, int64_t *value, int64_t usual);
    void (*number)(struct inventory *, const char *key, double *value, double usual);
    /* As a number, but of either sign. */
    void (*loss)(struct inventory *, const char *key, double *value, double usual);
    void (*weight)(struct inventory *, const char *name, const struct member *member);
    /* A weight with its adapter added, for those who read only the weights. */
    void (*merged_weight)(struct inventory *, const char *name, const struct linear *linear);
    /* Whether the file has or gets a parameter's state, of which `name` is one part. */
    bool (*has_state)(struct inventory *, const char *name,
                      const struct parameter_state *parameter);
    void (*state)(struct inventory *, const char *name, struct tensor *part);
};

struct inventory {
    const struct header *header;
    neap_layer *layer;
    neap_checkpoint_options options;
    const struct clerk *clerk;
    struct changes *changes; /* what resuming will do to the run; NULL for saving */
    bool leaves_base_out;    /* as io/safetensors/base.h describes */
    char *key;               /* the one that is being visited */
};

/* Checks the call's arguments, and that the run is between two updates. */
bool inventory_begin(struct inventory *inventory, const struct header *header, neap_layer *layer,
                     const neap_checkpoint_options *options);

/* Hands every item to the clerk. Returns whether no error sticks. */
bool inventory_visit(struct inventory *inventory, const struct clerk *clerk);

#endif
