/* Random stacks. All the streams at one point share a shape, [batch, channels, height, width]. */
#include "tests/reversible/stacks/generator.h"

#include "tests/reversible/stacks/customs.h"

enum { BATCH = 3, RANK = 4, MOST_STREAMS = 4, LONGEST_AXIS = 8, DEEPEST = 3 };

struct builder {
    uint64_t random;
    int *uses;
    neap_layer *shared; /* holds one linear layer per width, and lies outside the stack */
    neap_layer *shared_linears[2 * LONGEST_AXIS + 1];
    int streams, skipped; /* the skipped ones are going around the layers that come next */
    neap_shape shape;
    bool has_side_inputs, has_side_output;
};

static int below(struct builder *builder, int limit) {
    return next_below(&builder->random, limit);
}

static bool takes(struct builder *builder, enum feature feature, int one_in) {
    bool is_taken = below(builder, one_in) == 0;
    builder->uses[feature] += is_taken;
    return is_taken;
}

static int64_t width_of(const struct builder *builder) {
    return builder->shape.dims[RANK - 1];
}

/* Any number of inputs to any number of outputs, as `user` says. */
static void blend(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    const int *counts = user;
    neap_tensor sum = inputs[0];
    for (int i = 1; i < counts[0]; i++)
        sum = neap_add(neap_mul_scalar(sum, 0.5), neap_sin(inputs[i]));
    for (int i = 0; i < counts[1]; i++)
        outputs[i] = sum = neap_sin(neap_add_scalar(sum, i));
}

static void add_blend(neap_layer *parent, int inputs, int outputs) {
    int *counts = scratch(2 * sizeof *counts);
    counts[0] = inputs;
    counts[1] = outputs;
    neap_callback(parent, NULL, blend, .user = counts, .inputs = inputs, .outputs = outputs,
                  .independent = NEAP_INDEPENDENT_ROWS);
}

static void condition(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                      void *user) {
    outputs[0] = neap_where(inputs[2], neap_mul(inputs[0], inputs[1]), inputs[0]);
}

static void penalise(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                     void *user) {
    outputs[0] = inputs[0];
    outputs[1] = neap_mean(neap_square(inputs[0]));
}

static void call_other(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                       void *other) {
    outputs[0] = neap_call(other, inputs[0]);
}

static void add_linear(struct builder *builder, neap_layer *parent) {
    int64_t width = width_of(builder);
    if (width >= LENGTH(builder->shared_linears) || !takes(builder, SHARED_WEIGHTS, 2)) {
        neap_linear(parent, NULL, width, width);
        return;
    }
    if (!builder->shared_linears[width])
        builder->shared_linears[width] = neap_linear(builder->shared, NULL, width, width);
    neap_callback(parent, NULL, call_other, .user = builder->shared_linears[width],
                  .independent = NEAP_INDEPENDENT_ROWS);
}

/* One input and one output, and no side tensors. */
static neap_layer *add_plain_parts(struct builder *builder, neap_layer *branch) {
    add_linear(builder, branch);
    neap_activation(branch, NULL, neap_tanh);
    if (takes(builder, DROPOUT, 2))
        neap_dropout(branch, NULL, 0.25);
    bool is_stack = takes(builder, NESTED_STACK, 10);
    if (is_stack || (width_of(builder) % 2 == 0 && takes(builder, REVERSIBLE_BRANCH, 8))) {
        neap_layer *coupling = is_stack ? neap_coupling(neap_reversible(branch, NULL), NULL)
                                        : neap_coupling(branch, NULL, .split_axis = -1);
        neap_dropout(coupling, "f", 0.25);
        neap_activation(coupling, "g", neap_sin);
    }
    return branch;
}

struct side_counts {
    int inputs, outputs;
};

static struct side_counts draw_sides(struct builder *builder) {
    struct side_counts sides = {.inputs = takes(builder, SIDE_INPUTS, 3) ? 2 : 0};
    sides.outputs = takes(builder, SIDE_OUTPUT, 4);
    builder->has_side_inputs |= sides.inputs > 0;
    builder->has_side_output |= sides.outputs > 0;
    return sides;
}

