/* What a context keeps for its layers besides the layers themselves. */
#ifndef NEAP_LAYERS_TREE_TREE_H
#define NEAP_LAYERS_TREE_TREE_H

#include "layers/tree/policy.h"

struct format_choice {
    const neap_layer *top;
    neap_format_chooser *choose; /* or NULL */
    void *user;
};

struct tree {
    struct resource resource;
    neap_layer *root;
    neap_layer *retired; /* a list, linked by `parent` */
    size_t layers_made;
    int64_t parameters_made;
    bool is_summarising;       /* layers note their output's shape, and nothing runs in chunks */
    struct neap_cache *cache;  /* whose call is running, or NULL */
    neap_policy forced_policy; /* overrides every layer's, unless NEAP_POLICY_INHERIT */
    bool has_auto;             /* some layer was given NEAP_POLICY_AUTO */
    struct format_choice formats;
    struct policy_chooser *chooser; /* or NULL */
    struct call_listener *listener; /* or NULL */
};

/* This folder's part of a context. */
struct layer_context {
    struct tape_context base;
    struct tree *tree;
};

/* NULL until the root is made. */
static inline struct tree *tree_of(const neap_ctx *ctx) {
    return ((const struct layer_context *)ctx)->tree;
}

bool has_member(const neap_layer *layer, const char *name);

/* Frees a layer's parameters and state. */
void members_free(neap_layer *layer);

/* "a.b.leaf", for a layer at a/b below `top`. The caller frees it. */
char *layer_dotted_name(const neap_layer *top, const neap_layer *layer, const char *leaf);

/* Whether the layer is `top`, or below it. */
bool layer_is_within(const neap_layer *layer, const neap_layer *top);

/* Takes a layer out of the tree. It is freed only with the context, because optimizers and the tape
 * may still point to its weights and its path. */
void layer_retire(neap_layer *layer);

/* The same for a model that failed to build, whose weights it also frees. */
void layer_discard(neap_layer *layer);

/* Fails unless a new child or member of the layer may have that name. */
bool layer_check_name(const neap_layer *layer, const char *name);

#endif
