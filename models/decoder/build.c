/* Builds a decoder from the public layers. Its blocks are ordinary residual ones, which are stored
 * or recomputed. */
#include "models/decoder/decoder.h"

#include "layers/norm.h"
#include "layers/tree/pattern.h"
#include "tensor/storage/formats.h"

#include <inttypes.h>
#include <stdlib.h>

struct blueprint {
    const struct pretrained *base;
    const struct architecture *shape;
    const struct part_names *names;
    neap_pretrained_options options;
    neap_init init;
    neap_norm_options norm;
    neap_tensor frequencies[2];
};

/* x + after(body(before(x))), where only some families have a norm after. */
struct branch {
    neap_layer *before, *body, *after;
};

struct decoder_block {
    struct branch attention, mlp;
};

static neap_tensor add_branch(neap_tensor x, struct branch branch, neap_tensor positions) {
    neap_scope scope = neap_scope_open(x.ctx);
    neap_tensor inputs[] = {neap_call(branch.before, x), NEAP_NONE, positions}, y = NEAP_NONE;
    neap_call_many(branch.body, inputs, neap_is_none(positions) ? 1 : COUNT_OF(inputs), &y, 1);
    return neap_scope_return(scope, neap_add(x, branch.after ? neap_call(branch.after, y) : y));
}

/* The side input, if there is one, has the tokens' positions in their sequences. */
static void run_block(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                      void *user) {
    const struct decoder_block *block = user;
    outputs[0] =
        add_branch(add_branch(inputs[0], block->attention, inputs[1]), block->mlp, NEAP_NONE);
}

static neap_layer *add_norm(neap_layer *parent, const char *name, const struct blueprint *plan) {
    if (!name)
        return NULL;
    return (is_gpt2(plan->shape->family) ? neap_layer_norm_with : neap_rms_norm_with)(
        parent, name, plan->shape->width, &plan->norm);
}

/* GGUF has GPT-2's weights as [out, in], and their blocks cannot be turned. */
static bool is_transposed(const struct blueprint *plan) {
    return is_gpt2(plan->shape->family) && !plan->base->is_gguf;
}

static neap_layer *add_attention(neap_layer *block, int64_t index, const struct blueprint *plan) {
    const struct architecture *shape = plan->shape;
    struct layer_traits layer = shape->layers[index];
    return neap_attention(
        block, plan->names->attention, shape->width, shape->heads, .names = plan->names->branch,
        .norm = NEAP_NORM_NONE, .causal = true, .packed = true,
        .separate = plan->names->branch.q != NULL, .head_groups = shape->groups,
        .head_width = shape->head_width,
        .head_norm = plan->names->branch.q_norm ? &plan->norm : NULL,
        .scale = shape->score_scale / (shape->scales_by_depth ? (double)(index + 1) : 1),
        .sliding_window = layer.has_window ? shape->window : 0, .rotary = layer.has_rope,
        .rotary_frequencies = layer.has_rope ? plan->frequencies[layer.has_window] : NEAP_NONE,
        .rotary_gain = shape->ropes[layer.has_window].gain, .bias = shape->has_qkv_bias,
        .no_out_bias = !shape->has_out_bias, .transposed = is_transposed(plan),
        .dropout = plan->options.dropout, .weight_init = plan->init, .bias_init = NEAP_CONSTANT(0));
}

static neap_layer *add_mlp(neap_layer *block, const struct blueprint *plan) {
    const struct architecture *shape = plan->shape;
    const neap_branch_names *names = &plan->names->branch;
    bool is_gated = names->gate || names->gate_up;
    return neap_mlp(
        block, plan->names->mlp, shape->width, shape->hidden, .names = *names,
        .norm = NEAP_NORM_NONE, .gated = is_gated, .fused = names->gate_up != NULL,
        .activation = is_gated && shape->activation == neap_silu ? NULL : shape->activation,
        .bias = shape->has_mlp_bias, .transposed = is_transposed(plan),
        .dropout = plan->options.dropout, .weight_init = plan->init, .bias_init = NEAP_CONSTANT(0));
}