static void add_branch(struct builder *builder, neap_layer *parent, int inputs,
                       struct side_counts sides) {
    neap_layer *branch = neap_sequential(parent, NULL);
    if (inputs > 1)
        add_blend(branch, inputs, 1);
    add_plain_parts(builder, branch);
    if (sides.inputs > 0)
        neap_callback(branch, NULL, condition, .side_inputs = sides.inputs,
                      .independent = NEAP_INDEPENDENT_EXAMPLES);
    if (sides.outputs > 0)
        neap_callback(branch, NULL, penalise, .side_outputs = sides.outputs);
}

static void add_branches(struct builder *builder, neap_layer *coupling) {
    for (int i = 0; i < 2; i++)
        add_branch(builder, coupling, 1, draw_sides(builder));
}

static void add_select(struct builder *builder, neap_layer *parent) {
    int indices[MOST_STREAMS], inputs = builder->streams;
    builder->streams += inputs + builder->skipped < MOST_STREAMS && below(builder, 2);
    for (int i = 0; i < builder->streams; i++) {
        int other = below(builder, i + 1);
        indices[i] = other < i ? indices[other] : 0;
        indices[other] = i < inputs ? i : below(builder, inputs);
    }
    neap_select(parent, NULL, inputs, indices, builder->streams);
}

static void add_permute(struct builder *builder, neap_layer *parent, int axis) {
    int other = 1 + axis % (RANK - 1);
    neap_axes order = NEAP_AXES(0, 1, 2, 3);
    order.at[axis] = other;
    order.at[other] = axis;
    neap_reversible_permute(parent, NULL, builder->streams, order);
    neap_shape before = builder->shape;
    for (int i = 0; i < RANK; i++)
        builder->shape.dims[i] = before.dims[order.at[i]];
}

static void add_reshape(struct builder *builder, neap_layer *parent) {
    int64_t *dims = builder->shape.dims, height = dims[2], width = dims[3];
    neap_reversible_reshape(parent, NULL, builder->streams, NEAP_SHAPE(height, width),
                            NEAP_SHAPE(width, height));
    dims[2] = width;
    dims[3] = height;
}

static void add_shear(struct builder *builder, neap_layer *parent, bool has_one_pass) {
    struct side_counts sides = draw_sides(builder);
    struct shear shear = {.streams = builder->streams,
                          .has_one_pass = has_one_pass,
                          .side_inputs = sides.inputs,
                          .side_outputs = sides.outputs};
    add_branch(builder, shear_layer(parent, NULL, shear), 1, sides);
}

static void add_wrapper(struct builder *builder, neap_layer *parent) {
    neap_layer *series = neap_series(wrapper_layer(parent, NULL), NULL);
    add_plain_parts(builder, neap_sequential(neap_half_residual(series, NULL), NULL));
    neap_swap(series, NULL);
}

static void add_half_residual(struct builder *builder, neap_layer *parent) {
    int sources = 1 + below(builder, builder->streams - 1);
    add_branch(builder, neap_half_residual(parent, NULL, .streams = builder->streams), sources,
               draw_sides(builder));
}

static void add_ordinary(struct builder *builder, neap_layer *parent) {
    int outputs = 1 + below(builder, 2);
    if (builder->streams == 1 && outputs == 1)
        add_branch(builder, parent, 1, draw_sides(builder));
    else
        add_blend(parent, builder->streams, outputs);
    builder->streams = outputs;
}

static void add_scaled_residual(struct builder *builder, neap_layer *parent) {
    static const double factors[] = {0.9, -0.3, 1.5, 1};
    double factor = factors[below(builder, LENGTH(factors))];
    int64_t width = below(builder, 2) ? width_of(builder) : 0;
    bool log_determinant = below(builder, 2);
    builder->has_side_output |= log_determinant;
    neap_layer *layer = neap_scaled_residual(parent, NULL, factor, .streams = builder->streams,
                                             .width = width, .log_determinant = log_determinant);
    int sources = 1 + below(builder, builder->streams - 1);
    add_branch(builder, layer, sources, draw_sides(builder));
}

static void add_affine(struct builder *builder, neap_layer *parent, int axis) {
    neap_layer *layer =
        neap_affine_coupling(parent, NULL, .split_axis = axis, .clamp = below(builder, 2));
    if (below(builder, 2)) {
        add_branch(builder, layer, 1, (struct side_counts){0}); /* whose tanh bounds the factor */
        add_branch(builder, layer, 1, draw_sides(builder));
    } else {
        add_blend(add_plain_parts(builder, neap_sequential(layer, NULL)), 1, 2);
    }
}

