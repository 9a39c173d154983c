/* Plans: what a step needs, found by dry runs, and which blocks replay so that it fits the budget.
 *
 * Under NEAP_POLICY_AUTO, the default in a context with a budget, neap_train_step plans by itself.
 * The calls here are for looking ahead. In a context opened with .dry they need no memory at all.
 *
 * A dry run calls your functions, but runs no kernel and changes nothing in the context. Tensors
 * that it keeps end with it, and older ones that it drops stay. Guard your own side effects with
 * neap_is_dry. Reading a value gives zeros, except inside a loss or a layer, where it fails: a step
 * whose course depends on values cannot be planned, and under auto has every block replayed. */
#ifndef NEAP_PLAN_H
#define NEAP_PLAN_H

#include "blocks.h"
#include "optim.h"

NEAP_BEGIN_DECLARATIONS

/* Whether the context is a dry one, or in a dry run. */
NEAP_API bool neap_is_dry(const neap_ctx *ctx);

/* The context owns it, until its next plan. Fields may be added at the end. */
typedef struct neap_plan {
    int64_t peak_bytes;       /* the most that the arena will hold */
    int64_t min_budget_bytes; /* the least peak of any plan, or 0 if that was not looked for */
    /* The most of each kind, which need not come at the same time. */
    int64_t weight_bytes, gradient_bytes, optimizer_bytes, activation_bytes, workspace_bytes;
    int64_t working_bytes;     /* of activations and workspace at once */
    double flops, extra_flops; /* of a step, and how many of them only replay blocks */
    int64_t kernel_calls;      /* of a step */
    bool fits;                 /* if not, this is the plan for min_budget_bytes */
    bool is_upper_bound;       /* the GPU is absent, so workspaces are bounds and not its own */

    /* What is kept outside the arena: in the host's pinned memory, and in the .offload folder. */
    int64_t host_bytes, disk_bytes;
    /* What a step brings into the arena from those and from weights' files, and takes out. */
    int64_t read_bytes, written_bytes;
    double kernel_bytes; /* that a step's kernels read and write, if each does so once */
} neap_plan;

typedef void neap_work(void *user);

typedef struct neap_plan_options {
    size_t size;
    int64_t budget;        /* 0 for the context's, or the device's memory if that is less */
    neap_work *afterwards; /* more that must fit, such as a shorter batch or an evaluation */
    bool find_least;       /* also when the step fits; this takes the most time */
    /* If the plan fits, training follows it from now on and makes no dry runs of its own. Plan with
     * the longest lengths, and keep that, for a step whose course depends on values. */
    bool keep;
} neap_plan_options;
#define NEAP_PLAN_OPTIONS(...) NEAP_OPTIONS_(neap_plan_options, .find_least = true, __VA_ARGS__)
NEAP_API void neap_plan_defaults(neap_plan_options *options, size_t size);

/* neap_plan_step(optim, loss, user, options...) plans the calls of neap_train_step that make one
 * update. Blocks under auto replay as little as the budget allows, and others follow their policy.
 * Not fitting is no error. NULL on failure, or if gradients are waiting for an update. */
#define neap_plan_step(...) NEAP_CALL3_(neap_plan_step_with, NEAP_PLAN_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_plan *neap_plan_step_with(neap_optim *optim, neap_loss_function *loss,
                                              void *user, const neap_plan_options *options);

/* neap_plan_work(ctx, step, user, options...): the same for a step of your own making. */
#define neap_plan_work(...) NEAP_CALL3_(neap_plan_work_with, NEAP_PLAN_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_plan *neap_plan_work_with(neap_ctx *ctx, neap_work *step, void *user,
                                              const neap_plan_options *options);

/* The plan that was made last, by one of those or by neap_train_step, or NULL. */
NEAP_API const neap_plan *neap_last_plan(const neap_ctx *ctx);

/* What the layer does as a block in that plan, or NEAP_POLICY_INHERIT if it is not one. The blocks
 * of a coupling are its branches. */
NEAP_API neap_policy neap_planned_policy(const neap_layer *layer);

/* Plans with that batch and returns min_budget_bytes, or INT64_MAX if there is no such batch. */
typedef int64_t neap_least_budget(int64_t batch, void *user);

/* The largest batch up to `most` that fits, or 0, after a few calls of `least`. The search takes it
 * that a larger batch never needs less. */
NEAP_API int64_t neap_largest_batch(neap_least_budget *least, void *user, int64_t budget,
                                    int64_t most);

NEAP_END_DECLARATIONS
#endif
