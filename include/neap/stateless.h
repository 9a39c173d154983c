/* Stateless calls: a layer as a pure function of its parameters, state and inputs. */
#ifndef NEAP_STATELESS_H
#define NEAP_STATELESS_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* List the parameters, or the state, at or below a layer, in neap_visit's order. They fill at most
 * `capacity` entries, and return how many there are in all. */
NEAP_API int neap_list_parameters(const neap_layer *layer, neap_tensor *parameters, int capacity);
NEAP_API int neap_list_state(const neap_layer *layer, neap_tensor *state, int capacity);

/* Each array has an entry for everything in the layer's list. A NULL array, or an entry that is
 * NEAP_NONE, stands for the layer's own. */
typedef struct neap_stateless_options {
    size_t size;
    /* Any tensors of the right dtypes and shapes, live parameters included. Gradients reach them,
     * whether or not the layer is frozen. */
    const neap_tensor *parameters;
    const neap_tensor *state; /* only read, and never given a gradient */
    neap_tensor *new_state;   /* gets the state after the call; may be the same array as `state` */
    int parameter_count, state_count;
} neap_stateless_options;
#define NEAP_STATELESS_OPTIONS(...) NEAP_OPTIONS_(neap_stateless_options, __VA_ARGS__)
NEAP_API void neap_stateless_defaults(neap_stateless_options *options, size_t size);

/* neap_call_stateless(layer, x, options...) and neap_call_many_stateless(layer, inputs,
 * input_count, outputs, output_count, options...) are neap_call and neap_call_many with other
 * weights. The layer's own are unchanged afterwards, also after an error. The call draws random
 * numbers like any other, and a stack's range follows the values that it sees. As in a block, a
 * tensor that needs a gradient must come in as an input or a parameter. */
#define neap_call_stateless(...) \
    NEAP_CALL2_(neap_call_stateless_with, NEAP_STATELESS_OPTIONS, __VA_ARGS__, )
#define neap_call_many_stateless(...) \
    NEAP_CALL5_(neap_call_many_stateless_with, NEAP_STATELESS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_call_stateless_with(neap_layer *layer, neap_tensor x,
                                              const neap_stateless_options *options);
NEAP_API neap_status neap_call_many_stateless_with(neap_layer *layer, const neap_tensor *inputs,
                                                   int input_count, neap_tensor *outputs,
                                                   int output_count,
                                                   const neap_stateless_options *options);

NEAP_END_DECLARATIONS
#endif