static neap_tensor gate_of(neap_layer *self, neap_tensor x) {
    return neap_add_scalar(neap_square(neap_call(neap_child_at(self, 0), x)), 0.7);
}

static void gate(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_exact_mul(in[0], gate_of(self, in[1]), 0.7);
    out[1] = neap_exact_mul(in[1], neap_scalar_like(in[1], -0.4), 0.4);
}

static void ungate(neap_layer *self, const neap_tensor *out, neap_tensor *in, void *user) {
    in[1] = neap_exact_div(out[1], neap_scalar_like(out[1], -0.4), 0.4);
    in[0] = neap_exact_div(out[0], gate_of(self, in[1]), 0.7);
}

static void add_loop(struct builder *builder, neap_layer *parent) {
    neap_layer *loop = neap_loop(parent, NULL, .steps = 1 + below(builder, 3));
    add_scaled_residual(builder, loop);
    neap_swap(loop, NULL);
}

/* These have a log-determinant. */
static void add_flow_layer(struct builder *builder, neap_layer *parent, enum feature kind,
                           int axis) {
    int64_t *dims = builder->shape.dims;
    builder->has_side_output = true;
    if (kind == AFFINE) {
        add_affine(builder, parent, NEAP_NO_AXIS);
    } else if (kind == SPLIT_AFFINE) {
        dims[axis] /= 2;
        add_affine(builder, parent, axis);
        dims[axis] *= 2;
    } else if (kind == ACTNORM) {
        neap_layer *norm = neap_actnorm(parent, NULL, dims[axis], .axis = axis);
        neap_ctx *ctx = neap_layer_context(norm);
        neap_assign(
            neap_weight(norm, "log_scale"),
            noise(ctx, neap_dtype_of(neap_weight(norm, "bias")), NEAP_SHAPE(dims[axis]), 1));
        neap_assign(neap_weight(norm, "initialised"), neap_scalar(ctx, NEAP_BOOL, 1));
    } else if (kind == HAAR) {
        neap_haar_downsample(parent, NULL);
        builder->shape = NEAP_SHAPE(BATCH, dims[1] * 4, dims[2] / 2, dims[3] / 2);
    } else {
        neap_layer *layer = axis == 1 ? neap_invertible_convolution(parent, NULL, dims[1])
                                      : neap_invertible_linear(parent, NULL, width_of(builder));
        neap_tensor log_scale = neap_weight(layer, "log_scale");
        neap_assign(log_scale,
                    noise(log_scale.ctx, neap_dtype_of(log_scale), neap_shape_of(log_scale), 2));
    }
}

static bool fits(const struct builder *builder, enum feature kind, int axis, int depth) {
    const int64_t *dims = builder->shape.dims;
    bool changes_shape = kind == SPLIT || kind == MERGE || kind == RESHAPE || kind == PERMUTE ||
                         kind == SPACE_TO_DEPTH || kind == HAAR;
    if (changes_shape && builder->skipped > 0)
        return false;
    switch (kind) {
    case COUPLING:
    case WRAPPER:
    case AFFINE:
    case LOOP:
    case EXACT_CUSTOM:
    case SWAP: return builder->streams == 2;
    case SPLIT_COUPLING:
    case SPLIT_AFFINE:
    case SPLIT: return builder->streams == 1 && dims[axis] % 2 == 0;
    case MERGE: return builder->streams > 1 && dims[axis] * builder->streams <= LONGEST_AXIS;
    case HAAR:
    case SPACE_TO_DEPTH:
        return (kind != HAAR || builder->streams == 1) && dims[1] <= 4 && dims[2] % 2 == 0 &&
               dims[3] % 2 == 0;
    case ACTNORM:
    case INVERTIBLE_MATRIX: return builder->streams == 1;
    case SERIES: return depth < DEEPEST;
    case SKIP: return depth < DEEPEST && builder->streams > 1;
    case HALF_RESIDUAL:
    case SCALED_RESIDUAL:
    case CUSTOM:
    case ONE_PASS:
    case CHILD_CALLED_TWICE: return builder->streams > 1;
    default: return true;
    }
}

static void add_layers(struct builder *builder, neap_layer *parent, int count, int depth);

static void add_skip(struct builder *builder, neap_layer *parent, int depth) {
    builder->streams--;
    builder->skipped++;
    add_layers(builder, neap_skip(parent, NULL, 1), 1 + below(builder, 3), depth + 1);
    builder->skipped--;
    builder->streams++;
}

