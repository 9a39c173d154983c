/* Blocks: what a stack's layers become for one pass, once series are flattened.
 *
 * A block has one backward routine. The policies differ only in where that routine finds the
 * block's sub-tapes and inputs; the arithmetic, and the order of all of it, is the same. */
#ifndef NEAP_REVERSIBLE_ENGINE_BLOCK_H
#define NEAP_REVERSIBLE_ENGINE_BLOCK_H

#include "autodiff/subtape.h"
#include "layers/tree/layer.h"
#include "neap/reversible.h"
#include "reversible/engine/checksum.h"
#include "reversible/engine/chunks.h"
#include "reversible/engine/flow.h"
#include "tensor/exact.h"

/* Far above the rounding of a deep f64 stack, and far below any real mistake. */
#define F64_TOLERANCE 1e-7

struct pass;

/* What a layer would get from the containers that the pass skips. */
struct placement {
    neap_key key;
    int64_t chunk_rows;
    int side_count;
    int8_t sides[NEAP_MAX_PORTS]; /* which of the pass's side inputs, or -1 */
    int64_t step;                 /* of a loop, whose step inputs it picks from */
};

struct block;

/* A kind of block. */
struct block_type {
    /* Moves pass->values and pass->needs past the block, and returns whether any of its outputs
     * needs a gradient. */
    bool (*forward)(struct pass *pass, struct block *block);
    /* Moves pass->gradients back over it, and pass->values too unless the block was stored. */
    void (*backward)(struct pass *pass, struct block *block);
    bool is_reversible; /* it works on streams, and can rebuild its inputs */
    bool only_moves;    /* so its sub-tape holds no memory, and is always kept */
    int checksums;      /* that it takes unless it is stored */
};

/* stream += branch(other streams), in chunks and in place. */
extern const struct block_type additive_block;

/* stream = factor * stream + shift likewise, where `forward` gives those from the other streams. */
extern const struct block_type scaled_block;

/* The end of a loop's step, which copies streams to the step outputs. */
extern const struct block_type step_end_block;

/* These call a layer on whole streams: one that only moves elements, one that has an inverse to
 * call, and one that has none. */
extern const struct block_type rearranging_block, invertible_block, ordinary_block;

/* A pass of its own, outside any stack, in chunks. */
extern const struct block_type marked_block;

/* Runs a layer's neap_one_pass. */
typedef void one_pass_function(neap_layer *layer, const neap_tensor *outputs,
                               const neap_tensor *output_gradients, neap_tensor *inputs,
                               neap_tensor *input_gradients);

/* What the `forward` of a scaled block gives before its side outputs. Each broadcasts to the
 * stream. The last is there only if the block has a log-determinant. */
enum { TERM_SHIFT, TERM_FACTOR, TERM_LOG_FACTOR };

struct scaling {
    double least;
    bool has_log_determinant;
    /* Sees the stream's values before the first pass, unless it is NULL. */
    void (*observe)(neap_layer *layer, neap_tensor values);
};

struct block {
    const struct block_type *type;
    neap_layer *layer;           /* the one to call: for an additive block, its branch */
    struct signature signature;  /* of that call */
    struct placement placement;  /* with the key of its caller */
    neap_policy policy;          /* what the block will really do */
    double own_tolerance, drift; /* drift: how far off later blocks may leave its outputs */
    int64_t first_checksum;

    int target, first_source; /* of an additive or a scaled block */
    struct scaling scaling;
    layer_function *forward, *inverse; /* rearrange; marked and scaled blocks have the first */
    one_pass_function *one_pass;       /* custom, optional */

    /* What the first pass leaves for backward. */
    uint64_t time;      /* when it began, on the context's clock */
    unsigned needs;     /* bit i: the i-th input of the call needs a gradient */
    bool needs_outputs; /* backward must have the values that followed the block */
    struct chunks chunks;
    size_t appends; /* that a chunk makes to the carry */
    int width;
    struct port *ports;       /* the `width` tensors that came in, and then its side outputs */
    struct subtape *subtapes; /* one per chunk, if stored */
    struct flow *before, *after;
    struct lost_bits *lost;
    struct tensor **products; /* of a stored, scaled block: the two operands of each chunk */
    struct block_checksum input_checksum, output_checksum;
};

