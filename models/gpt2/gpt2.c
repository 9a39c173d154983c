/* Builds GPT-2. Its blocks are ordinary residual ones, which are stored or recomputed. */
#include "models/gpt2/gpt2.h"

#include "runtime/options.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

DEFINE_OPTIONS(gpt2, NEAP_GPT2_OPTIONS)

enum { FIRST_NORM, ATTENTION, SECOND_NORM, MLP };

/* One block's attention. */
struct block_heads {
    int64_t count;
    double scale;
};

struct blueprint {
    const struct gpt2_folder *folder;
    neap_gpt2_options options;
    neap_init init;
};

/* From queries, keys and values side by side, [batch, steps, 3 width], to [batch, steps, width]. */
static void attend(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    const struct block_heads *heads = user;
    int64_t batch = neap_dim(inputs[0], 0), steps = neap_dim(inputs[0], 1);
    int64_t width = neap_dim(inputs[0], 2) / 3;
    neap_shape by_head = NEAP_SHAPE(batch, steps, 3 * heads->count, width / heads->count);
    neap_tensor parts[3];
    neap_split(neap_transpose(neap_reshape(inputs[0], by_head), 1, 2), 1, NULL, 3, parts);
    neap_tensor mixed =
        neap_apply_attention(parts[0], parts[1], parts[2], .causal = true, .scale = heads->scale);
    outputs[0] = neap_reshape(neap_transpose(mixed, 1, 2), NEAP_SHAPE(batch, steps, width));
}

static neap_tensor add_branch(neap_tensor x, neap_layer *norm, neap_layer *branch) {
    neap_scope scope = neap_scope_open(x.ctx);
    return neap_scope_return(scope, neap_add(x, neap_call(branch, neap_call(norm, x))));
}

static void run_block(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                      void *user) {
    neap_tensor x =
        add_branch(inputs[0], neap_child_at(self, FIRST_NORM), neap_child_at(self, ATTENTION));
    outputs[0] = add_branch(x, neap_child_at(self, SECOND_NORM), neap_child_at(self, MLP));
}

static void add_linear(neap_layer *parent, const char *name, int64_t in, int64_t out,
                       neap_init init) {
    neap_linear(parent, name, in, out, .transposed = true, .weight_init = init,
                .bias_init = NEAP_CONSTANT(0));
}

static void end_branch(neap_layer *branch, int64_t in, const struct blueprint *blueprint) {
    add_linear(branch, "c_proj", in, blueprint->folder->shown.width, blueprint->init);
    if (blueprint->options.dropout != 0)
        neap_dropout(branch, "dropout", blueprint->options.dropout);
}

static void add_block(neap_layer *blocks, struct block_heads *heads,
                      const struct blueprint *blueprint) {
    const struct gpt2_folder *folder = blueprint->folder;
    int64_t width = folder->shown.width;
    neap_layer *block =
        neap_callback(blocks, NULL, run_block, .independent = NEAP_INDEPENDENT_EXAMPLES);
    neap_layer_norm(block, "ln_1", width, .eps = folder->norm_eps);
    neap_layer *attention = neap_sequential(block, "attn");
    add_linear(attention, "c_attn", width, 3 * width, blueprint->init);
    neap_callback(attention, "heads", attend, .user = heads);
    end_branch(attention, width, blueprint);

    neap_layer_norm(block, "ln_2", width, .eps = folder->norm_eps);
    neap_layer *mlp = neap_sequential(block, "mlp");
    add_linear(mlp, "c_fc", width, folder->hidden, blueprint->init);
    neap_activation(mlp, "act", folder->activation);
    end_branch(mlp, folder->hidden, blueprint);
    neap_mark_block(block, .chunk_rows = blueprint->options.chunk_rows);
}

static struct block_heads heads_of_block(const struct gpt2_folder *folder, int64_t index) {
    const neap_gpt2_folder *sizes = &folder->shown;
    double scale = folder->scales_by_width ? sqrt((double)sizes->heads / (double)sizes->width) : 1;
    return (struct block_heads){sizes->heads,
                                folder->scales_by_depth ? scale / (double)(index + 1) : scale};
}

static void add_layers(neap_lm *lm, struct block_heads *heads, const struct blueprint *blueprint) {
    const struct gpt2_folder *folder = blueprint->folder;
    int64_t width = folder->shown.width;
    neap_init init = blueprint->init;
    neap_layer *body = neap_module(lm->module, "transformer");
    lm->tokens = neap_embedding(body, "wte", lm->vocabulary, width, .weight_init = init);
    lm->positions =
        neap_parameter(neap_module(body, "wpe"), "weight", NEAP_SHAPE(lm->context, width), init);
    lm->blocks = neap_sequential(body, "h");
    for (int64_t i = 0; i < lm->depth && is_healthy(lm->module->ctx); i++) {
        heads[i] = heads_of_block(folder, i);
        add_block(lm->blocks, &heads[i], blueprint);
    }
    lm->norm = neap_layer_norm(body, "ln_f", width, .eps = folder->norm_eps);
    lm->head_weight = folder->is_tied ? neap_weight(lm->tokens, "weight")
                                      : neap_parameter(neap_module(lm->module, "lm_head"), "weight",
                                                       NEAP_SHAPE(lm->vocabulary, width), init);
}

/* Of the config as neap saves it, which is the same for a folder and for one saved from it. */
static const char *config_fingerprint(neap_ctx *ctx, const struct gpt2_folder *folder,
                                      int64_t depth) {
    const char *text = gpt2_config_text(ctx, folder, depth);
    return text ? model_format(ctx, "%016" PRIx64, neap_fingerprint(0, text, strlen(text))) : NULL;
}

neap_lm *neap_build_gpt2_with(neap_layer *module, const neap_gpt2_folder *shown,
                              const neap_gpt2_options *given) {
    neap_ctx *ctx = layer_healthy_context(module);
    struct blueprint blueprint = {0};
    if (!shown)
        fail(ctx, NEAP_ERROR_ARGUMENT, "GPT-2 needs a folder from neap_open_gpt2");
    if (!ctx || !shown || !read_gpt2_options(ctx, given, &blueprint.options))
        return NULL;
    int64_t depth = blueprint.options.depth ? blueprint.options.depth : shown->depth;
    if (!model_check_size(ctx, "GPT-2", ".depth", depth, 1, NEAP_MAX_DEPTH))
        return NULL;
    blueprint.folder = CONTAINER_OF(shown, const struct gpt2_folder, shown);
    blueprint.init = blueprint.options.draw_weights ? NEAP_NORMAL(0.02) : NEAP_CONSTANT(0);
    neap_lm *lm = model_allocate(ctx, sizeof *lm);
    struct block_heads *heads = model_allocate(ctx, (size_t)depth * sizeof *heads);
    if (!lm || !heads)
        return NULL;
    *lm = (neap_lm){
        .module = module,
        .depth = depth,
        .context = shown->context,
        .vocabulary = shown->vocabulary,
        .metadata = {{"model", "gpt2"},
                     {"config_fingerprint", config_fingerprint(ctx, blueprint.folder, depth)}},
        .folder = blueprint.folder};
    int earlier = module->child_count;
    add_layers(lm, heads, &blueprint);
    return model_finish(module, earlier) ? lm : NULL;
}

neap_ctx *gpt2_context(const neap_lm *lm) {
    neap_ctx *ctx = lm ? layer_healthy_context(lm->module) : NULL;
    if (ctx && !lm->folder)
        fail(ctx, NEAP_ERROR_ARGUMENT, "this lm is not GPT-2: use neap_load and neap_save");
    return is_healthy(ctx) ? ctx : NULL;
}
