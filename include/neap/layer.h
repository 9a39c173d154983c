/* The tree of layers, with their parameters and state. The context owns all of it.
 *
 * A layer is made under a parent, with a name that no sibling has: 1 to 255 printable bytes without
 * '.' or '/', or NULL for its position ("0", "1", ..). Messages join names with '/', and files and
 * look-ups with '.', as PyTorch does. A builder that fails returns NULL, which every call takes. */
#ifndef NEAP_LAYER_H
#define NEAP_LAYER_H

#include "init.h"
#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_PORTS 16   /* inputs of one call, side inputs included; and its outputs */
#define NEAP_MAX_NESTING 64 /* layers inside layers */

typedef struct neap_layer neap_layer;

/* The top of the tree. It only holds layers and weights, and cannot be called. */
NEAP_API neap_layer *neap_root(neap_ctx *ctx);

/* Another layer that only holds things, for a model that an ordinary function runs. */
NEAP_API neap_layer *neap_module(neap_layer *parent, const char *name);

NEAP_API neap_ctx *neap_layer_context(const neap_layer *layer);
NEAP_API const char *neap_layer_path(const neap_layer *layer);
NEAP_API int neap_child_count(const neap_layer *layer);
NEAP_API neap_layer *neap_child_at(const neap_layer *layer, int index);

/* Find what lies below a layer by a name such as "blocks.3.mlp" or "blocks.3.mlp.up.weight". A name
 * that is not there is an error. neap_weight finds state as well as parameters. */
NEAP_API neap_layer *neap_child(const neap_layer *layer, const char *name);
NEAP_API neap_tensor neap_weight(const neap_layer *layer, const char *name);

/* Adds a parameter in the context's dtype. The handle lives as long as the context. */
NEAP_API neap_tensor neap_parameter(neap_layer *layer, const char *name, neap_shape shape,
                                    neap_init init);

/* Adds state, a copy of `initial`: saved with the parameters, but never trained. */
NEAP_API neap_tensor neap_state(neap_layer *layer, const char *name, neap_tensor initial);

/* Overwrites state from inside a layer's call. Unlike neap_assign it counts once: a replay skips
 * it, and it is undone when neap_train_step fails or a pass must be run again. */
NEAP_API void neap_update_state(neap_tensor state, neap_tensor value);

/* Whether the running call repeats an earlier one, or is a dry run ahead of the real one. Guard a
 * callback's own side effects with it. */
NEAP_API bool neap_is_rerun(const neap_ctx *ctx);

/* Calls `visitor` for every parameter and state at or below the layer, in order of creation within
 * a layer and then child by child. `name` is relative to `layer`, and valid during the call. */
typedef void neap_visitor(const char *name, neap_tensor weight, bool is_parameter, void *user);
NEAP_API void neap_visit(const neap_layer *layer, neap_visitor *visitor, void *user);

/* Over every parameter at or below the layer. */
NEAP_API int64_t neap_parameter_count(const neap_layer *layer); /* in elements */
NEAP_API void neap_freeze(neap_layer *layer);
NEAP_API void neap_unfreeze(neap_layer *layer);
NEAP_API void neap_zero_grads(neap_layer *layer);

/* Calls a layer of one input and one output. The result is a new handle in the caller's scope. */
NEAP_API neap_tensor neap_call(neap_layer *layer, neap_tensor x);

/* Calls any layer. Inputs past those that it needs are side inputs, such as masks: a container
 * offers them to each child, and a child takes the first few, as many as it can use. More than the
 * children reach is an error. Ask for more outputs than it gives to get its side outputs, such as a
 * log-determinant: a container's n-th is the sum of its children's n-th. */
NEAP_API neap_status neap_call_many(neap_layer *layer, const neap_tensor *inputs, int input_count,
                                    neap_tensor *outputs, int output_count);

/* Chooses which of its container's side inputs the layer takes, by position, and in what order. */
NEAP_API void neap_route(neap_layer *layer, const int *sides, int count);

NEAP_END_DECLARATIONS
#endif
