/* Runs a stack's halves in order, and unwinds them in reverse as one node of the tape. */
#include "reversible/pass.h"

#include "autodiff/backward.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <stdlib.h>

static void pass_release(struct pass *pass) {
    for (int64_t i = 0; pass->halves && i < pass->half_count; i++)
        half_release(&pass->halves[i]);
    free(pass->halves);
    for (int i = 0; i < pass->side_count; i++)
        tensor_release(pass->sides[i]);
    tensor_release(pass->witnesses);
    *pass = (struct pass){0};
}

/* Moves a kept stream, which may be NULL, into the place of another. */
static void replace(struct tensor **stream, struct tensor **kept) {
    tensor_release(*stream);
    *stream = *kept;
    *kept = NULL;
}

/* Streams change in place, so one that has been kept is copied first. */
static void unshare(struct tensor **stream) {
    if (*stream && !tensor_is_exclusive(*stream)) {
        struct tensor *copy = tensor_adopt(tensor_copy(*stream));
        replace(stream, &copy);
    }
}

static void unwind_half(struct node *node, int64_t index, struct tensor *streams[STREAMS],
                        struct tensor *const gradients[STREAMS]) {
    struct pass *pass = node->data;
    struct half *half = &pass->halves[index];
    int scope = scope_open(pass->ctx, false);
    if (half->after[0] || half->policy == NEAP_POLICY_STORE)
        for (int s = 0; s < STREAMS; s++)
            replace(&streams[s], &half->after[s]);
    unshare(&streams[index % STREAMS]);
    half_backward(pass, index, streams, gradients, node);
    if (half->before)
        replace(&streams[index % STREAMS], &half->before);
    half_release(half);
    scope_close(pass->ctx, scope);
}

/* Halves before this one reach no variable, and need not be unwound. */
static int64_t first_differentiable(const struct pass *pass) {
    int64_t index = 0;
    while (index < pass->half_count && !pass->halves[index].is_differentiable)
        index++;
    return index;
}

static void pass_backward(struct node *node) {
    const struct pass *pass = node->data;
    struct tensor *streams[STREAMS] = {0}, *gradients[STREAMS];
    struct tensor *halved = tensor_scale(output_gradient(node, 0), 0.5);
    drop_output_gradient(node, 0);
    gradients[0] = tensor_reshape(halved, NEAP_SHAPE(shape_count(pass->shape)));
    gradients[1] = tensor_copy(gradients[0]);

    int64_t first = first_differentiable(pass);
    for (int64_t i = pass->half_count - 1; i >= first && is_healthy(node->ctx); i--)
        unwind_half(node, i, streams, gradients);
    for (int s = 0; s < STREAMS; s++)
        tensor_release(streams[s]);
    if (wants(node, 0))
        give(node, 0, tensor_reshape(tensor_add_into(gradients[0], gradients[1]), pass->shape));
}

static void release_node(struct node *node) {
    pass_release(node->data);
}

static const struct node_type pass_type = {.name = "reversible",
                                           .data_bytes = sizeof(struct pass),
                                           .backward = pass_backward,
                                           .release = release_node};

static neap_policy policy_of(const neap_layer *layer) {
    while (layer && layer->policy == NEAP_POLICY_INHERIT)
        layer = layer->parent;
    return layer ? (neap_policy)layer->policy : NEAP_POLICY_REVERSE;
}

static struct half plan_half(const struct pass *pass, neap_layer *branch, int64_t chunk_rows) {
    const neap_layer *coupling = branch->parent;
    struct signature inner = layer_signature(branch), outer = layer_signature(coupling);
    struct half half = {
        .branch = branch, .policy = policy_of(coupling), .side_count = inner.side_inputs};
    half.side_count = half.side_count < MOST_SIDES ? half.side_count : MOST_SIDES;
    const struct tensor *sides[MOST_SIDES] = {0};
    for (int i = 0; i < half.side_count; i++) {
        int side = layer_side_source(branch, inner, i);
        side = side >= 0 ? layer_side_source(coupling, outer, side) : -1;
        half.sides[i] = (int8_t)(side < pass->side_count ? side : -1);
        sides[i] = half.sides[i] >= 0 ? pass->sides[side] : NULL;
    }
    half.chunks = chunks_plan(pass->shape, inner.independent, chunk_rows, sides, half.side_count);
    return half;
}

struct job {
    neap_layer *stack;
    struct range *range;
    int64_t chunk_rows;
    const struct tensor *const *inputs;
    int input_count;
    struct pass pass;
    struct tensor *output;
};

