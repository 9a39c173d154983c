/* Optimizers and the training step. The formulas and defaults are PyTorch's. */
#ifndef NEAP_OPTIM_H
#define NEAP_OPTIM_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_optim neap_optim;

typedef enum neap_method {
    NEAP_SGD,
    NEAP_ADAM,
    NEAP_ADAMW,
    NEAP_RMSPROP,
    NEAP_ADAFACTOR
} neap_method;

/* How moments are kept: in the parameters' own dtype, in 2 bytes, or in 1 byte and 2 more for each
 * block of 128. The last two round without bias, and the same way in every run. */
typedef enum neap_state_format {
    NEAP_STATE_F32,
    NEAP_STATE_BF16,
    NEAP_STATE_INT8
} neap_state_format;

/* Setting a field that the method does not use is an error. */
typedef struct neap_optim_options {
    size_t size;
    neap_method method;
    /* Calls of neap_train_step per update. They are weighted as in neap_train_part. */
    int accumulate;
    double lr;
    double weight_decay; /* AdamW and Adafactor shrink the weight; others add to its gradient */
    double momentum;     /* SGD and RMSprop */
    double beta1, beta2; /* Adam and AdamW */
    double rho;          /* RMSprop: the decay of its mean square */
    double eps;          /* all but SGD */
    double clip_norm;    /* scales gradients down to this global norm; 0 for no clipping */
    /* Update s, from 1, runs at min(1, s / warmup_steps) of the rate. */
    int64_t warmup_steps;
    /* After the warm-up, the rate falls along a cosine, to reach final_lr_fraction of itself once
     * this many updates are done in all. 0 keeps it constant. */
    int64_t cosine_steps;
    double final_lr_fraction;
    bool nesterov;        /* SGD */
    bool eps_inside_root; /* RMSprop: sqrt(v + eps) as in Keras, not sqrt(v) + eps */
    /* Adafactor. Update t gives its squared gradient a share of t^beta2_decay in the averages. It
     * scales by the weight's RMS or by eps2 if that is more, and its RMS is at most update_clip. */
    double beta2_decay, eps2, update_clip;
    neap_state_format state;
    /* neap_train_step applies each gradient as soon as it is complete, and frees it. The bits are
     * the same. Not with clip_norm or accumulate. */
    bool update_in_backward;
    /* Rows that a row-sparse gradient does not name keep their weights and moments. Otherwise their
     * gradient is 0, and the update equals the dense one. Not for Adafactor. */
    bool lazy_rows;
    /* In a team, gradients are summed this many bytes at a time, in a bucket that the budget
     * counts: at most 1 GiB, or 0 for 1 MiB on a CPU and 32 MiB on a GPU. */
    int64_t bucket_bytes;
} neap_optim_options;
#define NEAP_OPTIM_OPTIONS_(which, rate, ...) \
    NEAP_OPTIONS_(neap_optim_options, .method = (which), .accumulate = 1, .lr = (rate), __VA_ARGS__)
#define NEAP_SGD_OPTIONS(...) NEAP_OPTIM_OPTIONS_(NEAP_SGD, 1e-3, __VA_ARGS__)
#define NEAP_ADAM_OPTIONS(...) \
    NEAP_OPTIM_OPTIONS_(NEAP_ADAM, 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, __VA_ARGS__)
#define NEAP_ADAMW_OPTIONS(...)                                                      \
    NEAP_OPTIM_OPTIONS_(NEAP_ADAMW, 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, \
                        .weight_decay = 0.01, __VA_ARGS__)
#define NEAP_RMSPROP_OPTIONS(...) \
    NEAP_OPTIM_OPTIONS_(NEAP_RMSPROP, 1e-2, .rho = 0.99, .eps = 1e-8, __VA_ARGS__)
#define NEAP_ADAFACTOR_OPTIONS(...)                                                              \
    NEAP_OPTIM_OPTIONS_(NEAP_ADAFACTOR, 1e-2, .beta2_decay = -0.8, .eps = 0x1p-23, .eps2 = 1e-3, \
                        .update_clip = 1, __VA_ARGS__)
NEAP_API void neap_optim_defaults(neap_optim_options *options, size_t size, neap_method method);

/* neap_adamw(layer, options...) and its kin train the parameters that are now at or below the
 * layer. Gradients and moments are allocated here, not in the first step, and not for frozen
 * parameters. The context owns the optimizer. NULL on failure, which every call takes. NULL options
 * mean AdamW's defaults. */
#define neap_sgd(...) NEAP_CALL1_(neap_optim_with, NEAP_SGD_OPTIONS, __VA_ARGS__, )
#define neap_adam(...) NEAP_CALL1_(neap_optim_with, NEAP_ADAM_OPTIONS, __VA_ARGS__, )
#define neap_adamw(...) NEAP_CALL1_(neap_optim_with, NEAP_ADAMW_OPTIONS, __VA_ARGS__, )
#define neap_rmsprop(...) NEAP_CALL1_(neap_optim_with, NEAP_RMSPROP_OPTIONS, __VA_ARGS__, )
#define neap_adafactor(...) NEAP_CALL1_(neap_optim_with, NEAP_ADAFACTOR_OPTIONS, __VA_ARGS__, )
NEAP_API neap_optim *neap_optim_with(neap_layer *layer, const neap_optim_options *options);

/* The bytes of state that neap_optim_with would allocate, or -1 on an error. */
NEAP_API int64_t neap_optim_bytes(const neap_layer *layer, const neap_optim_options *options);

