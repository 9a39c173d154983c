/* What containers share: calling children with side inputs, and summing their side outputs. */
#ifndef NEAP_LAYERS_SEQUENTIAL_H
#define NEAP_LAYERS_SEQUENTIAL_H

#include "layers/tree/layer.h"

/* The side tensors of one call of a container. */
struct sides {
    const neap_tensor *inputs;
    int input_count, output_count;
    neap_tensor outputs[NEAP_MAX_PORTS];
};

/* For a container that takes `width` of its `count` inputs itself. */
struct sides sides_of(const neap_tensor *inputs, int count, int width);

/* Adds to a side output, or starts the next one. The handle is no longer the caller's. */
void sides_add_output(struct sides *sides, int index, neap_tensor term);

/* Puts the side outputs after the container's `width` others. */
void sides_finish(const struct sides *sides, neap_tensor *outputs, int width);

/* Calls a child on as many inputs as it takes. The arrays may be the same. */
void child_call(neap_layer *child, const neap_tensor *inputs, struct sides *sides,
                neap_tensor *outputs);

/* Fails unless the child takes as many inputs as the layer before it gives. */
bool child_check_width(const neap_layer *child, int takes, int given);

/* Whether a side input fits after `count` inputs. If not, it is an error to have been given it. */
bool child_has_room(const neap_layer *child, int count, bool is_given);

layer_function sequential_forward, sequential_inverse;

/* The first child's inputs, the last one's outputs, and what they all allow and want in between. */
struct signature sequential_signature(const neap_layer *layer);

#endif