static void add_block(neap_layer *blocks, int64_t index, struct decoder_block *parts,
                      const struct blueprint *plan) {
    const struct part_names *names = plan->names;
    neap_layer *block = neap_callback(blocks, NULL, run_block, .user = parts, .side_inputs = 1,
                                      .independent = NEAP_INDEPENDENT_EXAMPLES, .causal = true);
    parts->attention.before = norm_for_products(add_norm(block, names->before_attention, plan));
    parts->attention.body = add_attention(block, index, plan);
    parts->attention.after = add_norm(block, names->after_attention, plan);
    parts->mlp.before = norm_for_products(add_norm(block, names->before_mlp, plan));
    parts->mlp.body = add_mlp(block, plan);
    parts->mlp.after = add_norm(block, names->after_mlp, plan);
    neap_mark_block(block, .chunk_rows = plan->options.chunk_rows);
}

static neap_tensor add_table(neap_layer *parent, const char *name, int64_t rows,
                             const struct blueprint *plan) {
    return neap_parameter(neap_module(parent, name), "weight", NEAP_SHAPE(rows, plan->shape->width),
                          plan->init);
}

static void add_layers(neap_lm *lm, struct decoder_block *blocks, struct blueprint *plan) {
    const struct architecture *shape = plan->shape;
    const struct part_names *names = plan->names;
    neap_ctx *ctx = lm->module->ctx;
    for (int i = 0; i < COUNT_OF(shape->ropes) && !names->positions; i++)
        plan->frequencies[i] = neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(shape->ropes[i].pairs),
                                               shape->ropes[i].frequencies);
    neap_layer *body = neap_module(lm->module, names->body);
    lm->tokens = neap_embedding(body, names->tokens, lm->vocabulary, shape->width,
                                .weight_init = plan->init);
    if (names->positions)
        lm->positions = add_table(body, names->positions, lm->context, plan);
    lm->blocks = neap_sequential(body, names->blocks);
    for (int64_t i = 0; i < lm->depth && is_healthy(ctx); i++)
        add_block(lm->blocks, i, &blocks[i], plan);
    lm->norm = add_norm(body, names->norm, plan);
    lm->head_weight = shape->is_tied ? neap_weight(lm->tokens, "weight")
                                     : add_table(lm->module, "lm_head", lm->vocabulary, plan);
}

neap_format fitting_format(neap_format format, neap_shape shape) {
    static const neap_format finer[FORMAT_COUNT] = {[NEAP_FORMAT_Q4_K] = NEAP_FORMAT_Q5_0,
                                                    [NEAP_FORMAT_Q5_K] = NEAP_FORMAT_Q5_1,
                                                    [NEAP_FORMAT_Q6_K] = NEAP_FORMAT_Q8_0};
    while (!format_suits(format, shape))
        format = finer[format] ? finer[format] : NEAP_FORMAT_F16;
    return format;
}

static bool is_frozen(const struct blueprint *plan, const char *name) {
    return pattern_matches(plan->options.frozen, name) &&
           !pattern_matches(plan->options.trained, name);
}

static neap_format choose_format(const char *name, neap_shape shape, void *user) {
    const struct blueprint *plan = user;
    if (shape.rank != 2 || !is_frozen(plan, name) || plan->options.draw_weights)
        return NEAP_FORMAT_PLAIN;
    neap_format stored = stored_format(plan->base, name);
    neap_format wanted = fitting_format(plan->options.quantize, shape);
    /* A checkpoint has the values that were trained on, which a second rounding would change. */
    bool shrinks = plan->base->has_own_weights && traits_of(wanted).bits < traits_of(stored).bits;
    return shrinks ? wanted : fitting_format(stored, shape);
}

