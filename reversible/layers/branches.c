/* Checks and calls the branches of a reversible layer. */
#include "reversible/layers/branches.h"

#include "tensor/call.h"

#include <inttypes.h>

struct signature around_branches(const neap_layer *layer, int streams) {
    struct signature signature = sequential_signature(layer);
    signature.inputs = signature.outputs = streams;
    return signature;
}

struct signature around_branch(const neap_layer *layer, int chosen) {
    struct signature signature = sequential_signature(layer);
    int needed = signature.inputs < NEAP_MAX_PORTS ? 1 + signature.inputs : NEAP_MAX_PORTS;
    signature.inputs = signature.outputs = chosen ? chosen : needed;
    return signature;
}

bool check_streams(const neap_layer *parent, const char *name, int chosen) {
    bool is_good = chosen == 0 || (chosen >= PAIR && chosen <= NEAP_MAX_PORTS);
    if (!is_good)
        layer_refuse(parent, name, "a residual has 2 to %d streams, got %d", NEAP_MAX_PORTS,
                     chosen);
    return is_good;
}

bool check_channels(const neap_layer *layer, neap_tensor stream, int axis, neap_tensor weights) {
    neap_shape shape = neap_shape_of(stream);
    int position = axis < 0 ? axis + shape.rank : axis;
    if (position >= 0 && position < shape.rank && shape.dims[position] == neap_count(weights) &&
        neap_dtype_of(stream) == neap_dtype_of(weights))
        return is_healthy(layer->ctx);
    return fail_at(layer->ctx, layer->path,
                   neap_dtype_of(stream) == neap_dtype_of(weights) ? NEAP_ERROR_SHAPE
                                                                   : NEAP_ERROR_DTYPE,
                   "%s wants %s with %" PRId64 " along axis %d, got %s %s", layer->type->name,
                   neap_dtype_name(neap_dtype_of(weights)), neap_count(weights), axis,
                   neap_dtype_name(neap_dtype_of(stream)), SHAPE_TEXT(shape));
}

bool check_branches(const neap_layer *layer, int count, const char *which, int most_inputs) {
    if (layer->child_count != count)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "%s needs %s, but has %d",
                       layer->type->name, which, layer->child_count);
    for (int i = 0; i < count; i++) {
        struct signature branch = layer_signature(layer->children[i]);
        if (branch.inputs < 1 || branch.inputs > most_inputs || branch.outputs != 1)
            return fail_at(
                layer->ctx, layer->children[i]->path, NEAP_ERROR_SHAPE,
                "this branch may have one output and up to %d input%s, besides side ones, "
                "but has %d and %d",
                most_inputs, most_inputs == 1 ? "" : "s", branch.outputs, branch.inputs);
    }
    return true;
}

bool check_branch_output(const neap_layer *branch, const struct tensor *output,
                         const struct tensor *stream) {
    if (output->dtype == stream->dtype && shape_equal(output->shape, stream->shape))
        return true;
    return fail_at(branch->ctx, branch->path,
                   output->dtype == stream->dtype ? NEAP_ERROR_SHAPE : NEAP_ERROR_DTYPE,
                   "a branch must match the stream that it adds to, %s %s, but returned %s %s",
                   neap_dtype_name(stream->dtype), SHAPE_TEXT(stream->shape),
                   neap_dtype_name(output->dtype), SHAPE_TEXT(output->shape));
}

void call_on_floats(neap_layer *branch, const neap_tensor *sources, struct sides *sides,
                    neap_tensor *outputs) {
    neap_tensor floats[NEAP_MAX_PORTS];
    for (int i = 0; i < layer_signature(branch).inputs; i++)
        floats[i] = handle_of(read_if_stream(resolve(sources[i], "a branch")));
    child_call(branch, floats, sides, outputs);
}

neap_tensor call_branch(neap_layer *branch, const neap_tensor *sources, neap_tensor target,
                        struct sides *sides) {
    neap_tensor output;
    call_on_floats(branch, sources, sides, &output);
    if (is_healthy(branch->ctx))
        check_branch_output(branch, resolve(output, "a branch"), resolve(target, "a branch"));
    return output;
}
