/* Self-attention and cross-attention, as branches made of simpler layers. */
#include "layers/branch.h"
#include "layers/sequence/cache.h"
#include "layers/sequence/carry.h"
#include "layers/sequential.h"
#include "neap/autodiff.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "runtime/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(attention, NEAP_ATTENTION_OPTIONS)

enum { HEAD_AXIS = 1, STEP_AXIS = 2, MASK_STEP_AXIS = 1 };

/* What the queries look at. These are also the slots of the cache. */
enum { KEY, VALUE, MASK, SEEN_COUNT };

static int step_axis_of(int slot) {
    return slot == MASK ? MASK_STEP_AXIS : STEP_AXIS;
}

struct mixing {
    neap_attention_options options; /* with head_groups filled in */
    int64_t heads, head_width;
    neap_layer *norms[2]; /* of queries and of keys, or NULL */
};

/* From [batch, steps, heads * width] to [batch, heads, steps, width]. */
static neap_tensor split_heads(const struct mixing *mixing, neap_tensor x) {
    neap_shape shape = neap_shape_of(x);
    neap_shape by_head = NEAP_SHAPE(shape.dims[0], shape.dims[1],
                                    shape.dims[2] / mixing->head_width, mixing->head_width);
    return neap_transpose(neap_reshape(x, by_head), HEAD_AXIS, STEP_AXIS);
}

/* Gives [batch, steps, width]. */
static neap_tensor mix(const struct mixing *mixing, neap_ctx *ctx, neap_tensor query,
                       const neap_tensor *seen, neap_tensor bias, neap_tensor positions) {
    const neap_attention_options *options = &mixing->options;
    neap_tensor mixed =
        neap_apply_attention(query, seen[KEY], seen[VALUE], .key_mask = seen[MASK], .bias = bias,
                             .positions = positions, .scale = options->scale,
                             .causal = options->causal, .sliding_window = options->sliding_window,
                             .dropout = neap_is_training(ctx) ? options->attention_dropout : 0,
                             .dropout_key = neap_call_key(ctx));
    neap_shape shape = neap_shape_of(mixed);
    return neap_reshape(
        neap_transpose(mixed, HEAD_AXIS, STEP_AXIS),
        NEAP_SHAPE(shape.dims[0], shape.dims[STEP_AXIS], mixing->heads * mixing->head_width));
}

/* Accepts NEAP_NONE. */
static bool check_rank(const neap_layer *layer, neap_tensor x, int rank, const char *wanted) {
    return neap_is_none(x) || neap_rank(x) == rank ||
           fail(layer->ctx, NEAP_ERROR_SHAPE, "%s wants %s, got %s", layer->type->name, wanted,
                SHAPE_TEXT(neap_shape_of(x)));
}

/* A stack cuts side inputs along their first axis, so that of a bias must be the batch. */
static bool check_ranks(const neap_layer *layer, neap_tensor x, neap_tensor bias) {
    return check_rank(layer, x, 3, "[batch, steps, width]") &&
           check_rank(layer, bias, 4,
                      "a bias [batch, heads, queries, keys], each of which may be 1");
}

/* How many earlier positions a query can see. */
static int64_t reach_of(const neap_attention_options *options) {
    return options->sliding_window ? options->sliding_window - 1 : INT64_MAX;
}

/* Puts the earlier positions that can still be seen before the new ones. */
static void join_cached(neap_layer *layer, neap_tensor *seen, neap_tensor *bias) {
    const neap_attention_options *options = &((const struct mixing *)layer->data)->options;
    if (!options->causal)
        fail(layer->ctx, NEAP_ERROR_ARGUMENT,
             "self-attention that is not causal cannot be cached, since new positions would change "
             "the old");
    neap_shape keys = neap_shape_of(seen[KEY]);
    neap_shape mask = NEAP_SHAPE(keys.dims[0], keys.dims[STEP_AXIS]);
    if (neap_is_none(seen[MASK])) /* another call may have one */
        seen[MASK] = neap_ones(layer->ctx, NEAP_BOOL, mask);
    else if (!shape_equal(neap_shape_of(seen[MASK]), mask))
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "a cached call wants a mask of its own steps, %s, got %s", SHAPE_TEXT(mask),
             SHAPE_TEXT(neap_shape_of(seen[MASK])));

    int64_t reach = reach_of(options);
    for (int slot = 0; slot < SEEN_COUNT; slot++)
        seen[slot] = cache_append(layer, slot, seen[slot], step_axis_of(slot), reach);
    int64_t forgotten = neap_cache_position(layer->ctx) - reach;
    if (forgotten > 0 && !neap_is_none(*bias) && neap_dim(*bias, -1) > 1)
        *bias = neap_slice(*bias, -1, forgotten, NEAP_TO_END);
}

