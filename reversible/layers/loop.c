/* The reversible loop. A pass lists its children once for each step, so the steps share the weights
 * and nothing else. */
#include "layers/sequential.h"
#include "reversible/layers/branches.h"
#include "reversible/layers/stack.h"
#include "runtime/options.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(loop, NEAP_LOOP_OPTIONS)

enum { UNSAID = -1 };

struct loop {
    struct stack stack;
    struct looping usual;
    int64_t called_steps; /* during neap_call_loop */
};

static struct signature derive_signature(const neap_layer *layer) {
    const struct loop *self = layer->data;
    struct signature signature = sequential_signature(layer);
    signature.outputs += self->usual.outputs;
    if (self->usual.inputs || self->usual.outputs) /* whose first axis is not the batch */
        signature.independent = NEAP_INDEPENDENT_NOTHING;
    if (signature.side_inputs < self->usual.inputs)
        signature.side_inputs = self->usual.inputs;
    return signature;
}

static bool check_step(const neap_layer *layer, const struct looping *loop) {
    struct signature step = sequential_signature(layer);
    if (step.inputs != step.outputs || loop->outputs > step.outputs)
        return fail_at(
            layer->ctx, layer->path, NEAP_ERROR_SHAPE,
            "a loop's step must give as many streams as it takes, and at least its %d step "
            "outputs, but takes %d and gives %d",
            loop->outputs, step.inputs, step.outputs);
    return (loop->steps >= 0 && loop->steps <= NEAP_MAX_LOOP_STEPS) ||
           fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                   "a loop takes 0 to %d steps, got %" PRId64, NEAP_MAX_LOOP_STEPS, loop->steps);
}

/* `sides` has an entry for each step input. */
static bool settle_steps(neap_layer *layer, const neap_tensor *sides, struct looping *loop) {
    struct loop *self = layer->data;
    int64_t said = self->called_steps;
    self->called_steps = UNSAID;
    *loop = self->usual;
    for (int i = 0; i < loop->inputs; i++) {
        neap_shape shape = neap_is_none(sides[i]) ? NEAP_SCALAR : neap_shape_of(sides[i]);
        said = said == UNSAID && shape.rank > 0 ? shape.dims[0] : said;
        if (shape.rank == 0 || shape.dims[0] != said)
            return fail_at(
                layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                "a loop wants step input %d as [steps, ..], with the steps of the call and "
                "of the others, got %s",
                i, neap_is_none(sides[i]) ? "none" : SHAPE_TEXT(shape));
    }
    loop->steps = said == UNSAID ? loop->steps : said;
    return check_step(layer, loop);
}

/* Outside a pass of its own, with the keys that it would have there. */
static void repeat_children(neap_layer *layer, bool is_inverse, int64_t steps,
                            const neap_tensor *inputs, int count, neap_tensor *outputs) {
    neap_ctx *ctx = layer->ctx;
    struct signature step = sequential_signature(layer);
    struct sides sides = {0};
    neap_tensor now[NEAP_MAX_PORTS];
    memcpy(now, inputs, sizeof now);
    for (int64_t done = 0; done < steps && is_healthy(ctx); done++) {
        struct frame frame;
        neap_tensor next[NEAP_MAX_PORTS] = {0};
        frame_enter(ctx, &frame, ctx->frame);
        frame.key = neap_fold_key(frame.key, (uint64_t)(is_inverse ? steps - 1 - done : done));
        (is_inverse ? sequential_inverse : sequential_forward)(layer, now, count, next);
        frame_leave(ctx);
        for (int i = 0; i < step.outputs && is_healthy(ctx); i++) {
            if (done > 0 && layer->child_count > 0)
                neap_drop(now[i]);
            now[i] = next[i];
        }
        for (int i = 0; !is_inverse && i < step.side_outputs && is_healthy(ctx); i++)
            sides_add_output(&sides, i, next[step.outputs + i]);
    }
    memcpy(outputs, now, (size_t)step.outputs * sizeof *outputs);
    sides_finish(&sides, outputs, step.outputs);
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    struct stack_call call = stack_call_for(layer, false);
    struct signature signature = derive_signature(layer);
    if (!settle_steps(layer, inputs + signature.inputs, &call.loop))
        return;
    if (is_inverse || has_streams(inputs, count))
        repeat_children(layer, is_inverse, call.loop.steps, inputs, count, outputs);
    else
        pass_run(&call, inputs, count, outputs);
    for (int i = 0; call.loop.steps == 0 && !is_inverse && i < signature.side_outputs; i++)
        outputs[signature.outputs + i] = neap_scalar_like(inputs[0], 0);
}

