/* The inside of a capture: graphs of one piece of work, and the choice between playing one and
 * writing another. train/ makes a training step such a piece. */
#ifndef NEAP_CAPTURE_CAPTURE_H
#define NEAP_CAPTURE_CAPTURE_H

#include "neap/capture.h"
#include "tensor/call.h"

struct neap_capture {
    struct resource resource;
    neap_ctx *ctx;
    void *user;
    neap_captured_forward *forward; /* or a layer, or a loss with its optimizer */
    neap_layer *layer;
    neap_captured_loss *loss;
    neap_optim *optim;

    int64_t variant, recorded_calls, replayed_calls;
    struct recording *recordings; /* the last to be used comes first */
};

/* With its context and user set, or NULL. */
neap_capture *capture_new(neap_ctx *ctx, void *user);

/* Private copies of a call's inputs. A graph can tell them from every other tensor, whatever
 * else the function reads, and a launch can move them to where it wants them. */
struct capture_inputs {
    struct tensor *at[NEAP_MAX_PORTS];
    int count;
};

/* Makes the copies, in the current scope. */
bool capture_take_inputs(struct call *call, const neap_tensor *given, int count,
                         struct capture_inputs *inputs);

/* Handles in the current scope for the user's function, which is free to drop them. */
void capture_lend_inputs(const struct capture_inputs *inputs, neap_tensor handles[NEAP_MAX_PORTS]);

/* Fails if the function has written to one. */
void capture_check_inputs(neap_ctx *ctx, const struct capture_inputs *inputs);

enum { CIRCUMSTANCES = 4 };

struct captured_work {
    /* Its preparation is not recorded, and a launch does without it. It runs the user's function
     * in a frame of its own, and leaves no tensors but the outputs. */
    struct transaction transaction;
    const struct capture_inputs *inputs;
    struct tensor **outputs; /* dense, and each the only view of its buffer */
    int output_count;
    int64_t circumstances[CIRCUMSTANCES]; /* whatever else steers it */
};

/* Does the work, by launching a recording or making one. In a dry run, under a trace, or from
 * inside a layer or a step, it only runs it. */
void capture_perform(neap_ctx *ctx, neap_capture *capture, const struct captured_work *work);

#endif
