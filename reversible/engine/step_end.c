/* The block that ends each step of a loop with step outputs. */
#include "autodiff/backward.h"
#include "reversible/engine/pass.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

static bool forward(struct pass *pass, struct block *block) {
    struct visit visit;
    visit_begin(&visit, pass, block, 0, false);
    visit.frame.op = "a loop";
    for (int i = 0; i < pass->step_outputs.count; i++) {
        const struct tensor *stream = pass->values.at[i];
        struct tensor *place = tensor_select(pass->step_outputs.at[i], block->placement.step);
        if (place && require_same_dtype(place, stream) &&
            require_shape(stream, place->shape, "a stream to end each step as it began,"))
            tensor_copy_into(place, is_stream(stream) ? stream_values(stream) : stream);
    }
    visit_end(&visit, pass->ctx);
    block->needs = pass->needs;
    block->needs_outputs = pass->last_needs_outputs;
    return false;
}

static void backward(struct pass *pass, struct block *block) {
    for (int i = 0; i < pass->step_output_count; i++) {
        struct tensor *g =
            tensor_select(output_gradient(pass->node, pass->list.width + i), block->placement.step);
        if (!(block->needs >> i & 1))
            continue;
        flow_unshare(&pass->gradients, i);
        if (pass->gradients.at[i])
            tensor_add_into(pass->gradients.at[i], g);
        else
            flow_put(&pass->gradients, i, g);
    }
}

const struct block_type step_end_block = {forward, backward, .only_moves = true};
