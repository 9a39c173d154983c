/* A footprint: the memory that a graph's calls touch. That is the tensors which were there
 * before the run and are there after it, and the spans of the arena that it used and gave back.
 *
 * A footprint holds no memory. Between launchs anything may use its spans, and a launch reserves
 * them again, so the arena holds no more than it does without graphs. */
#ifndef NEAP_CAPTURE_FOOTPRINT_H
#define NEAP_CAPTURE_FOOTPRINT_H

#include "autodiff/variable.h"

struct span {
    size_t start, end;
};

/* A tensor from before the run. */
struct external_tensor {
    neap_tensor handle;
    const char *data;
    uint64_t version;
    struct variable_settings settings;
    bool is_used, is_written, has_condition;
};

/* Where an input or an output lay. Each is the only view of its buffer. */
struct placement {
    size_t offset, bytes; /* of its extent, or 0 for none */
    neap_dtype dtype;
    neap_shape shape;
};

struct footprint {
    struct span *spans; /* in order, and apart */
    size_t span_count;
    /* During the run, one for each slot in the table of handles. After it, those that it used. */
    struct external_tensor *externals;
    size_t external_count;
    struct placement *inputs, *outputs;
    int input_count, output_count;
    bool is_incomplete;          /* for lack of the host's memory, which is no error */
    int64_t rise[ARENA_TALLIES]; /* of live bytes, at their peak */
    int64_t earlier_live[ARENA_TALLIES], earlier_peak[ARENA_TALLIES];
};

/* Inputs may be NULL. Outputs must be dense. Ending returns whether the run left every tensor as it
 * found it, but for the outputs. */
bool footprint_begin(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *inputs,
                     int count);
bool footprint_end(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *outputs,
                   int count);
void footprint_free(struct footprint *footprint);

/* For use during the run. Finding gives NULL unless x was there before it. */
void footprint_add_extent(struct footprint *footprint, const struct extent *extent);
struct external_tensor *footprint_find(const struct footprint *footprint, neap_tensor x);

/* Whether the tensors that the run used are alive and where they were. */
bool footprint_is_intact(const struct footprint *footprint);

/* For an intact one: whether those that are variables have the settings that they had. */
bool footprint_has_same_settings(const struct footprint *footprint);

#endif
