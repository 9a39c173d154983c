/* Runs one half of a coupling, chunk by chunk, forward or backward. */
#include "reversible/pass.h"

#include "autodiff/backward.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <stdlib.h>

static int target_of(int64_t index) {
    return (int)(index % STREAMS);
}

static int source_of(int64_t index) {
    return 1 - target_of(index);
}

static const struct tensor *check_output(const struct pass *pass, const struct half *half,
                                         neap_tensor output, neap_shape shape) {
    const struct tensor *delta = is_healthy(pass->ctx) ? resolve(output, "coupling") : NULL;
    if (!delta)
        return NULL;
    if (delta->dtype == pass->format.dtype && shape_equal(delta->shape, shape))
        return delta;
    fail_at(pass->ctx, half->branch->path,
            delta->dtype == pass->format.dtype ? NEAP_ERROR_SHAPE : NEAP_ERROR_DTYPE,
            "a branch must return what it is given, %s %s, but this one returned %s %s",
            neap_dtype_name(pass->format.dtype), SHAPE_TEXT(shape), neap_dtype_name(delta->dtype),
            SHAPE_TEXT(delta->shape));
    return NULL;
}

/* Calls the branch on one chunk of the source stream, recording to `subtape`. The first pass and
 * the replay both come through here, with a frame that is the same for every chunk but for its
 * window. */
static const struct tensor *call_branch(const struct pass *pass, const struct half *half,
                                        struct chunk chunk, const struct tensor *source,
                                        bool is_replay, struct subtape *subtape) {
    neap_ctx *ctx = pass->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, &pass->frame);
    frame.window = chunk_window(&half->chunks, chunk, pass->frame.window);
    frame.replaying |= is_replay;
    frame.path = half->branch->path;
    uint64_t outer_horizon = ctx->tape.horizon;
    ctx->tape.horizon = is_replay ? pass->time : outer_horizon;

    int count = 1 + half->side_count;
    struct tensor *inputs[NEAP_MAX_PORTS] = {
        stream_read(&pass->format, source, chunk.first_element, chunk.shape)};
    bool wanted[NEAP_MAX_PORTS] = {half->source_needs_gradient};
    for (int i = 0; i < half->side_count; i++) {
        if (half->sides[i] >= 0) {
            inputs[1 + i] = chunk_of_side(&half->chunks, chunk, pass->sides[half->sides[i]]);
            wanted[1 + i] = pass->side_needs_gradient[half->sides[i]];
        }
    }
    neap_tensor handles[NEAP_MAX_PORTS], output;
    for (int i = 0; i < count; i++)
        handles[i] = handle_of(inputs[i]);

    subtape_begin(ctx, subtape, inputs, wanted, count);
    neap_call_many(half->branch, handles, count, &output, 1);
    const struct tensor *delta = check_output(pass, half, output, chunk.shape);
    subtape_end(ctx, subtape, &delta, pass->is_recording ? 1 : 0);

    ctx->tape.horizon = outer_horizon;
    frame_leave(ctx);
    return delta;
}

static struct addition addition_for(const struct pass *pass, int64_t index,
                                    struct tensor *const streams[STREAMS], bool is_reversal) {
    const struct half *half = &pass->halves[index];
    bool is_stored = half->policy == NEAP_POLICY_STORE;
    return (struct addition){.format = &pass->format,
                             .stream = streams[target_of(index)],
                             .witness =
                                 is_stored ? NULL : tensor_slice(pass->witnesses, 0, index, 1),
                             .path = half->branch->path,
                             .is_reversal = is_reversal};
}

/* Every policy records the branch, which tells whether it needs a gradient and refuses the same
 * mistakes. Those that replay it just free the recording at once. */
void half_forward(struct pass *pass, int64_t index, struct tensor *const streams[STREAMS]) {
    neap_ctx *ctx = pass->ctx;
    struct half *half = &pass->halves[index];
    if (pass->is_recording && half->policy == NEAP_POLICY_STORE)
        half->subtapes = host_allocate(ctx, (size_t)half->chunks.count, sizeof *half->subtapes);

    struct addition addition = addition_for(pass, index, streams, false);
    addition_begin(&addition);
    for (int64_t i = 0; i < half->chunks.count && is_healthy(ctx); i++) {
        struct chunk chunk = chunk_at(&half->chunks, i);
        struct subtape passing, *subtape = half->subtapes ? &half->subtapes[i] : &passing;
        int scope = scope_open(ctx, pass->is_recording);
        addition_apply(&addition, chunk.first_element,
                       call_branch(pass, half, chunk, streams[source_of(index)], false, subtape));
        scope_close(ctx, scope);
        half->is_differentiable |= subtape->root != NULL;
        if (!half->subtapes)
            subtape_free(subtape);
    }
    addition_end(&addition);
}

static void differentiate(const struct half *half, struct chunk chunk, struct subtape *subtape,
                          const struct tensor *target_gradient,
                          const struct tensor *source_gradient, struct node *node) {
    int scope = scope_open(node->ctx, false);
    const struct tensor *seed = chunk_of_flat(chunk, target_gradient);
    subtape_backward(subtape, &seed);
    tensor_add_into(chunk_of_flat(chunk, source_gradient), subtape_input_gradient(subtape, 0));
    for (int i = 0; i < half->side_count; i++) {
        const struct tensor *gradient = subtape_input_gradient(subtape, 1 + i);
        if (!gradient)
            continue;
        struct tensor *part =
            chunk_of_side(&half->chunks, chunk, accumulator(node, 1 + half->sides[i]));
        tensor_add_into(part, gradient);
        tensor_release(part); /* or the accumulator would look shared, and be copied */
    }
    scope_close(node->ctx, scope);
}

/* One evaluation of the branch serves both its reversal and its gradient. */
void half_backward(struct pass *pass, int64_t index, struct tensor *const streams[STREAMS],
                   struct tensor *const gradients[STREAMS], struct node *node) {
    neap_ctx *ctx = pass->ctx;
    struct half *half = &pass->halves[index];
    struct addition reversal = addition_for(pass, index, streams, true);
    addition_begin(&reversal);
    for (int64_t i = 0; i < half->chunks.count && is_healthy(ctx); i++) {
        struct chunk chunk = chunk_at(&half->chunks, i);
        struct subtape replayed, *subtape = half->subtapes ? &half->subtapes[i] : &replayed;
        if (!half->subtapes) {
            int scope = scope_open(ctx, true);
            addition_apply(
                &reversal, chunk.first_element,
                call_branch(pass, half, chunk, streams[source_of(index)], true, subtape));
            scope_close(ctx, scope);
        }
        differentiate(half, chunk, subtape, gradients[target_of(index)],
                      gradients[source_of(index)], node);
        subtape_free(subtape);
    }
    addition_end(&reversal);
}

void half_release(struct half *half) {
    for (int64_t i = 0; half->subtapes && i < half->chunks.count; i++)
        subtape_free(&half->subtapes[i]);
    free(half->subtapes);
    half->subtapes = NULL;
    tensor_release(half->before);
    half->before = NULL;
    for (int s = 0; s < STREAMS; s++) {
        tensor_release(half->after[s]);
        half->after[s] = NULL;
    }
}
