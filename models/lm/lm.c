/* The lm model: a reversible transformer with learned positions. */
#include "models/lm/lm.h"

#include "autodiff/ops/losses/cross_entropy.h"
#include "runtime/options.h"

#include <inttypes.h>

#define WEIGHT_INIT NEAP_NORMAL(0.02)
#define LINEAR_INITS .weight_init = WEIGHT_INIT, .bias_init = NEAP_CONSTANT(0)

enum { MLP_EXPANSION = 4 };

DEFINE_OPTIONS(lm, NEAP_LM_OPTIONS)

static bool check_sizes(neap_ctx *ctx, const neap_lm_options *options) {
    return model_check_size(ctx, "an lm", ".depth", options->depth, 1, NEAP_MAX_DEPTH) &&
           model_check_size(ctx, "an lm", ".width", options->width, 1, NEAP_MAX_WIDTH) &&
           model_check_size(ctx, "an lm", ".heads", options->heads, 1, options->width) &&
           model_check_size(ctx, "an lm", ".context", options->context, 1, NEAP_MAX_CONTEXT) &&
           model_check_size(ctx, "an lm", ".vocabulary", options->vocabulary, BYTE_VALUES,
                            NEAP_MAX_VOCABULARY);
}

static void add_layers(neap_lm *lm, const neap_lm_options *options) {
    neap_layer *module = lm->module;
    int64_t width = options->width, vocabulary = options->vocabulary;
    lm->tokens = neap_embedding(module, "tokens", vocabulary, width, .weight_init = WEIGHT_INIT);
    lm->positions = neap_parameter(neap_module(module, "positions"), "weight",
                                   NEAP_SHAPE(options->context, width), WEIGHT_INIT);
    lm->blocks = neap_reversible(module, "blocks", .chunk_rows = options->chunk_rows);
    for (int64_t i = 0; i < options->depth && is_healthy(module->ctx); i++) {
        neap_layer *block = neap_coupling(lm->blocks, NULL);
        neap_attention(block, "attn", width, options->heads, .causal = true,
                       .dropout = options->dropout, LINEAR_INITS);
        neap_mlp(block, "mlp", width, MLP_EXPANSION * width, .dropout = options->dropout,
                 LINEAR_INITS);
    }
    lm->norm = neap_layer_norm(module, "norm", width);
    neap_layer *head = neap_module(module, "head");
    lm->head_weight = neap_parameter(head, "weight", NEAP_SHAPE(vocabulary, width), WEIGHT_INIT);
    lm->head_bias = neap_parameter(head, "bias", NEAP_SHAPE(vocabulary), NEAP_CONSTANT(0));
}

neap_lm *neap_build_lm_with(neap_layer *module, const neap_lm_options *given) {
    neap_ctx *ctx = layer_healthy_context(module);
    neap_lm_options options;
    if (!ctx || !read_lm_options(ctx, given, &options) || !check_sizes(ctx, &options))
        return NULL;
    neap_lm *lm = model_allocate(ctx, sizeof *lm);
    if (!lm)
        return NULL;
    *lm = (neap_lm){
        .module = module,
        .depth = options.depth,
        .context = options.context,
        .vocabulary = options.vocabulary,
        .embedding_gain = 1,
        .padding_id = -1,
        .metadata_count = 2,
        .metadata = {{"model", "lm"}, {"heads", model_format(ctx, "%" PRId64, options.heads)}}};
    int earlier = module->child_count;
    add_layers(lm, &options);
    return model_finish(module, earlier) ? lm : NULL;
}

/* Each tensor here is as large as a stream, so none is held past its use. */
static neap_tensor call_and_drop(neap_layer *layer, neap_tensor x) {
    neap_tensor y = neap_call(layer, x);
    neap_drop(x);
    return y;
}

