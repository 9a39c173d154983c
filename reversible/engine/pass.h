/* A pass: one call of a stack. It is a single node of the tape, whose backward routine unwinds the
 * blocks from last to first. */
#ifndef NEAP_REVERSIBLE_ENGINE_PASS_H
#define NEAP_REVERSIBLE_ENGINE_PASS_H

#include "autodiff/ops/network/norm.h"
#include "reversible/engine/block_list.h"
#include "reversible/engine/range.h"

struct pass {
    neap_ctx *ctx;
    struct block_list list;
    struct frame frame;
    uint64_t time; /* of the first pass, if this one is part of a recomputation */
    struct stream_format format;
    bool is_recording, is_averaged;
    int input_count, output_count; /* without the side ones */
    struct tensor *checksums;

    struct flow sides, side_outputs;
    int step_inputs, step_output_count; /* as in neap_loop_options */
    struct flow step_outputs;
    unsigned side_needs; /* bit i: side input i needs a gradient */

    /* Where the pass is, going either way. */
    struct flow values, gradients;
    /* Or NULL: the values of the stream that the last block added to, and perhaps their norm, for
     * the running block; and the same from this one for the next. */
    struct early_norm *fresh, *next_fresh;
    unsigned needs;          /* bit i: value i needs a gradient */
    bool last_needs_outputs; /* of the block before */
    int64_t first_unwound;   /* earlier blocks reach no variable; INT64_MAX if none does */
    /* For plain.h: the first unwound block that does more than move elements, and what came into
     * it, unless backward can rebuild that. */
    int64_t anchor;
    struct flow anchor_values;
    uint64_t weights_version;
    bool is_plain;       /* its blocks have given up what backward needs */
    struct node *node;   /* during backward */
    struct carry *carry; /* while a sequence goes through a block in chunks, or NULL */
};

/* Layers to run as one stack, in the current frame. */
struct stack_call {
    neap_layer *const *layers;
    int layer_count;
    struct stream_range
        *range; /* NULL for a marked layer, which is the only one and has no streams */
    int64_t chunk_rows;
    struct looping loop;
    bool ignores_one_pass;
    bool is_averaged; /* one input is copied to every stream, and the output is their mean */
};

bool has_streams(const neap_tensor *tensors, int count);

/* As a layer_function, for a signature that is the layers' in sequence. */
void pass_run(const struct stack_call *stack, const neap_tensor *inputs, int count,
              neap_tensor *outputs);

/* NULL unless the node is that of a pass that has yet to be unwound. Accepts NULL. */
const struct pass *pass_of(const struct node *node);

/* Takes pass->values and pass->gradients back over the block, and frees what it kept. */
void pass_unwind(struct pass *pass, struct block *block);

/* Adds what a block's first pass gave to the stack's side outputs. */
void pass_add_side_outputs(struct pass *pass, const struct block *block,
                           const struct tensor *const *terms);

void pass_add_side_output(struct pass *pass, const struct block *block, int index,
                          const struct tensor *term);

/* The gradient of a side output, or NULL. */
const struct tensor *pass_side_gradient(const struct pass *pass, int index);

#endif
