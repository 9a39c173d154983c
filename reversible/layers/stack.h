/* The two stacks, for loops and for what runs their layers in another way than by calling them. */
#ifndef NEAP_REVERSIBLE_LAYERS_STACK_H
#define NEAP_REVERSIBLE_LAYERS_STACK_H

#include "reversible/engine/pass.h"

/* The data of every layer that runs blocks starts with this. */
struct stack {
    struct stream_range range;
    int64_t chunk_rows; /* or 0 */
};

/* A layer of such a type, or NULL. */
neap_layer *stack_new(neap_layer *parent, const char *name, const struct layer_type *type,
                      const neap_reversible_options *given);

/* A call of all its children. */
struct stack_call stack_call_for(neap_layer *layer, bool is_averaged);

/* What a call of the layer would run. False if it is no stack. */
bool stack_call_of(neap_layer *layer, struct stack_call *call);

#endif
