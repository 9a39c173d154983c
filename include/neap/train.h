/* The training loop. A task is a model with its batches and its loss. A run trains a task, saves
 * checkpoints as it goes, and scores the result.
 *
 *     neap_run *run = neap_run_open(task, adam, .steps = 1000, .checkpoint = "run.safetensors");
 *     while (neap_next_step(run))
 *         printf("%g\n", neap_last_loss(adam));
 *     neap_score score = neap_evaluate(run);
 *
 * In a team, each rank takes its share of every batch, and rank 0 saves. */
#ifndef NEAP_TRAIN_H
#define NEAP_TRAIN_H

#include "capture.h"
#include "checkpoint.h"
#include "plan.h"

NEAP_BEGIN_DECLARATIONS

/* Sums over the predictions that were scored: divide by `count` for the means. */
typedef struct neap_score {
    double loss;
    int64_t correct; /* negative for a task that has no right answers */
    int64_t count;
} neap_score;

/* The score of logits [.., classes] against targets [..], by cross-entropy. */
NEAP_API neap_score neap_score_classes(neap_tensor logits, neap_tensor targets);

/* The same from their mean loss, and the likeliest classes as int64 [..]. */
NEAP_API neap_score neap_score_guesses(neap_tensor loss, neap_tensor guesses, neap_tensor targets);

/* Makes tensors of the batcher's current batch. `batch` has NEAP_MAX_PORTS entries. */
typedef void neap_fetch_function(neap_batcher *batcher, neap_tensor *batch, void *user);
typedef neap_score neap_score_function(const neap_tensor *batch, void *user);
typedef int64_t neap_cut_function(neap_batcher *batcher, void *user);
typedef uint64_t neap_fingerprint_function(void *user);

/* models.h makes these for its models. What the fields point to must outlive the run. */
typedef struct neap_task {
    size_t size; /* set this to sizeof(neap_task) */
    neap_layer *model;
    neap_batcher *training;
    neap_batcher *validation;   /* or NULL */
    neap_fetch_function *fetch; /* for both */
    neap_captured_loss *loss;   /* the mean over a training batch */
    neap_score_function *score; /* of a validation batch */
    void *user;
    /* A checkpoint holds these, and only a task with the same ones resumes it. Both may be NULL. */
    neap_fingerprint_function *fingerprint; /* neap_fingerprint of the data */
    const neap_metadata *metadata;
    int64_t metadata_count;
    const char *base; /* as for neap_save_checkpoint */
    /* Unless NULL, batches are also cut into the parts that this chooses. It gives how many of the
     * batcher's current examples, 1 or more, go in the next part. */
    neap_cut_function *cut;
    /* A checkpoint holds these too, for whoever uses the model. Resuming passes over them. */
    const neap_metadata *notes;
    int64_t note_count;
} neap_task;

typedef struct neap_run neap_run;

typedef struct neap_run_options {
    size_t size;
    int64_t steps;         /* from the very start; the run also ends with the training batches */
    int64_t micro_batches; /* each batch runs in this many parts, which needs less memory */
    /* The run resumes from this file if it exists, and saves there after its last step. */
    const char *checkpoint;
    int64_t save_every; /* steps; 0 for only after the last */
    bool capture;       /* replays the step, under the rules of capture.h */
    /* Evaluates after so many steps and after the last, which changes no bit of the training. */
    int64_t eval_every;
    int64_t patience; /* ends the run after so many evaluations in a row without a new best */
    /* Holds the checkpoint with the least validation loss. One that this task kept there earlier
     * stays until it is beaten. Any other file is an error, and is left alone. */
    const char *keep_best;
} neap_run_options;
#define NEAP_RUN_OPTIONS(...) \
    NEAP_OPTIONS_(neap_run_options, .steps = NEAP_ENDLESS, .micro_batches = 1, __VA_ARGS__)
NEAP_API void neap_run_defaults(neap_run_options *options, size_t size);

/* neap_run_open(task, optim, options...) resumes the checkpoint, or fails now if it could not be
 * saved. A file there that is no checkpoint of this run is an error, and is left alone. With NULL
 * for `optim` the run only evaluates. The context owns it. NULL on failure, which every call
 * takes. */
#define neap_run_open(...) NEAP_CALL2_(neap_run_open_with, NEAP_RUN_OPTIONS, __VA_ARGS__, )
NEAP_API neap_run *neap_run_open_with(const neap_task *task, neap_optim *optim,
                                      const neap_run_options *options);

/* Trains on the next batch, and saves and evaluates if those are due. False once the run has ended,
 * and on any error. A loss or a gradient that is not finite is NEAP_ERROR_NOT_FINITE, and is never
 * saved. */
NEAP_API bool neap_next_step(neap_run *run);

/* Takes all the steps that are left. A run without an end is an error. */
NEAP_API neap_status neap_train(neap_run *run);

/* Saves the checkpoint now, as when you stop early. */
NEAP_API neap_status neap_save_run(neap_run *run);

/* The score of all the validation batches, in eval mode and with no more memory than a step. */
NEAP_API neap_score neap_evaluate(neap_run *run);

/* Adds the next validation batch's score to `total`. False after the last, and on any error. */
NEAP_API bool neap_next_score(neap_run *run, neap_score *total);

/* What the evaluations of .eval_every have found, also before the run was resumed. */
NEAP_API neap_standing neap_run_standing(const neap_run *run);

/* neap_plan_run(run, options...) plans the steps, a short last batch and the evaluation together.
 * With .keep, no step makes a dry run of its own. NULL on failure. */
#define neap_plan_run(...) NEAP_CALL1_(neap_plan_run_with, NEAP_PLAN_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_plan *neap_plan_run_with(neap_run *run, const neap_plan_options *options);

/* What replays the run's steps, or NULL. */
NEAP_API neap_capture *neap_run_capture(const neap_run *run);

NEAP_END_DECLARATIONS
#endif
