/* The inside of an optimizer. */
#ifndef NEAP_OPTIM_OPTIM_H
#define NEAP_OPTIM_OPTIM_H

#include "autodiff/backward.h"
#include "neap/optim.h"

/* A parameter's state. It counts its own updates, since a frozen or unused one falls behind. */
enum { STATE_UPDATES, STATE_FIRST, STATE_SECOND, STATE_PARTS };

enum { NOT_LAUNCHED = -1 };

/* One parameter under the optimizer's care. */
struct parameter_state {
    char *name;
    struct tensor *weight, *state[STATE_PARTS];
    double lr_scale, weight_decay; /* all from here to `gradient` counts as a setting */
    const struct tensor *gradient; /* only while its update is being launched */
    int place;                     /* among the updates that the step has launched */
    bool has_history;              /* its state is no longer all zeros */
};

/* What the host and the kernels tell each other in a step. */
struct ledger {
    struct update_tally tally;
    int64_t steps_done;
};

struct neap_optim {
    struct resource resource;
    neap_ctx *ctx;
    neap_layer *layer;
    neap_optim_options options;
    double first_lr; /* before any neap_set_lr */
    struct parameter_state *parameters;
    int parameter_count;

    /* The parameters in the order in which their gradients are complete, and how far a step is. */
    struct parameter_state **order;
    int settled, launched;
    struct backward_listener listener;
    bool needs_first_reads; /* of the weights, to tell when their gradients are complete */
    bool is_in_backward;    /* and gradients are being settled */

    struct mirror mirror;
    struct ledger ledger;
    double gradient_norm;
    struct tracked applied, skipped;
    int idle_steps;             /* in a row, that changed no weight */
    int64_t parameters_checked; /* how many the tree had made when none lacked an optimizer */
};

#define WHY_NOT_IN_PARTS \
    "every gradient must be kept from one micro-batch to the next, so nothing would be saved"

/* optim.c. Sets up a zeroed optimizer, which must be closed even if that fails. Once all else has
 * worked, optim_commit hands it to the context. */
void optim_open(neap_optim *optim, neap_layer *layer, const neap_optim_options *options);
void optim_commit(neap_optim *optim, void (*destroy)(struct resource *resource));
void optim_close(neap_optim *optim);

/* options.c. Fails on a senseless option. */
bool optim_read_options(neap_ctx *ctx, const neap_optim_options *given,
                        neap_optim_options *options);

/* state.c */
struct state_part {
    bool exists;
    neap_dtype dtype;
    neap_shape shape;
};

struct state_part state_part_for(const neap_optim_options *options, const struct tensor *weight,
                                 int part);
enum moment_format moment_format_of(const neap_optim_options *options);

/* Whether it has elements, and gathers a gradient. */
bool parameter_is_trained(const struct parameter_state *parameter);

/* Allocates what the parameter lacks of its state, and of a gradient that stays between steps. */
bool parameter_reserve(const neap_optim *optim, struct parameter_state *parameter);
void parameter_release_state(struct parameter_state *parameter);

/* For its weight and its state. */
void parameter_wish(const struct parameter_state *parameter, wish_function *wish);

/* For a checkpoint: allocates the state alone, and makes what there is of it as new. */
void parameter_reserve_state(const neap_optim *optim, struct parameter_state *parameter);
void parameter_clear_state(struct parameter_state *parameter);

/* schedule.c */
int64_t updates_done(const neap_optim *optim); /* with the skipped ones */
struct schedule schedule_of(const neap_optim_options *options);

/* launch.c. Queues the updates of parameters that each have a gradient and their state. The two
 * pointers are the device's. */
void launch_updates(const neap_optim *optim, struct update_tally *tally, const int64_t *steps_done,
                    struct parameter_state *const *parameters, int count);

/* update.c. An update has three parts. The first sends the device what is new in this step. The
 * second only queues kernels, which do nothing after a fault. After a synchronisation, the third
 * does the host's bookkeeping: update_finish in a healthy context, and otherwise update_abandon. */
void update_prepare(neap_optim *optim);
void update_launch(neap_optim *optim);
void update_finish(neap_optim *optim);
void update_abandon(neap_optim *optim);

/* Before a step: tells the pager which weights will change. */
void update_mark_trained(const neap_optim *optim);

/* After update_finish: fails once several steps in a row have changed no weight. */
void update_require_progress(neap_optim *optim);

/* Launches the updates of the parameters that have a gradient, up to `end` in the order. */
void update_settle(neap_optim *optim, int end);

/* Has the next backward pass do as much of the second part as it can, until update_launch. */
void update_during_backward(neap_optim *optim);

/* Frees the gradients that last only for a step: sparse ones, and those updated in backward. */
void update_release(neap_optim *optim);

/* After the synchronisation: whether the kernels found a gradient that is not finite. That is an
 * error once other gradients have been applied, which update_check raises. */
bool update_was_skipped(const neap_optim *optim);
bool update_check(neap_optim *optim);

/* The rate of the latest update, or NAN before the first. */
double last_rate(const neap_optim *optim);

#endif
