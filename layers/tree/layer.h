/* The inside of a layer, for the folders that define kinds of layer or read the tree. */
#ifndef NEAP_LAYERS_TREE_LAYER_H
#define NEAP_LAYERS_TREE_LAYER_H

#include "neap/blocks.h"
#include "neap/inspect.h"
#include "neap/layers.h"
#include "runtime/context.h"

/* What a layer takes and gives. */
struct signature {
    int inputs, outputs, side_inputs, side_outputs;
    neap_independence independent;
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
};

struct member {
    char *name;
    struct tensor *tensor;
    bool is_parameter;
};

/* A number on the host that is saved with the weights, as metadata. */
struct setting {
    const char *name; /* NULL if the layer has none */
    int value, low, high;
};

/* What the latest dry run found out about a layer. */
struct survey {
    neap_policy policy; /* what it did as a block, or NEAP_POLICY_INHERIT if it was none */
    double flops;       /* of its forward calls */
    int64_t bytes;      /* that they left in use, besides their outputs */
};

struct neap_layer {
    neap_ctx *ctx;
    const struct layer_type *type;
    void *data;
    neap_layer *parent, **children;
    struct member *members;
    int child_count, member_count, nesting;
    void *children_by_name, *member_names; /* trees of search.h */
    char *path;
    const char *name; /* the end of the path */
    uint64_t path_hash;
    struct signature signature;
    layer_function *inverse; /* set for reversible layers, which alone are given streams */
    struct setting setting;
    layer_function *run_as_block; /* takes the place of the type's forward once it is marked */
    int64_t chunk_rows;           /* of that block, or 0 */
    neap_policy policy;
    bool is_planned_stored; /* should its policy be auto */
    struct survey survey;
    int route[NEAP_MAX_PORTS], route_count; /* -1 without a route */
    neap_hook *hook;
    void *hook_user;
    neap_shape summarised_output;
    struct call_counter calls;
    bool has_common_state; /* that the ranks of a team all hold, unlike a state for each row */
    bool is_builtin_part;  /* takes no more children */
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

/* neap_call_many for a reversible layer's inverse. */
neap_status layer_invert(neap_layer *layer, const neap_tensor *given, int given_count,
                         neap_tensor *rebuilt, int rebuilt_count);

/* Calls `visitor` for the layer, and then for all below it. */
typedef void layer_visitor(neap_layer *layer, void *user);
void layer_walk(neap_layer *layer, layer_visitor *visitor, void *user);

/* Calls `visitor` for each setting at or below the layer, named as neap_visit names weights. */
typedef void setting_visitor(const char *name, struct setting *setting, void *user);
void layer_visit_settings(neap_layer *layer, setting_visitor *visitor, void *user);

#endif