DEFINE_DIRECTIONS(run)

static void list_blocks(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    const struct loop *self = layer->data;
    struct placement inside = placement_inside(layer, caller);
    inside.chunk_rows = self->stack.chunk_rows ? self->stack.chunk_rows : inside.chunk_rows;
    if (check_step(layer, &self->usual))
        block_list_add_steps(list, &self->usual, &inside);
}

static const struct reversible_type reversible_type = {{.name = "loop",
                                                        .data_bytes = sizeof(struct loop),
                                                        .forward = run_forward,
                                                        .derive_signature = derive_signature,
                                                        .inverse = run_inverse,
                                                        .runs_blocks = true},
                                                       list_blocks};
static const struct layer_type sequence_type = {.name = "loop",
                                                .data_bytes = sizeof(struct loop),
                                                .forward = run_forward,
                                                .derive_signature = derive_signature,
                                                .runs_blocks = true};

neap_layer *neap_loop_with(neap_layer *parent, const char *name, const neap_loop_options *given) {
    neap_loop_options options;
    read_loop_options(neap_layer_context(parent), given, &options);
    int inputs = options.step_inputs, outputs = options.step_outputs;
    if (options.steps < 1 || options.steps > NEAP_MAX_LOOP_STEPS)
        return layer_refuse(parent, name, "a loop's .steps are from 1 to %d, got %" PRId64,
                            NEAP_MAX_LOOP_STEPS, options.steps);
    if (inputs < 0 || inputs > NEAP_MAX_PORTS / 2 || outputs < 0 || outputs > NEAP_MAX_PORTS / 2)
        return layer_refuse(parent, name,
                            "a loop has 0 to %d step inputs and outputs, got %d and %d",
                            NEAP_MAX_PORTS / 2, inputs, outputs);
    neap_reversible_options stack = {sizeof stack, options.chunk_rows, options.fraction_bits,
                                     options.pinned};
    neap_layer *layer =
        stack_new(parent, name, inputs || outputs ? &sequence_type : &reversible_type.base, &stack);
    if (layer) {
        struct loop *self = layer->data;
        self->usual = (struct looping){layer, options.steps, inputs, outputs};
        self->called_steps = UNSAID;
    }
    return layer;
}

typedef neap_status layer_caller(neap_layer *, const neap_tensor *, int, neap_tensor *, int);

static neap_status call_for_steps(layer_caller *call, neap_layer *layer, int64_t steps,
                                  const neap_tensor *given, int given_count, neap_tensor *results,
                                  int result_count) {
    struct loop *self = layer && layer->type->forward == run_forward ? layer->data : NULL;
    if (layer && !self)
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "only a loop has steps, and this is a %s", layer->type->name);
    else if (layer && steps < 0)
        check_step(layer, &(struct looping){.steps = steps});
    if (self)
        self->called_steps = steps;
    neap_status status = call(layer, given, given_count, results, result_count);
    if (self)
        self->called_steps = UNSAID;
    return status;
}

neap_status neap_call_loop(neap_layer *loop, int64_t steps, const neap_tensor *inputs,
                           int input_count, neap_tensor *outputs, int output_count) {
    return call_for_steps(neap_call_many, loop, steps, inputs, input_count, outputs, output_count);
}

neap_status neap_invert_loop(neap_layer *loop, int64_t steps, const neap_tensor *outputs,
                             int output_count, neap_tensor *inputs, int input_count) {
    return call_for_steps(neap_invert, loop, steps, outputs, output_count, inputs, input_count);
}
