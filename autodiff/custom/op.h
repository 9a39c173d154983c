/* What users' raw and composite ops share: their registration, and their place on the tape. */
#ifndef NEAP_AUTODIFF_CUSTOM_OP_H
#define NEAP_AUTODIFF_CUSTOM_OP_H

#include "autodiff/backward.h"
#include "neap/custom_op.h"

enum { LONGEST_OP_NAME = 63 };

struct op_kind {
    /* Makes new outputs from inputs that suit the op. */
    void (*forward)(const neap_op *op, const struct tensor *const *inputs, struct tensor **outputs);
    void (*backward)(struct node *node);
};

struct neap_op {
    struct resource resource;
    neap_ctx *ctx;
    const struct op_kind *kind;
    struct node_type node_type;
    neap_op_options options;
    union {
        struct {
            neap_kernel *forward, *backward;
        } raw;
        struct {
            neap_op_forward *forward;
            neap_op_backward *backward;
        } composite;
    };
    char name[LONGEST_OP_NAME + 1];
};

/* An op that lacks only its callbacks, or NULL. `given` is laid over `defaults`. */
neap_op *op_new(neap_ctx *ctx, const char *name, const struct op_kind *kind, bool has_forward,
                const neap_op_options *defaults, const neap_op_options *given);

/* A node's data. Its saved tensors, like `operands`, are the inputs and then the outputs. */
struct application {
    const neap_op *op;
    struct node_type type; /* a copy, since a closing context frees its ops before its tape */
    neap_key key;
    struct window window;
    bool training;
    int64_t scratch_bytes;
    neap_buffer operands[]; /* without data */
};

/* Records the call and saves what the op asked for. NULL if no gradient will pass through it. */
struct application *op_record(const neap_op *op, const struct tensor *const *inputs,
                              struct tensor *const *outputs);

/* An output's gradient: zeros if none has arrived, and NULL if the output is not a float. */
const struct tensor *op_output_gradient(const struct node *node, int output);

/* Calls a user's derivative that is made of ops, and gives its results. */
void op_backward_in_ops(struct node *node, neap_op_backward *backward);

static inline bool is_member(uint32_t set, int member) {
    return (set & NEAP_BIT(member)) != 0;
}

/* x's dtype and shape, without data. */
static inline neap_buffer outline_of(const struct tensor *x) {
    return (neap_buffer){.count = x->count, .shape = x->shape, .dtype = x->dtype};
}

#endif
