/* This folder's part of a context. */
#ifndef NEAP_AUTODIFF_TAPE_H
#define NEAP_AUTODIFF_TAPE_H

#include "tensor/context.h"

/* Times are on the context's clock. */
struct tape {
    uint64_t region;        /* of the sub-tape being recorded, or 0 */
    int64_t live_passes;    /* recordings that may yet be made again */
    uint64_t passes_since;  /* none of them is older than this */
    uint64_t epoch;         /* advancing it forgets every variable's gradient */
    int64_t gradients_held; /* by variables, in this epoch */
    struct node *queue, *dying;
    struct backward_listener *listeners; /* the first of a list, or NULL */
    struct denominators *denominators;   /* of the running loss, if they are wanted */
    const void *trainer;                 /* whoever the arriving gradients are for, or NULL */
    struct query *query;                 /* that the running pass answers, or NULL */
    uint64_t last_query;                 /* when that began */
    uint64_t probing_since;
    struct misconduct *misconduct; /* where users' kernels are reported while probing, or NULL */
    int backward_depth;
    const char *narrow_op; /* a user's op that ran in f32 under the checker, for want of f64 */
    bool destroying;
    bool probing; /* older variables' gradients go to the checker's probes, or nowhere */
};

struct tape_context {
    struct tensor_context base;
    struct tape tape;
};

static inline struct tape *tape_of(const neap_ctx *ctx) {
    return &((struct tape_context *)ctx)->tape;
}

static inline void discard_gradients(neap_ctx *ctx) {
    tape_of(ctx)->epoch++;
    tape_of(ctx)->gradients_held = 0;
}

#endif
