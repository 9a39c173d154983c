/* What the layers share that change a stream by branches of the others. */
#ifndef NEAP_REVERSIBLE_LAYERS_BRANCHES_H
#define NEAP_REVERSIBLE_LAYERS_BRANCHES_H

#include "layers/sequential.h"

/* The first two streams. */
enum { A, B, PAIR };

/* The children's side tensors and independence, between `streams` inputs and as many outputs. */
struct signature around_branches(const neap_layer *layer, int streams);

/* The same for one branch, with the streams that were chosen, or for 0 one more than it takes. */
struct signature around_branch(const neap_layer *layer, int chosen);
bool check_streams(const neap_layer *parent, const char *name, int chosen);

/* Defines the layer_functions run_forward and run_inverse, for a `run` that takes the direction. */
#define DEFINE_DIRECTIONS(run)                                                         \
    static void run##_forward(neap_layer *layer, const neap_tensor *inputs, int count, \
                              neap_tensor *outputs) {                                  \
        run(layer, false, inputs, count, outputs);                                     \
    }                                                                                  \
    static void run##_inverse(neap_layer *layer, const neap_tensor *inputs, int count, \
                              neap_tensor *outputs) {                                  \
        run(layer, true, inputs, count, outputs);                                      \
    }

/* Fails unless a stream has the dtype of a vector of weights, and its length along that axis. */
bool check_channels(const neap_layer *layer, neap_tensor stream, int axis, neap_tensor weights);

/* Fails unless the layer has `count` children, each of one output. `which` names them. */
bool check_branches(const neap_layer *layer, int count, const char *which, int most_inputs);

/* Fails unless a branch's output has its stream's dtype and shape. */
bool check_branch_output(const neap_layer *branch, const struct tensor *output,
                         const struct tensor *stream);

/* Its outputs, whatever they are. */
void call_on_floats(neap_layer *branch, const neap_tensor *sources, struct sides *sides,
                    neap_tensor *outputs);

/* The branch's output, which must suit `target`. */
neap_tensor call_branch(neap_layer *branch, const neap_tensor *sources, neap_tensor target,
                        struct sides *sides);

#endif