/* Of tokens at their `positions`, or without those at the positions from `first` on. */
static neap_tensor embed(const neap_lm *lm, neap_tensor tokens, neap_tensor positions,
                         int64_t first) {
    neap_scope scope = neap_scope_open(tokens.ctx);
    neap_tensor x = neap_call(lm->tokens, tokens);
    if (lm->padding_id >= 0 && lm->padding_id < lm->vocabulary && neap_needs_grad(x)) {
        neap_tensor ids =
            neap_reshape(neap_cast(tokens, NEAP_I32), NEAP_SHAPE(neap_dim(tokens, 0), -1, 1));
        x = neap_where(neap_equal(ids, neap_scalar_like(ids, (double)lm->padding_id)),
                       neap_detach(x), x);
    }
    if (lm->embedding_gain != 1)
        x = neap_mul_scalar(x, lm->embedding_gain);
    if (!neap_is_none(lm->positions))
        x = neap_add(x, neap_is_none(positions)
                            ? neap_slice(lm->positions, 0, first, first + neap_dim(tokens, 1))
                            : neap_apply_embedding(positions, lm->positions));
    return neap_scope_return(scope, x);
}

static neap_tensor loss_from(const neap_lm *lm, neap_tensor hidden, neap_tensor targets,
                             int64_t chunk_rows, neap_tensor *guesses) {
    neap_tensor features = call_and_drop(lm->norm, hidden);
    neap_tensor loss = neap_linear_cross_entropy(features, lm->head_weight, lm->head_bias, targets,
                                                 .predictions = guesses, .chunk_rows = chunk_rows);
    neap_drop(features);
    return loss;
}

neap_tensor neap_lm_loss(const neap_lm *lm, neap_tensor tokens, neap_tensor targets,
                         neap_tensor *guesses) {
    if (!lm)
        return NEAP_NONE;
    if (neap_rank(tokens) != 2 || neap_dim(tokens, 1) > lm->context) {
        fail(lm->module->ctx, NEAP_ERROR_SHAPE,
             "an lm wants tokens [batch, steps], of at most %" PRId64 " steps", lm->context);
        return NEAP_NONE;
    }
    return loss_from(lm, call_and_drop(lm->blocks, embed(lm, tokens, NEAP_NONE, 0)), targets, 0,
                     guesses);
}

neap_tensor lm_packed_loss(const neap_lm *lm, neap_tensor tokens, neap_tensor positions,
                           neap_tensor places, neap_tensor targets, neap_tensor *guesses) {
    neap_scope scope = neap_scope_open(tokens.ctx);
    neap_tensor inputs[] = {embed(lm, tokens, positions, 0), positions}, hidden = NEAP_NONE;
    neap_call_many(lm->blocks, inputs, COUNT_OF(inputs), &hidden, 1);
    neap_drop(inputs[0]);
    neap_tensor rows = neap_reshape(hidden, NEAP_SHAPE(neap_count(tokens), -1));
    /* Always in chunks, so that fewer rows never need more memory than the plan for the most. */
    const struct tensor *head = resolve(lm->head_weight, NULL);
    return loss_from(lm, neap_scope_return(scope, neap_apply_embedding(places, rows)), targets,
                     head ? default_logit_rows(head) : 0, guesses);
}

neap_tensor lm_next_logits(const neap_lm *lm, neap_cache *cache, neap_tensor tokens) {
    neap_tensor x = neap_cache_call(cache, embed(lm, tokens, NEAP_NONE, neap_cache_length(cache)));
    neap_tensor last = neap_call(lm->norm, neap_slice(x, 1, -1, NEAP_TO_END));
    return neap_apply_linear(last, lm->head_weight, lm->head_bias);
}

double neap_lm_parameter_count(const neap_lm_options *given) {
    neap_lm_options options;
    if (!read_lm_options(NULL, given, &options))
        return 0;
    double width = (double)options.width, hidden = MLP_EXPANSION * width, norm = 2 * width;
    double vocabulary = (double)options.vocabulary;
    double attention = norm + 4 * (width + 1) * width;
    double mlp = norm + (width + 1) * hidden + (hidden + 1) * width;
    return (vocabulary + (double)options.context) * width +
           (double)options.depth * (attention + mlp) + norm + (width + 1) * vocabulary;
}