static void add_layer(struct builder *builder, neap_layer *parent, enum feature kind, int axis,
                      int depth) {
    int64_t *dims = builder->shape.dims;
    switch (kind) {
    case HALF_RESIDUAL: add_half_residual(builder, parent); break;
    case COUPLING: add_branches(builder, neap_coupling(parent, NULL)); break;
    case SPLIT_COUPLING:
        dims[axis] /= 2;
        add_branches(builder, neap_coupling(parent, NULL, .split_axis = axis));
        dims[axis] *= 2;
        break;
    case SWAP: neap_swap(parent, NULL); break;
    case SELECT: add_select(builder, parent); break;
    case SPLIT:
        neap_reversible_split(parent, NULL, axis, NULL, 2);
        dims[axis] /= 2;
        builder->streams = 2;
        break;
    case MERGE:
        neap_reversible_merge(parent, NULL, axis, NULL, builder->streams);
        dims[axis] *= builder->streams;
        builder->streams = 1;
        break;
    case RESHAPE: add_reshape(builder, parent); break;
    case PERMUTE: add_permute(builder, parent, axis); break;
    case SPACE_TO_DEPTH:
        neap_space_to_depth(parent, NULL, builder->streams, 2);
        builder->shape = NEAP_SHAPE(BATCH, dims[1] * 4, dims[2] / 2, dims[3] / 2);
        break;
    case SERIES:
        add_layers(builder, neap_series(parent, NULL), 1 + below(builder, 3), depth + 1);
        break;
    case SKIP: add_skip(builder, parent, depth); break;
    case CUSTOM:
    case ONE_PASS: add_shear(builder, parent, kind == ONE_PASS); break;
    case CHILD_CALLED_TWICE:
        add_plain_parts(builder,
                        neap_sequential(twist_layer(parent, NULL, builder->streams), NULL));
        break;
    case WRAPPER: add_wrapper(builder, parent); break;
    case SCALED_RESIDUAL: add_scaled_residual(builder, parent); break;
    case LOOP: add_loop(builder, parent); break;
    case EXACT_CUSTOM:
        add_plain_parts(
            builder, neap_sequential(neap_reversible_callback(parent, NULL, gate, ungate), NULL));
        break;
    case ORDINARY: add_ordinary(builder, parent); break;
    default: add_flow_layer(builder, parent, kind, axis);
    }
}

static void add_layers(struct builder *builder, neap_layer *parent, int count, int depth) {
    while (neap_child_count(parent) < count && !neap_error(neap_layer_context(builder->shared))) {
        enum feature kind = (enum feature)below(builder, LAYER_KINDS);
        int axis = 1 + below(builder, RANK - 1);
        if (fits(builder, kind, axis, depth)) {
            builder->uses[kind]++;
            add_layer(builder, parent, kind, axis, depth);
        }
    }
}

struct specimen generate(neap_ctx *ctx, uint64_t seed, int uses[FEATURES]) {
    struct builder builder = {.random = seed,
                              .shared = neap_module(neap_root(ctx), "shared"),
                              .shape = NEAP_SHAPE(BATCH, 1, 2, 4)};
    builder.uses = uses;
    builder.streams = 1 + below(&builder, 3);
    bool is_averaged = below(&builder, 3) == 0;
    int64_t chunk_rows = below(&builder, 6);
    struct specimen specimen = {
        .stack = is_averaged ? neap_reversible(neap_root(ctx), "stack", .chunk_rows = chunk_rows)
                             : neap_series(neap_root(ctx), "stack", .chunk_rows = chunk_rows)};
    for (int i = 0; i < (is_averaged ? 1 : builder.streams); i++)
        specimen.inputs[specimen.input_count++] =
            neap_variable(noise(ctx, NEAP_F32, builder.shape, seed + (uint64_t)i));

    add_layers(&builder, specimen.stack, 3 + below(&builder, 5), 1);
    if (builder.has_side_inputs) {
        neap_shape per_example = NEAP_SHAPE(BATCH, 1, 1, 1);
        specimen.inputs[specimen.input_count++] =
            neap_variable(noise(ctx, NEAP_F32, per_example, ~seed));
        specimen.inputs[specimen.input_count++] = TENSOR(ctx, NEAP_BOOL, per_example, 1, 0, 1);
    }
    specimen.output_count = (is_averaged ? 1 : builder.streams) + builder.has_side_output;
    REQUIRE_OK(ctx);
    return specimen;
}
