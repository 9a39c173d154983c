/* Builds random stacks out of every exact reversible layer, and ordinary ones. */
#ifndef NEAP_TESTS_REVERSIBLE_STACKS_GENERATOR_H
#define NEAP_TESTS_REVERSIBLE_STACKS_GENERATOR_H

#include "tests/reversible/stacks/results.h"

/* What a stack may contain. */
enum feature {
    /* Its layers. */
    HALF_RESIDUAL,
    COUPLING,
    SPLIT_COUPLING,
    SWAP,
    SELECT,
    SPLIT,
    MERGE,
    RESHAPE,
    PERMUTE,
    SPACE_TO_DEPTH,
    SERIES,
    SKIP,
    CUSTOM,
    ONE_PASS,
    CHILD_CALLED_TWICE,
    WRAPPER,
    SCALED_RESIDUAL,
    AFFINE,
    SPLIT_AFFINE,
    ACTNORM,
    INVERTIBLE_MATRIX,
    HAAR,
    LOOP,
    EXACT_CUSTOM,
    ORDINARY,
    LAYER_KINDS,
    /* The parts of their branches. */
    DROPOUT = LAYER_KINDS,
    SIDE_INPUTS,
    SIDE_OUTPUT,
    SHARED_WEIGHTS,
    NESTED_STACK,
    REVERSIBLE_BRANCH,
    FEATURES
};

struct specimen {
    neap_layer *stack;
    neap_tensor inputs[NEAP_MAX_PORTS]; /* f32 variables, but for a bool mask */
    int input_count, output_count;      /* side ones included */
};

/* Builds under the root of an empty context, and counts what it uses. */
struct specimen generate(neap_ctx *ctx, uint64_t seed, int uses[FEATURES]);

#endif
