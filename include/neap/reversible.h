/* Reversible stacks, whose activation memory does not grow with depth. */
#ifndef NEAP_REVERSIBLE_H
#define NEAP_REVERSIBLE_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* How a block gets its activations back for the backward pass. In f32, all give the same bits. */
typedef enum neap_policy {
    NEAP_POLICY_INHERIT,   /* the parent layer's; NEAP_POLICY_REVERSE at the root */
    NEAP_POLICY_STORE,     /* keeps them all */
    NEAP_POLICY_RECOMPUTE, /* keeps the block's input, and runs the block again */
    NEAP_POLICY_REVERSE    /* keeps nothing, and rebuilds the input from the output */
} neap_policy;

/* Sets the policy of the blocks at and below the layer, from their next forward pass. */
NEAP_API void neap_set_policy(neap_layer *layer, neap_policy policy);

#define NEAP_MAX_FRACTION_BITS 30

typedef struct neap_reversible_options {
    size_t size;
    /* Rows per chunk of a branch, or 0 for the device's default. It changes the order of sums, so
     * results are bit-identical only at the same value. */
    int64_t chunk_rows;
    /* The finest resolution of the streams, which hold int32 multiples of 2^-bits. The stack gives
     * up bits, down to 0, as values grow, and takes them back as they shrink. */
    int fraction_bits;
    bool pinned; /* never changes the bits: a value out of their range is an error */
} neap_reversible_options;
#define NEAP_REVERSIBLE_OPTIONS(...) \
    NEAP_OPTIONS_(neap_reversible_options, .fraction_bits = 20, __VA_ARGS__)
NEAP_API void neap_reversible_defaults(neap_reversible_options *options, size_t size);

/* neap_reversible(parent, name, options...): copies its float input to two streams, runs its
 * couplings in order, and returns the mean of the streams. Side inputs reach every branch. */
#define neap_reversible(...) \
    NEAP_CALL2_(neap_reversible_with, NEAP_REVERSIBLE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_reversible_with(neap_layer *parent, const char *name,
                                          const neap_reversible_options *options);

/* A block of a stack: a += f(b), then b += g(a). Give it two children, f and g in that order, each
 * of which returns the shape that it is given. */
NEAP_API neap_layer *neap_coupling(neap_layer *stack, const char *name);

/* The bits that the stack's next pass starts with, which are saved with its weights. -1 on error.
 */
NEAP_API int neap_fraction_bits(const neap_layer *stack);

NEAP_END_DECLARATIONS
#endif
