/* The tape: one node per recorded op, alive for as long as a tensor or a later node refers to it.
 *
 * An op computes its output, then calls RECORD, and saves what its derivative will read. Its type's
 * `backward` is later called in a scope of its own, with nothing being recorded. in_ops.h has what
 * runs in its place when the derivative is itself to be differentiated. */
#ifndef NEAP_AUTODIFF_NODE_H
#define NEAP_AUTODIFF_NODE_H

#include "autodiff/tape.h"

struct node;

struct node_type {
    const char *name;
    int saved_count;
    size_t data_bytes;                   /* of the node's own zeroed `data` */
    void (*backward)(struct node *node); /* NULL for a leaf, where gradients stay */
    void (*release)(struct node *node);  /* frees what `data` holds; may be NULL */
    /* The derivative in recorded ops, which may be `backward` itself. */
    void (*in_ops)(struct node *node);
    /* In place of that, for an op that is linear in its one input: the op on x, unrecorded. */
    struct tensor *(*tangent)(const struct node *node, const struct tensor *x);
    bool runs_once;         /* `backward` spoils what was saved, so a tape that stays uses in_ops */
    bool reaches_variables; /* also some that are not among its inputs */
};

/* Leads to the output of an earlier node, or nowhere if that input needs no gradient. */
struct edge {
    struct node *node;
    int port;
};

struct port {
    neap_shape shape;
    struct tensor *gradient;   /* what has arrived so far */
    const struct query *query; /* that asks for this gradient, or NULL */
    neap_dtype dtype;
    bool is_narrow;     /* as the output was, and so its gradient may be */
    bool adds_in_place; /* the gradient is someone's accumulator, though other views share it */
};

struct saved {
    struct tensor *tensor;
    uint64_t version;
};

struct node {
    struct origin origin;
    neap_ctx *ctx;
    const struct node_type *type;
    const char *path;
    uint64_t time, region;
    int input_count, output_count;
    struct edge *inputs;
    struct port *outputs;
    struct saved *saved;
    void *data;
    struct node *left, *right; /* in the backward pass's heap; `left` also links dying nodes */
    neap_precision precision;  /* of the op, for its derivative */
    uint64_t searched_by;      /* the query that last found whether it `leads_on` to a target */
    bool is_queued, is_running, is_spent, leads_on;
};

static inline struct node *node_of(const struct tensor *x) {
    return x && x->origin ? CONTAINER_OF(x->origin, struct node, origin) : NULL;
}

/* Accepts NULL. */
bool needs_gradient(const struct tensor *x);
bool any_needs_gradient(const struct tensor *const *tensors, int count);

/* Whether an op on these inputs, which may be NULL, gets a node. */
bool will_record(const neap_ctx *ctx, const struct tensor *const *inputs, int count);

/* Makes `outputs` the results of a new node. Returns NULL, which the calls below accept, if no
 * input needs a gradient or the op has failed. Inputs may be NULL. */
struct node *record(const struct node_type *type, const struct tensor *const *inputs,
                    int input_count, struct tensor *const *outputs, int output_count);

#define RECORD(type, output, ...)                                   \
    record(type, (const struct tensor *const[]){__VA_ARGS__},       \
           COUNT_OF(((const struct tensor *const[]){__VA_ARGS__})), \
           (struct tensor *const[]){output}, 1)

/* Keeps a view of x, unless NULL, for the derivative. */
void save(struct node *node, int slot, const struct tensor *x);

/* Copies the type's `data_bytes` to the node. */
void save_data(struct node *node, const void *data);

/* Whether the input's gradient is of any use: to a running node, in this pass. */
bool wants(const struct node *node, int input);

/* What `record` is made of, for nodes that exist whatever their inputs need. The caller owns one
 * reference to a new node. */
struct node *node_new(neap_ctx *ctx, const struct node_type *type,
                      const struct tensor *const *inputs, int input_count, int output_count);
void node_attach(struct node *node, int port, struct tensor *output);
void node_release(struct node *node);

/* Frees all that the node holds, leaving a shell that remembers being used. */
void node_spend(struct node *node);

#endif