static bool plan_pass(const struct job *job, struct pass *pass) {
    neap_ctx *ctx = job->stack->ctx;
    const struct tensor *x = job->inputs[0];
    *pass =
        (struct pass){.ctx = ctx,
                      .frame = *ctx->frame,
                      .time = ctx->tape.horizon ? ctx->tape.horizon : ++ctx->tape.clock,
                      .format = {x->dtype, range_begin_pass(job->range), range_peak(job->range)},
                      .shape = x->shape,
                      .is_recording = is_recording(ctx),
                      .side_count = job->input_count - 1,
                      .half_count = (int64_t)STREAMS * job->stack->child_count};
    for (int i = 0; i < pass->side_count; i++) {
        pass->sides[i] = tensor_hold(job->inputs[1 + i]);
        pass->side_needs_gradient[i] = pass->is_recording && needs_gradient(job->inputs[1 + i]);
    }
    if (pass->is_recording)
        pass->witnesses =
            tensor_adopt(witnesses_new(ctx, &pass->format, pass->half_count, x->count));
    pass->halves = host_allocate(ctx, (size_t)pass->half_count, sizeof *pass->halves);
    for (int64_t i = 0; pass->halves && i < pass->half_count; i++) {
        neap_layer *branch = job->stack->children[i / STREAMS]->children[i % STREAMS];
        pass->halves[i] = plan_half(pass, branch, job->chunk_rows);
    }
    return is_healthy(ctx);
}

/* Whether backward will come to this half with no streams in hand. */
static bool ends_replayed_run(const struct pass *pass, int64_t index) {
    return pass->halves[index].policy != NEAP_POLICY_STORE &&
           (index + 1 == pass->half_count || pass->halves[index + 1].policy == NEAP_POLICY_STORE);
}

static void run_halves(struct pass *pass, struct tensor *streams[STREAMS],
                       bool input_needs_gradient) {
    bool needs[STREAMS] = {input_needs_gradient, input_needs_gradient}, will_unwind = false;
    for (int64_t i = 0; i < pass->half_count && is_healthy(pass->ctx); i++) {
        struct half *half = &pass->halves[i];
        int target = (int)(i % STREAMS), scope = scope_open(pass->ctx, false);
        if (pass->is_recording && half->policy == NEAP_POLICY_RECOMPUTE)
            half->before = tensor_hold(streams[target]);
        unshare(&streams[target]);
        half->source_needs_gradient = needs[1 - target];
        half_forward(pass, i, streams);
        needs[target] |= half->is_differentiable;
        will_unwind |= half->is_differentiable;
        if (!will_unwind)
            half_release(half);
        else if (ends_replayed_run(pass, i))
            for (int s = 0; s < STREAMS; s++)
                half->after[s] = tensor_hold(streams[s]);
        scope_close(pass->ctx, scope);
    }
}

static void try_pass(void *user) {
    struct job *job = user;
    struct pass *pass = &job->pass;
    pass_release(pass);
    tensor_release(job->output);
    job->output = NULL;
    if (!plan_pass(job, pass))
        return;

    int scope = scope_open(pass->ctx, false);
    struct tensor *streams[STREAMS] = {tensor_adopt(stream_from(&pass->format, job->inputs[0]))};
    streams[1] = tensor_hold(streams[0]);
    scope_close(pass->ctx, scope);
    run_halves(pass, streams, pass->is_recording && needs_gradient(job->inputs[0]));
    job->output = stream_mean(&pass->format, streams[0], streams[1], pass->shape);
    for (int s = 0; s < STREAMS; s++)
        tensor_release(streams[s]);
}

struct tensor *pass_run(neap_layer *stack, struct range *range, int64_t chunk_rows,
                        const struct tensor *const *inputs, int input_count) {
    neap_ctx *ctx = stack->ctx;
    struct job job = {stack, range, chunk_rows, inputs, input_count, {0}, NULL};
    attempt(ctx, try_pass, &job);

    bool is_needed =
        is_healthy(ctx) && job.pass.is_recording &&
        (needs_gradient(inputs[0]) || first_differentiable(&job.pass) < job.pass.half_count);
    struct node *node = is_needed ? node_new(ctx, &pass_type, inputs, input_count, 1) : NULL;
    if (node) {
        save_data(node, &job.pass);
        node_attach(node, 0, job.output);
        node_release(node);
    } else {
        pass_release(&job.pass);
    }
    return job.output;
}
