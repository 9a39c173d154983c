/* Runs an elementwise kernel over strided operands, on threads. The kernel itself sees only dense
 * blocks: an operand that is not dense passes through a buffer in the first-level cache. */
#ifndef NEAP_BACKENDS_CPU_SIMD_WALK_H
#define NEAP_BACKENDS_CPU_SIMD_WALK_H

#include "backends/cpu/simd/tuned.h"

enum { MAX_INPUTS = 4 };

struct operand {
    const struct strided *array; /* NULL past the last input */
    neap_dtype dtype;
};

/* Some lines, of `count` elements each. Line i of an operand begins at its element starts[i]. */
struct block {
    int64_t lines, count;
    void *out;
    const void *inputs[MAX_INPUTS];
    const int64_t *out_starts, *starts[MAX_INPUTS];
    /* To mask an input's index with. 0 for one that is the same all along, and so is one vector. */
    const int64_t *masks;
};

#define OUT_LINE(type, block, line) ((type *)(block)->out + (block)->out_starts[line])
#define INPUT_LINE(type, block, input, line) \
    ((const type *)(block)->inputs[input] + (block)->starts[input][line])

typedef void block_function(const void *args, const struct block *block);

struct elementwise {
    const struct walk *walk;
    struct operand out, inputs[MAX_INPUTS];
    block_function *function; /* NULL to copy the one input */
    const void *args;
    bool reads_masks; /* or else every input is whole */
    int cost;         /* of an element, if it is more than that of a simple loop */
};

void ONCE(walk_in_blocks)(const struct device *device, const struct elementwise *job);

#endif
