/* The inside of a layer, for the folders that define kinds of layer or read the tree. */
#ifndef NEAP_LAYERS_TREE_LAYER_H
#define NEAP_LAYERS_TREE_LAYER_H

#include "autodiff/tape.h"
#include "neap/blocks.h"
#include "neap/inspect.h"
#include "neap/layers.h"

/* What a layer takes and gives. */
struct signature {
    int inputs, outputs, side_inputs, side_outputs;
    neap_independence independent;
    bool is_causal; /* as in neap_callback_options */
};

/* Both arrays have NEAP_MAX_PORTS entries, and the inputs past `count` are NEAP_NONE. */
typedef void layer_function(neap_layer *layer, const neap_tensor *inputs, int count,
                            neap_tensor *outputs);

struct layer_type {
    const char *name;
    size_t data_bytes;       /* of the layer's own zeroed `data` */
    layer_function *forward; /* NULL for a layer that cannot be called */
    /* For containers, whose signature follows from their children. Others set layer->signature. */
    struct signature (*derive_signature)(const neap_layer *layer);
    layer_function *inverse; /* only a layer that has one is given streams */
    bool runs_blocks;        /* as a stack does */
};

struct member {
    char *name;
    struct tensor *tensor;
    bool is_parameter;
};

/* A number on the host that is saved with the weights, as metadata. */
struct setting {
    const char *name; /* NULL if the layer has none */
    struct tracked value;
    int low, high;
};

/* Takes the place of a type's forward for one layer, with a number of its own. */
struct wrapper {
    layer_function *forward; /* or NULL */
    int64_t option;
};

/* Every field before `setting` counts as a setting, and so does `data` up to `settings_bytes`. */
struct neap_layer {
    neap_ctx *ctx;
    const struct layer_type *type;
    void *data;
    size_t settings_bytes;
    size_t number; /* in the order of making, for tables about layers */
    neap_layer *parent, **children;
    struct member *members;
    int child_count, member_count, nesting;
    char *path;
    const char *name; /* the end of the path */
    uint64_t path_hash;
    struct signature signature;
    struct wrapper wrapper;
    neap_policy policy;
    int route[NEAP_MAX_PORTS], route_count; /* -1 without a route */
    neap_hook *hook;
    void *hook_user;
    bool has_statistics;  /* its state describes all the data, and not each row of a batch */
    bool is_builtin_part; /* takes no more children */

    struct setting setting;
    struct call_counter calls;
    neap_shape summarised_output;
    void *children_by_name, *member_names; /* trees of search.h */
};

/* The context of a layer that may be NULL, or NULL unless it is healthy. */
neap_ctx *layer_healthy_context(const neap_layer *layer);

/* A new child with one input and one output, or NULL. */
neap_layer *layer_new(neap_layer *parent, const char *name, const struct layer_type *type);

/* Ends a builder: returns the layer, or takes it out of the tree and returns NULL if an error
 * sticks, so that a failed builder leaves its name free. Accepts NULL. */
neap_layer *layer_finish(neap_layer *layer);

/* Fails with "parent/name: text", for a layer that is not made yet. Returns NULL. */
neap_layer *layer_refuse(const neap_layer *parent, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails unless a size such as a layer's width is at least 1. */
bool layer_check_size(const neap_layer *parent, const char *name, const char *what, int64_t size);

/* Fails unless the counts are within the limits of a call. */
bool layer_check_ports(const neap_layer *parent, const char *name, struct signature signature,
                       int fewest_inputs);

struct signature layer_signature(const neap_layer *layer);

/* Whether a sequence can go through it in chunks of steps (sequence/carry.h). */
bool layer_is_stepwise(const neap_layer *layer, struct signature signature);

/* How many of its container's side inputs must exist for the layer to get all that it can use. */
int layer_sides_wanted(const neap_layer *layer, struct signature signature);

/* Which of its container's side inputs is the layer's index-th, or -1 if none is. */
int layer_side_source(const neap_layer *layer, struct signature signature, int index);

/* The key of a layer's call from a frame with that key, after `earlier` others from there. */
neap_key layer_call_key(const neap_layer *layer, neap_key caller, uint64_t earlier);

/* Counts a call of the layer, and enters its frame until frame_leave. */
void layer_enter(neap_layer *layer, struct frame *frame);

/* neap_call_many for another way into a layer, with every input and output of that signature. */
neap_status layer_call_as(neap_layer *layer, layer_function *function, struct signature signature,
                          const neap_tensor *inputs, neap_tensor *outputs);

/* neap_call_many for a layer's inverse. */
neap_status layer_invert(neap_layer *layer, const neap_tensor *given, int given_count,
                         neap_tensor *rebuilt, int rebuilt_count);

/* Calls `visitor` for the layer, and then for all below it. */
typedef void layer_visitor(neap_layer *layer, void *user);
void layer_walk(neap_layer *layer, layer_visitor *visitor, void *user);

/* Calls `visitor` for each setting at or below the layer, named as neap_visit names weights. */
typedef void setting_visitor(const char *name, struct setting *setting, void *user);
void layer_visit_settings(neap_layer *layer, setting_visitor *visitor, void *user);

#endif