/* Why a recomputation may differ, for checksums. */
#define IMPURITY \
    "a callback is impure, or something that it reads changed between forward and backward"
#define MISMATCH_COMPLAINT "the replay does not match the first pass: " IMPURITY

/* What a kind of block that runs in chunks does with each. `gathered` is for a kind that joins its
 * chunks' results: their outputs in the first pass, and their inputs' gradients in backward. */
struct chunk_routines {
    void (*run)(struct pass *pass, const struct block *block, int64_t chunk, bool is_recomputing,
                struct subtape *subtape, struct flow *gathered);
    void (*differentiate)(struct pass *pass, const struct block *block, int64_t chunk,
                          struct subtape *subtape, struct flow *gathered);
};

/* The first pass over every chunk. Returns whether any output needs a gradient. */
bool block_forward_chunks(struct pass *pass, struct block *block,
                          const struct chunk_routines *routines, struct flow *gathered);

/* Differentiates every chunk, each just after its recomputation unless the block was stored. */
void block_backward_chunks(struct pass *pass, const struct block *block,
                           const struct chunk_routines *routines, struct flow *gathered);

/* Makes room for each chunk's sub-tape. */
void block_store(neap_ctx *ctx, struct block *block);

/* How the block can be cut, given the tensors that would be cut with it besides its side inputs. */
struct chunks block_plan_chunks(const struct pass *pass, const struct block *block,
                                const struct tensor *const *tensors, int count);

/* A visit is the frame in which a block's layer runs. It is the same in the first pass and in the
 * recomputation, and for every chunk but for its window. */
struct visit {
    struct frame frame;
    uint64_t outer_horizon;
};

void visit_begin(struct visit *visit, const struct pass *pass, const struct block *block,
                 int64_t chunk, bool is_recomputing);
void visit_end(const struct visit *visit, neap_ctx *ctx);

/* A view of what the block has of one of the pass's side inputs, or of its gradient. NULL for NULL.
 */
struct tensor *block_side(const struct pass *pass, const struct block *block, int side,
                          const struct tensor *whole);

/* Appends views of the block's side inputs to `count` tensors, and returns the new count. */
int block_add_sides(const struct pass *pass, const struct block *block, int64_t chunk,
                    struct tensor *tensors[NEAP_MAX_PORTS], int count);

/* Calls the layer on `inputs`, which are fresh views, recording to `subtape`. The results are its
 * outputs and then its side outputs, in the current scope. False on failure. */
bool block_call(const struct pass *pass, const struct block *block, int64_t chunk,
                bool is_recomputing, struct tensor *inputs[NEAP_MAX_PORTS], struct subtape *subtape,
                const struct tensor *results[NEAP_MAX_PORTS]);

/* Runs the sub-tape backward from one gradient per output, and hands on the side inputs' share. */
void block_differentiate(struct pass *pass, const struct block *block, int64_t chunk,
                         struct subtape *subtape, const struct tensor *const *gradients);

/* Adds a chunk's gradient, unless NULL, to that of one of the block's side inputs. */
void block_give_side(struct pass *pass, const struct block *block, int64_t chunk, int side,
                     const struct tensor *gradient);

/* Notes the dtypes and shapes of pass->values as the block's inputs. */
void block_note_inputs(const struct pass *pass, struct block *block);

/* A checksum of inputs that backward will rebuild, and that may therefore be a little off. */
struct block_checksum block_checksum(const struct pass *pass, const struct block *block,
                                     const struct tensor *const *tensors, int count);

/* Keeps views of the values in a new flow. */
void block_keep(neap_ctx *ctx, struct flow **kept, const struct flow *values);

/* Has the block's exact products keep what they lose, from now on. */
void block_keep_lost_bits(neap_ctx *ctx, struct block *block);

/* Frees what the first pass left. */
void block_release(struct block *block);

#endif