/* Dropout numbers its weights by the whole sequence's length. */
static bool is_causal(const neap_attention_options *options) {
    return options->causal && options->attention_dropout == 0 && !options->additive_bias;
}

static neap_tensor cut_side(const struct carry *carry, neap_tensor side, int64_t from, int64_t end,
                            const char *what) {
    if (neap_is_none(side))
        return side;
    if (neap_rank(side) != 2 || neap_dim(side, 1) != carry->steps)
        fail(side.ctx, NEAP_ERROR_SHAPE, "attention wants %s [batch, %" PRId64 "], got %s", what,
             carry->steps, SHAPE_TEXT(neap_shape_of(side)));
    return neap_slice(side, 1, from, end);
}

/* The same for a chunk of a long sequence, whose side inputs are those of all of it. */
static void join_carried(neap_layer *layer, neap_tensor *seen, neap_tensor *positions) {
    struct carry *carry = layer->ctx->frame->carry;
    int64_t reach = reach_of(&((const struct mixing *)layer->data)->options);
    int64_t end = carry->first + neap_dim(seen[KEY], STEP_AXIS);
    for (int slot = KEY; slot <= VALUE; slot++)
        seen[slot] = carry_append(carry, seen[slot], STEP_AXIS, reach);
    seen[MASK] =
        cut_side(carry, seen[MASK], end - neap_dim(seen[KEY], STEP_AXIS), end, "a key mask");
    *positions = cut_side(carry, *positions, carry->first, end, "positions");
}

/* The side inputs are the mask, and then the bias and the positions if the layer takes those. */
static neap_tensor bias_among(const struct mixing *mixing, const neap_tensor *sides) {
    return mixing->options.additive_bias ? sides[1] : NEAP_NONE;
}

static neap_tensor attend(neap_layer *layer, neap_tensor *parts, const neap_tensor *sides) {
    const struct mixing *mixing = layer->data;
    const neap_attention_options *options = &mixing->options;
    /* With the heads as they lie, to copy nothing. */
    for (int i = 0; mixing->norms[0] && i < 2; i++)
        parts[i] = neap_transpose(
            neap_call(mixing->norms[i], neap_transpose(parts[i], HEAD_AXIS, STEP_AXIS)), HEAD_AXIS,
            STEP_AXIS);
    for (int i = 0; options->rotary && i < 2; i++)
        parts[i] = neap_apply_rotary(
            parts[i], .offset = neap_cache_position(layer->ctx), .base = options->rotary_base,
            .frequencies = options->rotary_frequencies, .gain = options->rotary_gain);
    neap_tensor seen[SEEN_COUNT] = {parts[1], parts[2], sides[0]}, bias = bias_among(mixing, sides);
    neap_tensor positions = options->packed ? sides[1 + options->additive_bias] : NEAP_NONE;
    if (is_cached_call(layer->ctx))
        join_cached(layer, seen, &bias);
    else if (layer->ctx->frame->carry)
        join_carried(layer, seen, &positions);
    return mix(mixing, layer->ctx, parts[0], seen, bias, positions);
}

/* The input has queries, keys and values side by side. */
static void heads_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                          neap_tensor *outputs) {
    const struct mixing *mixing = layer->data;
    const int64_t groups = mixing->options.head_groups, heads[] = {mixing->heads, groups, groups};
    neap_tensor parts[3];
    neap_split(split_heads(mixing, inputs[0]), HEAD_AXIS, heads, 3, parts);
    outputs[0] = attend(layer, parts, inputs + 1);
}

static const struct layer_type heads_type = {
    .name = "heads", .data_bytes = sizeof(struct mixing), .forward = heads_forward};

static void self_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    if (check_ranks(layer, inputs[0], inputs[2]))
        sequential_forward(layer, inputs, count, outputs);
}

static const struct layer_type self_type = {
    .name = "attention", .forward = self_forward, .derive_signature = sequential_signature};

/* Self-attention that is no mere sequence: it has separate projections, norms or positions. */
struct general {
    struct mixing mixing;
    neap_layer *projections[3]; /* or only the first, for all three */
    neap_layer *before_out;
};

static void general_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                            neap_tensor *outputs) {
    const struct general *self = layer->data;
    const struct mixing *mixing = &self->mixing;
    if (!check_ranks(layer, inputs[0], bias_among(mixing, inputs + 1)))
        return;
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor x = branch_call_before(self->projections[0], inputs[0]), parts[3] = {0};
    bool skips_queries =
        mixing->options.separate && carry_stops_within(layer->ctx->frame->carry, 2);
    for (int i = skips_queries; i < 3 && self->projections[i]; i++)
        parts[i] = split_heads(mixing, neap_call(self->projections[i], x));
    if (skips_queries)
        parts[0] = parts[1];
    const int64_t groups = mixing->options.head_groups, heads[] = {mixing->heads, groups, groups};
    if (!mixing->options.separate)
        neap_split(parts[0], HEAD_AXIS, heads, 3, parts);
    outputs[0] = branch_call_after(self->before_out,
                                   neap_scope_return(scope, attend(layer, parts, inputs + 1)));
}

