/* The two stacks, as layers. */
#include "reversible/layers/stack.h"

#include "layers/sequential.h"
#include "runtime/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(reversible, NEAP_REVERSIBLE_OPTIONS)

struct stack_call stack_call_for(neap_layer *layer, bool is_averaged) {
    struct stack *stack = layer->data;
    return (struct stack_call){.layers = layer->children,
                               .layer_count = layer->child_count,
                               .range = &stack->range,
                               .chunk_rows = stack->chunk_rows ? stack->chunk_rows
                                                               : layer->ctx->device->chunk_rows,
                               .is_averaged = is_averaged};
}

static void run(neap_layer *layer, bool is_averaged, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    struct stack_call call = stack_call_for(layer, is_averaged);
    pass_run(&call, inputs, count, outputs);
}

static void averaged_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                             neap_tensor *outputs) {
    if (sequential_signature(layer).inputs > 0)
        run(layer, true, inputs, count, outputs);
    else
        fail(layer->ctx, NEAP_ERROR_SHAPE, "the stack's first layer takes no input");
}

static struct signature averaged_signature(const neap_layer *layer) {
    struct signature signature = sequential_signature(layer);
    signature.inputs = signature.outputs = 1;
    return signature;
}

static const struct layer_type averaged_type = {.name = "reversible",
                                                .data_bytes = sizeof(struct stack),
                                                .forward = averaged_forward,
                                                .derive_signature = averaged_signature,
                                                .runs_blocks = true};

/* Streams come from a custom layer, whose block the series is then part of. */
static void series_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    if (has_streams(inputs, count))
        sequential_forward(layer, inputs, count, outputs);
    else
        run(layer, false, inputs, count, outputs);
}

static void list_series(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    const struct stack *stack = layer->data;
    struct placement inside = placement_inside(layer, caller);
    inside.chunk_rows = stack->chunk_rows ? stack->chunk_rows : inside.chunk_rows;
    block_list_add_layers(list, layer->children, layer->child_count, &inside);
}

static const struct reversible_type series_type = {{.name = "series",
                                                    .data_bytes = sizeof(struct stack),
                                                    .forward = series_forward,
                                                    .derive_signature = sequential_signature,
                                                    .inverse = sequential_inverse,
                                                    .runs_blocks = true},
                                                   list_series};

static bool read_options(const neap_layer *parent, const char *name,
                         const neap_reversible_options *given, neap_reversible_options *options) {
    read_reversible_options(neap_layer_context(parent), given, options);
    if (options->chunk_rows < 0)
        layer_refuse(parent, name, "chunk_rows cannot be negative, got %" PRId64,
                     options->chunk_rows);
    if (options->fraction_bits < 0 || options->fraction_bits > NEAP_MAX_FRACTION_BITS)
        layer_refuse(parent, name, "fraction_bits must be from 0 to %d, got %d",
                     NEAP_MAX_FRACTION_BITS, options->fraction_bits);
    return layer_healthy_context(parent) != NULL;
}

static neap_layer *open_stack(neap_layer *layer, const neap_reversible_options *options) {
    if (!layer)
        return NULL;
    struct stack *stack = layer->data;
    stack->chunk_rows = options->chunk_rows;
    layer->settings_bytes = offsetof(struct stack, range);
    range_open(&stack->range, layer->ctx, &layer->setting, options->fraction_bits, options->pinned);
    return layer_finish(layer);
}

neap_layer *stack_new(neap_layer *parent, const char *name, const struct layer_type *type,
                      const neap_reversible_options *given) {
    neap_reversible_options options;
    return read_options(parent, name, given, &options)
               ? open_stack(layer_new(parent, name, type), &options)
               : NULL;
}

neap_layer *neap_reversible_with(neap_layer *parent, const char *name,
                                 const neap_reversible_options *options) {
    return stack_new(parent, name, &averaged_type, options);
}

neap_layer *neap_series_with(neap_layer *parent, const char *name,
                             const neap_reversible_options *options) {
    return stack_new(parent, name, &series_type.base, options);
}

static bool is_stack(const neap_layer *layer) {
    return layer->type == &averaged_type || layer->type == &series_type.base;
}

bool stack_call_of(neap_layer *layer, struct stack_call *call) {
    if (is_stack(layer))
        *call = stack_call_for(layer, layer->type == &averaged_type);
    return is_stack(layer);
}

int neap_fraction_bits(const neap_layer *stack) {
    if (stack && stack->type->runs_blocks)
        return range_bits(&((const struct stack *)stack->data)->range);
    if (stack)
        fail_at(stack->ctx, stack->path, NEAP_ERROR_ARGUMENT,
                "only a reversible stack has fraction bits, and this is a %s", stack->type->name);
    return -1;
}

void neap_set_fraction_bits(neap_layer *stack, int bits) {
    if (!layer_healthy_context(stack) || neap_fraction_bits(stack) < 0)
        return;
    int finest = ((const struct stack *)stack->data)->range.finest;
    if (stack->ctx->frame != &stack->ctx->top_frame)
        fail_at(stack->ctx, stack->path, NEAP_ERROR_ARGUMENT,
                "the fraction bits cannot change while a layer or a loss is running");
    else if (bits < 0 || bits > finest)
        fail_at(stack->ctx, stack->path, NEAP_ERROR_ARGUMENT, "wants 0 to %d fraction bits, got %d",
                finest, bits);
    else
        tracked_set(stack->ctx, &stack->setting.value, bits);
}

neap_status neap_invert(neap_layer *layer, const neap_tensor *outputs, int output_count,
                        neap_tensor *inputs, int input_count) {
    return layer_invert(layer, outputs, output_count, inputs, input_count);
}
