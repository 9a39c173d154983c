/* The inside of an optimizer. */
#ifndef NEAP_OPTIM_OPTIM_H
#define NEAP_OPTIM_OPTIM_H

#include "autodiff/backward.h"
#include "neap/capture.h"
#include "runtime/context.h"
#include "tensor/digest.h"
#include "train/snapshot.h"

/* A parameter's state. It counts its own updates, since a frozen or unused one falls behind. */
enum { STATE_UPDATES, STATE_FIRST, STATE_SECOND, STATE_PARTS };

enum { NOT_LAUNCHED = -1 };

/* One parameter under the optimizer's care. */
struct trainee {
    char *name;
    struct tensor *weight, *state[STATE_PARTS];
    double lr_scale, weight_decay;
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
    double first_lr;           /* before any neap_set_lr */
    struct exchange *exchange; /* NULL unless there are other ranks */
    struct trainee *trainees;
    int trainee_count;

    /* The trainees in the order in which their gradients are complete, and how far a step is. */
    struct trainee **order;
    int settled, launched;
    struct backward_listener listener;

    struct mirror mirror;
    struct ledger ledger;
    double gradient_norm;
    int64_t applied, skipped;
    int idle_steps;             /* in a row, that changed no weight */
    int64_t parameters_checked; /* how many the tree had made when none lacked an optimizer */

    int64_t examples; /* whose gradients are waiting, as long as the tape is in this epoch */
    uint64_t epoch;
    struct tensor *sums;      /* over those examples, for weighting.h */
    struct snapshot snapshot; /* of the layers' state before them */
    double batch_loss;        /* of the last whole batch */

    /* Of the running step. They are here because a captured step's replays write them too. */
    double loss, mean_loss; /* the part's, and the batch's once its last part has run */
    bool has_run_backward;
};

#define WHY_NOT_IN_PARTS \
    "every gradient must be kept from one micro-batch to the next, so nothing would be saved"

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
bool trainee_is_trained(const struct trainee *trainee);

/* Allocates what the trainee lacks of its state, and of a gradient that stays between steps. */
bool trainee_reserve(const neap_optim *optim, struct trainee *trainee);
void trainee_release_state(struct trainee *trainee);

/* For a checkpoint: allocates the state alone, and makes what there is of it as new. */
void trainee_reserve_state(const neap_optim *optim, struct trainee *trainee);
void trainee_clear_state(struct trainee *trainee);

/* schedule.c */
struct schedule schedule_of(const neap_optim_options *options);

/* launch.c. Queues the updates of trainees that each have a gradient and their state. The two
 * pointers are the device's. */
void launch_updates(const neap_optim *optim, struct update_tally *tally, const int64_t *steps_done,
                    struct trainee *const *trainees, int count);

/* update.c. An update has three parts. The first sends the device what is new in this step. The
 * second only queues kernels, which do nothing after a fault. After a synchronisation, the third
 * does the host's bookkeeping: update_finish in a healthy context, and otherwise update_abandon. */
void update_prepare(neap_optim *optim);
void update_launch(neap_optim *optim);
void update_finish(neap_optim *optim);
void update_abandon(neap_optim *optim);

/* After update_finish: fails once several steps in a row have changed no weight. */
void update_require_progress(neap_optim *optim);

/* Launches the updates of the trainees that have a gradient, up to `end` in the order. */
void update_settle(neap_optim *optim, int end);

/* Has the next backward pass do as much of the second part as it can, until update_launch. */
void update_during_backward(neap_optim *optim);

/* Frees the gradients that last only for a step: sparse ones, and those updated in backward. */
void update_release(neap_optim *optim);

/* After the synchronisation: whether the kernels found a gradient that is not finite. That is an
 * error once other gradients have been applied, which update_check raises. */
bool update_was_skipped(const neap_optim *optim);
bool update_check(neap_optim *optim);

/* train_step.c: neap_train_part, played from the capture or recorded in it, unless that is NULL. */
struct capture_inputs;
struct step {
    neap_optim *optim;
    neap_loss_function *function;
    void *user;
    int64_t first, count, total;
    neap_capture *capture;
    const struct capture_inputs *inputs;
    struct digest digest; /* of the loss's latest call in this step, or all zeros */
};

double take_step(struct step *step);

/* How many of this process's examples have their gradients waiting. Accepts NULL. */
int64_t examples_done(const neap_optim *optim);

/* The parts of neap_train_step: how many a batch has, and which is next. Both accept NULL. */
int64_t equal_parts(const neap_optim *optim);
int64_t next_equal_part(const neap_optim *optim);

/* Fails inside a layer or a loss, where weights and the step must hold still. */
bool require_top_level(neap_ctx *ctx, const char *function);

#endif