static const struct layer_type general_type = {
    .name = "attention", .data_bytes = sizeof(struct general), .forward = general_forward};

struct cross {
    struct mixing mixing;
    neap_layer *query, *key_value;
};

static void read_memory(neap_layer *layer, neap_tensor memory, neap_tensor mask, int64_t batch,
                        neap_tensor *seen) {
    const struct cross *cross = layer->data;
    for (int slot = 0; slot < SEEN_COUNT; slot++)
        seen[slot] = cache_recall(layer, slot);
    if (!neap_is_none(seen[KEY]) ||
        !check_rank(layer, memory, 3, "a memory [batch, keys, memory width]"))
        return;
    if (neap_is_none(memory) || neap_dim(memory, 0) != batch) {
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "cross_attention wants a memory [%" PRId64 ", keys, memory width] as its first side "
             "input, got %s",
             batch, neap_is_none(memory) ? "none" : SHAPE_TEXT(neap_shape_of(memory)));
        return;
    }
    neap_split(split_heads(&cross->mixing, neap_call(cross->key_value, memory)), HEAD_AXIS, NULL, 2,
               seen);
    seen[MASK] = mask;
    for (int slot = 0; slot < SEEN_COUNT && !neap_is_none(seen[slot]); slot++)
        seen[slot] = cache_append(layer, slot, seen[slot], step_axis_of(slot), 0);
}

/* The side inputs are the memory, its mask and the bias. */
static void cross_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                          neap_tensor *outputs) {
    const struct cross *cross = layer->data;
    if (!check_ranks(layer, inputs[0], inputs[3]))
        return;
    neap_scope scope = neap_scope_open(layer->ctx);
    neap_tensor query = neap_call(cross->query, branch_call_before(cross->query, inputs[0]));
    neap_tensor seen[SEEN_COUNT];
    read_memory(layer, inputs[1], inputs[2], neap_dim(inputs[0], 0), seen);
    neap_tensor mixed = mix(&cross->mixing, layer->ctx, split_heads(&cross->mixing, query), seen,
                            inputs[3], NEAP_NONE);
    outputs[0] = branch_call_after(cross->key_value, neap_scope_return(scope, mixed));
}

static const struct layer_type cross_type = {
    .name = "cross_attention", .data_bytes = sizeof(struct cross), .forward = cross_forward};

static bool is_general(const neap_attention_options *options) {
    return options->separate || options->head_norm || options->packed;
}

static const char *senseless_option(const struct mixing *mixing, bool is_cross) {
    const neap_attention_options *options = &mixing->options;
    if (is_cross && (options->causal || options->rotary || options->sliding_window))
        return "causal, rotary and sliding_window are for self-attention";
    if (is_cross && is_general(options))
        return "separate, head_norm and packed are for self-attention";
    if (!options->rotary && !neap_is_none(options->rotary_frequencies))
        return "rotary_frequencies needs rotary";
    if (!is_cross && options->memory_width)
        return "memory_width is for cross-attention";
    if (options->sliding_window < 0)
        return "sliding_window cannot be negative";
    if (!(options->attention_dropout >= 0 && options->attention_dropout <= 1))
        return "attention_dropout must be from 0 to 1";
    if (options->rotary && mixing->head_width % 2 != 0)
        return "rotary positions need an even width / heads";
    if (!(options->rotary_base >= 1 && isfinite(options->rotary_base)))
        return "rotary_base must be finite and 1 or more";
    return NULL;
}

/* Reads the options into `mixing`. */
static bool plan_heads(neap_layer *parent, const char *name, int64_t width, int64_t heads,
                       const neap_attention_options *given, struct mixing *mixing) {
    neap_attention_options *options = &mixing->options;
    read_attention_options(neap_layer_context(parent), given, options);
    if (heads < 1 || (options->head_width == 0 && width % heads != 0))
        return layer_refuse(parent, name,
                            "a width of %" PRId64 " does not divide into %" PRId64 " heads", width,
                            heads);
    if (options->head_width < 0)
        return layer_refuse(parent, name, "head_width cannot be negative");
    mixing->heads = heads;
    mixing->head_width = options->head_width ? options->head_width : width / heads;
    if (parent && mixing->head_width > INT64_MAX / 3 / heads)
        return fail_at(parent->ctx, parent->path, NEAP_ERROR_OVERFLOW,
                       "a width of %" PRId64 " is too large for the attention layer '%s'",
                       options->head_width ? options->head_width : width, name ? name : "");
    options->head_groups = options->head_groups ? options->head_groups : heads;
    if (options->head_groups < 0 || heads % options->head_groups != 0)
        return layer_refuse(parent, name, "%" PRId64 " heads do not divide into %" PRId64 " groups",
                            heads, options->head_groups);
    return true;
}

