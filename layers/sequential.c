/* The sequential container. */
#include "layers/sequential.h"

#include "neap/ops.h"

struct sides sides_of(const neap_tensor *inputs, int count, int width) {
    return (struct sides){.inputs = inputs + width, .input_count = count - width};
}

void sides_finish(const struct sides *sides, neap_tensor *outputs, int width) {
    for (int i = 0; i < sides->output_count; i++)
        outputs[width + i] = sides->outputs[i];
}

bool child_has_room(const neap_layer *child, int count, bool is_given) {
    if (count >= NEAP_MAX_PORTS && is_given)
        fail_at(child->ctx, child->path, NEAP_ERROR_SHAPE,
                "a call has at most %d inputs, which leaves no room for a side input",
                NEAP_MAX_PORTS);
    return count < NEAP_MAX_PORTS;
}

/* Lists `width` tensors and then the child's share of the side inputs. Returns how many. */
static int with_sides(const neap_layer *child, struct signature signature,
                      const neap_tensor *tensors, int width, const struct sides *sides,
                      neap_tensor all[NEAP_MAX_PORTS]) {
    int count = 0;
    for (; count < width; count++)
        all[count] = tensors[count];
    for (int i = 0; i < signature.side_inputs; i++) {
        int source = layer_side_source(child, signature, i);
        neap_tensor side =
            source >= 0 && source < sides->input_count ? sides->inputs[source] : NEAP_NONE;
        if (child_has_room(child, count, !neap_is_none(side)))
            all[count++] = side;
    }
    return count;
}

void sides_add_output(struct sides *sides, int index, neap_tensor term) {
    if (index == sides->output_count) {
        sides->outputs[sides->output_count++] = term;
        return;
    }
    neap_tensor earlier = sides->outputs[index];
    sides->outputs[index] = neap_add(earlier, term);
    neap_drop(earlier);
    neap_drop(term);
}

void child_call(neap_layer *child, const neap_tensor *inputs, struct sides *sides,
                neap_tensor *outputs) {
    struct signature signature = layer_signature(child);
    neap_tensor all[NEAP_MAX_PORTS], results[2 * NEAP_MAX_PORTS];
    int count = with_sides(child, signature, inputs, signature.inputs, sides, all);
    neap_call_many(child, all, count, results, signature.outputs + signature.side_outputs);
    memcpy(outputs, results, (size_t)signature.outputs * sizeof *outputs);
    for (int i = 0; i < signature.side_outputs; i++)
        sides_add_output(sides, i, results[signature.outputs + i]);
}

static void child_invert(neap_layer *child, const neap_tensor *given, const struct sides *sides,
                         neap_tensor *rebuilt) {
    struct signature signature = layer_signature(child);
    neap_tensor all[NEAP_MAX_PORTS];
    int count = with_sides(child, signature, given, signature.outputs, sides, all);
    layer_invert(child, all, count, rebuilt, signature.inputs);
}

bool child_check_width(const neap_layer *child, int takes, int given) {
    return takes == given || fail_at(child->ctx, child->path, NEAP_ERROR_SHAPE,
                                     "%s takes %d input%s, but the layer before it gives %d",
                                     child->type->name, takes, takes == 1 ? "" : "s", given);
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

struct signature sequential_signature(const neap_layer *layer) {
    struct signature whole = {
        .inputs = 1, .outputs = 1, .independent = NEAP_INDEPENDENT_ROWS, .is_causal = true};
    for (int i = 0; i < layer->child_count; i++) {
        struct signature child = layer_signature(layer->children[i]);
        whole.inputs = i == 0 ? child.inputs : whole.inputs;
        whole.outputs = child.outputs;
        whole.side_inputs =
            larger(whole.side_inputs, layer_sides_wanted(layer->children[i], child));
        whole.side_outputs = larger(whole.side_outputs, child.side_outputs);
        whole.is_causal &= layer_is_stepwise(layer->children[i], child);
        if (child.independent < whole.independent)
            whole.independent = child.independent;
    }
    return whole;
}

static bool check_widths(const neap_layer *layer) {
    for (int i = 1; i < layer->child_count; i++)
        if (!child_check_width(layer->children[i], layer_signature(layer->children[i]).inputs,
                               layer_signature(layer->children[i - 1]).outputs))
            return false;
    return true;
}

static void run_children(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    struct signature whole = sequential_signature(layer);
    int width = is_inverse ? whole.outputs : whole.inputs;
    struct sides sides = sides_of(inputs, count, width);
    memcpy(outputs, inputs, (size_t)width * sizeof *outputs);
    if (!check_widths(layer))
        return;

    for (int i = 0; i < layer->child_count && is_healthy(layer->ctx); i++) {
        neap_layer *child = layer->children[is_inverse ? layer->child_count - 1 - i : i];
        neap_tensor before[NEAP_MAX_PORTS];
        memcpy(before, outputs, (size_t)width * sizeof *outputs);
        if (is_inverse)
            child_invert(child, before, &sides, outputs);
        else
            child_call(child, before, &sides, outputs);
        /* At once, or a long sequence would hold every activation even without gradients. */
        for (int j = 0; i > 0 && j < width; j++)
            if (neap_is_live(before[j]))
                neap_drop(before[j]);
        struct signature signature = layer_signature(child);
        width = is_inverse ? signature.inputs : signature.outputs;
    }
    if (is_healthy(layer->ctx))
        sides_finish(&sides, outputs, width);
}

void sequential_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                        neap_tensor *outputs) {
    run_children(layer, false, inputs, count, outputs);
}

void sequential_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                        neap_tensor *outputs) {
    run_children(layer, true, inputs, count, outputs);
}

static const struct layer_type sequential_type = {
    .name = "sequential", .forward = sequential_forward, .derive_signature = sequential_signature};

neap_layer *neap_sequential(neap_layer *parent, const char *name) {
    return layer_new(parent, name, &sequential_type);
}