static void freeze(const char *name, neap_tensor weight, const struct linear *linear, void *plan) {
    if (is_frozen(plan, name))
        neap_set_trainable(weight, false);
}

/* Of the config as neap saves it, which is the same for a folder and for one saved from it. */
static const char *config_fingerprint(neap_ctx *ctx, const struct pretrained *base, int64_t depth) {
    json_t *config = config_as_saved(ctx, base, depth);
    char *text = config ? json_text(ctx, config, true) : NULL;
    const char *digits =
        text ? model_format(ctx, "%016" PRIx64, neap_fingerprint(0, text, strlen(text))) : NULL;
    free(text);
    json_decref(config);
    return digits;
}

static bool check_options(neap_ctx *ctx, const struct blueprint *plan, int64_t depth) {
    if ((unsigned)plan->options.quantize >= FORMAT_COUNT)
        return fail(ctx, NEAP_ERROR_ARGUMENT, ".quantize is %d, which is not a format",
                    (int)plan->options.quantize);
    if (plan->options.quantize && plan->options.draw_weights)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a model that is loaded only in part cannot be quantized");
    if (depth != plan->shape->depth && !is_gpt2(plan->shape->family))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "only GPT-2 can be built with another depth");
    return model_check_size(ctx, "a pretrained model", ".depth", depth, 1, NEAP_MAX_DEPTH);
}

neap_lm *neap_build_pretrained_with(neap_layer *module, const neap_pretrained *pretrained,
                                    const neap_pretrained_options *given) {
    neap_ctx *ctx = layer_healthy_context(module);
    struct blueprint plan = {0};
    if (!pretrained)
        fail(ctx, NEAP_ERROR_ARGUMENT, "building needs the result of neap_open_pretrained");
    if (!pretrained || !read_options_of_pretrained(ctx, given, &plan.options))
        return NULL;
    plan.base = pretrained_of(pretrained);
    plan.shape = &plan.base->shape;
    const struct family *family = plan.shape->family;
    plan.names = family->names;
    plan.init = plan.options.draw_weights ? NEAP_NORMAL(0.02) : NEAP_CONSTANT(0);
    plan.norm = *NEAP_NORM_OPTIONS();
    plan.norm.eps = plan.shape->norm_eps;
    plan.norm.weight_offset = family->offsets_norms;
    int64_t depth = plan.options.depth ? plan.options.depth : pretrained->depth;
    neap_lm *lm = check_options(ctx, &plan, depth) ? model_allocate(ctx, sizeof *lm) : NULL;
    struct decoder_block *blocks = model_allocate(ctx, (size_t)depth * sizeof *blocks);
    if (!lm || !blocks)
        return NULL;
    *lm =
        (neap_lm){.module = module,
                  .depth = depth,
                  .context = pretrained->context,
                  .vocabulary = pretrained->vocabulary,
                  .embedding_gain = family->offsets_norms ? sqrt((double)pretrained->width) : 1,
                  .padding_id = plan.shape->padding_id,
                  .metadata = {{"model", family->type},
                               {CONFIG_FINGERPRINT_KEY, config_fingerprint(ctx, plan.base, depth)},
                               {QUANTIZE_KEY, neap_format_name(plan.options.quantize)}},
                  .metadata_count = plan.options.quantize ? 3 : 2,
                  .base = plan.base,
                  .base_path = plan.base->has_own_weights ? plan.base->absolute_path : NULL};
    int earlier = module->child_count;
    ctx->pager.gives_homes = true; /* it may be larger than the device, with or without a budget */
    neap_scope scope = neap_scope_open(ctx);
    neap_choose_formats(module, choose_format, &plan);
    add_layers(lm, blocks, &plan);
    neap_choose_formats(module, NULL, NULL);
    neap_scope_close(scope);
    visit_model_weights(lm, freeze, &plan);
    return model_finish(module, earlier) ? lm : NULL;
}