static neap_layer *begin(neap_layer *parent, const char *name, const struct layer_type *type,
                         int64_t width, struct mixing *mixing) {
    neap_attention_options *options = &mixing->options;
    const char *complaint = senseless_option(mixing, type == &cross_type);
    if (complaint)
        return layer_refuse(parent, name, "%s", complaint);
    if (parent && !neap_is_none(options->rotary_frequencies))
        options->rotary_frequencies = neap_keep(neap_detach(options->rotary_frequencies));
    return branch_begin(parent, name, type, width, options->norm, options->bias);
}

static neap_layer *end(neap_layer *layer, int64_t width, const struct mixing *mixing) {
    neap_linear_options *linear = BRANCH_LINEAR_OPTIONS(mixing->options);
    linear->bias &= !mixing->options.no_out_bias;
    neap_linear_with(layer, CHILD_NAME(mixing->options, out), mixing->heads * mixing->head_width,
                     width, linear);
    return branch_end(layer, mixing->options.dropout);
}

static neap_layer *add_projection(neap_layer *layer, const char *name, int64_t in, int64_t heads,
                                  const struct mixing *mixing) {
    return neap_linear_with(layer, name, in, heads * mixing->head_width,
                            BRANCH_LINEAR_OPTIONS(mixing->options));
}

static void fill_general(neap_layer *layer, int64_t width, struct mixing mixing) {
    const neap_attention_options options = mixing.options;
    const char *names[] = {CHILD_NAME(options, q), CHILD_NAME(options, k), CHILD_NAME(options, v)};
    const char *norm_names[] = {CHILD_NAME(options, q_norm), CHILD_NAME(options, k_norm)};
    struct general *self = layer->data;
    for (int i = 0; options.separate && i < 3; i++)
        self->before_out = self->projections[i] = add_projection(
            layer, names[i], width, i == 0 ? mixing.heads : options.head_groups, &mixing);
    if (!options.separate)
        self->before_out = self->projections[0] =
            add_projection(layer, CHILD_NAME(options, qkv), width,
                           mixing.heads + 2 * options.head_groups, &mixing);
    for (int i = 0; options.head_norm && i < 2; i++)
        self->before_out = mixing.norms[i] =
            neap_rms_norm_with(layer, norm_names[i], mixing.head_width, options.head_norm);
    self->mixing = mixing;
    layer->signature.side_inputs = 1 + options.additive_bias + options.packed;
    layer->signature.is_causal = is_causal(&options);
    layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
}

static void fill_plain(neap_layer *layer, int64_t width, struct mixing mixing) {
    add_projection(layer, CHILD_NAME(mixing.options, qkv), width,
                   mixing.heads + 2 * mixing.options.head_groups, &mixing);
    neap_layer *mixer = layer_new(layer, "heads", &heads_type);
    if (!mixer)
        return;
    mixer->signature.side_inputs = 1 + mixing.options.additive_bias;
    mixer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
    mixer->signature.is_causal = is_causal(&mixing.options);
    *(struct mixing *)mixer->data = mixing;
}

neap_layer *neap_attention_with(neap_layer *parent, const char *name, int64_t width, int64_t heads,
                                const neap_attention_options *given) {
    struct mixing mixing = {0};
    if (!plan_heads(parent, name, width, heads, given, &mixing))
        return NULL;
    bool general = is_general(&mixing.options);
    neap_layer *layer = begin(parent, name, general ? &general_type : &self_type, width, &mixing);
    if (!layer)
        return NULL;
    (general ? fill_general : fill_plain)(layer, width, mixing);
    return end(layer, width, &mixing);
}

neap_layer *neap_cross_attention_with(neap_layer *parent, const char *name, int64_t width,
                                      int64_t heads, const neap_attention_options *given) {
    struct mixing mixing = {0};
    neap_layer *layer = plan_heads(parent, name, width, heads, given, &mixing)
                            ? begin(parent, name, &cross_type, width, &mixing)
                            : NULL;
    if (!layer)
        return NULL;
    layer->signature.side_inputs = 2 + mixing.options.additive_bias;
    layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
    int64_t memory_width = mixing.options.memory_width ? mixing.options.memory_width : width;
    struct cross *cross = layer->data;
    cross->mixing = mixing;
    cross->query = add_projection(layer, CHILD_NAME(mixing.options, q), width, heads, &mixing);
    cross->key_value =
        add_projection(layer, "kv", memory_width, 2 * mixing.options.head_groups, &mixing);
    return end(layer, width, &mixing);
}