#define NEAP_UNCHANGED (-1.0)

typedef struct neap_group_options {
    size_t size;
    double lr_scale; /* multiplies the optimizer's scheduled rate */
    double weight_decay;
} neap_group_options;
#define NEAP_GROUP_OPTIONS(...)                                                                   \
    NEAP_OPTIONS_(neap_group_options, .lr_scale = NEAP_UNCHANGED, .weight_decay = NEAP_UNCHANGED, \
                  __VA_ARGS__)
NEAP_API void neap_group_defaults(neap_group_options *options, size_t size);

/* neap_group(optim, pattern, options...) gives their own settings to the parameters whose names
 * match a pattern of fine_tuning.h, such as "*.bias". Returns how many did; none is an error. */
#define neap_group(...) NEAP_CALL2_(neap_group_with, NEAP_GROUP_OPTIONS, __VA_ARGS__, )
NEAP_API int neap_group_with(neap_optim *optim, const char *pattern,
                             const neap_group_options *options);

/* Returns a loss of one element. Choose the batch before the step, not here: this is called again
 * to plan memory, and on a GPU if a stream outgrew its range. Using other data then is an error. */
typedef neap_tensor neap_loss_function(void *user);

/* Forward, backward and neap_update, in a scope of their own. Returns the loss, or NaN on an error,
 * in which case no weight or state has changed.
 *
 * With update_in_backward, an error or a gradient that is not finite may come after some weights
 * have changed. That is an error whose message says so, and those weights cannot be saved until
 * they are loaded, assigned or updated again.
 *
 * In a team, each rank's `loss` is that of an equal share of the batch, and all return the mean. */
NEAP_API double neap_train_step(neap_optim *optim, neap_loss_function *loss, void *user);

/* Accumulates micro-batches of any sizes. `loss` is the mean over `count` examples of a batch of
 * `total`, from example `first`, and they get the random numbers that they would in the whole
 * batch. A part counts as much as the denominator of the mean that one of neap's losses took, such
 * as its targets that are not ignored, and otherwise as `count`. Parts come in order, and the last
 * one updates. An error undoes the batch's changes to state, and its parts start again.
 *
 * In a team, `total` is the global batch and the parts cover this rank's neap_team_share of it. A
 * rank whose share is empty passes that, and `loss` is not called. A part that is the whole share
 * returns neap_last_loss, and any other its own loss. */
NEAP_API double neap_train_part(neap_optim *optim, neap_loss_function *loss, void *user,
                                int64_t first, int64_t count, int64_t total);

/* This many skipped updates in a row are an error, as are training steps that give none of the
 * optimizer's parameters a gradient. */
#define NEAP_MAX_SKIPPED_UPDATES 5

/* Updates each parameter that has a gradient, forgets the gradients, and advances the context's
 * step. If a gradient is not finite the update is skipped: no weight or
 * moment changes, the schedule moves on, and neap_skipped_updates counts it. In a team it
 * first adds up the ranks' gradients, so each must have scaled its loss by its share. */
NEAP_API neap_status neap_update(neap_optim *optim);

/* Writes up to `capacity` new views of the optimizer's state, and returns how many there are. First
 * comes a copy of the int64 count of steps. Then each parameter has three: its int64 count of
 * updates, and its first and second moments, with NEAP_NONE for what it lacks. Packed moments are
 * bytes. */
NEAP_API int neap_list_optim_state(const neap_optim *optim, neap_tensor *into, int capacity);

/* Arrays of parameters and gradients are in the order of neap_list_parameters, and those of state
 * in that of neap_list_optim_state. A NULL input, or an entry that is NEAP_NONE, stands for the
 * optimizer's own, and for the gradient that the parameter in use has gathered as a variable. */
typedef struct neap_update_options {
    size_t size;
    const neap_tensor *parameters, *gradients, *state;
    neap_tensor *new_parameters, *new_state; /* may be NULL, or the same arrays as the inputs */
    int parameter_count, state_count;
} neap_update_options;
#define NEAP_UPDATE_OPTIONS(...) NEAP_OPTIONS_(neap_update_options, __VA_ARGS__)
NEAP_API void neap_update_defaults(neap_update_options *options, size_t size);

/* neap_update_stateless(optim, options...) is neap_update as a function, with the same bits. It
 * changes nothing that it is given, nor the optimizer or the context's step, and so may be called
 * anywhere. A parameter that is frozen or has no gradient is only copied. The results are new
 * tensors, through which no gradient flows. */
#define neap_update_stateless(...) \
    NEAP_CALL1_(neap_update_stateless_with, NEAP_UPDATE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_update_stateless_with(const neap_optim *optim,
                                                const neap_update_options *options);

NEAP_API int64_t neap_applied_updates(const neap_optim *optim);
NEAP_API int64_t neap_skipped_updates(const neap_optim *optim);

/* The mean loss of the last training step's batch, over all its parts and ranks. */
NEAP_API double neap_last_loss(const neap_optim *optim);

/* For people: what the ranks' gradients go through, and why not something faster. "" if alone. */
NEAP_API const char *neap_exchange_route(const neap_optim *optim);

/* The global norm of the last update's gradients, before clipping. */
NEAP_API double neap_gradient_norm(const neap_optim *optim);

/* The rate that the next update will use, and the base rate that the schedule multiplies. */
NEAP_API double neap_lr(const neap_optim *optim);
NEAP_API void neap_set_lr(neap_optim *optim, double lr);

NEAP_END_DECLARATIONS
#endif
