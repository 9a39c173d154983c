/* What the layers share that change a stream by branches of the others. */
#ifndef NEAP_REVERSIBLE_LAYERS_BRANCHES_H
#define NEAP_REVERSIBLE_LAYERS_BRANCHES_H

#include "layers/sequential.h"

/* The first two streams. */
enum { A, B, PAIR };

/* The children's side tensors and independence, between `streams` inputs and as many outputs. */
struct signature around_branches(const neap_layer *layer, int streams);

/* Fails unless the layer has `count` children, each of one output. `which` names them. */
bool check_branches(const neap_layer *layer, int count, const char *which, int most_inputs);

/* Fails unless a branch's output has its stream's dtype and shape. */
bool check_branch_output(const neap_layer *branch, const struct tensor *output,
                         const struct tensor *stream);

/* The branch's output, which must suit `target`. */
neap_tensor call_branch(neap_layer *branch, const neap_tensor *sources, neap_tensor target,
                        struct sides *sides);

#endif
