/* Builds and runs the lm model, and reads its sizes from a file of its weights. */
#include "lm/lm.h"

#include "output/output.h"
#include "training/fine_tuning.h"
#include "training/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_PREFIX "blocks."
#define WEIGHT_INIT NEAP_NORMAL(0.02)
#define LINEAR_INITS .weight_init = WEIGHT_INIT, .bias_init = NEAP_CONSTANT(0)

enum { MLP_EXPANSION = 4 };

int64_t lm_vocabulary(const struct settings *settings) {
    return settings->vocabulary ? settings->vocabulary : BYTE_VALUES;
}

void lm_build(struct lm *lm, neap_ctx *ctx, const struct settings *settings) {
    neap_layer *root = neap_root(ctx);
    int64_t width = settings->width, vocabulary = lm_vocabulary(settings);
    lm->tokens = neap_embedding(root, "tokens", vocabulary, width, .weight_init = WEIGHT_INIT);
    lm->positions = neap_parameter(neap_module(root, "positions"), "weight",
                                   NEAP_SHAPE(settings->context, width), WEIGHT_INIT);
    lm->blocks = neap_reversible(root, "blocks", .chunk_rows = settings->chunk_rows);
    for (int64_t i = 0; i < settings->depth && !neap_error(ctx); i++) {
        neap_layer *block = neap_coupling(lm->blocks, NULL);
        neap_attention(block, "attn", width, settings->heads, .causal = true,
                       .dropout = settings->dropout, LINEAR_INITS);
        neap_mlp(block, "mlp", width, MLP_EXPANSION * width, .dropout = settings->dropout,
                 LINEAR_INITS);
    }
    lm->norm = neap_layer_norm(root, "norm", width);
    neap_layer *head = neap_module(root, "head");
    lm->head_weight = neap_parameter(head, "weight", NEAP_SHAPE(vocabulary, width), WEIGHT_INIT);
    lm->head_bias = neap_parameter(head, "bias", NEAP_SHAPE(vocabulary), NEAP_CONSTANT(0));

    (void)snprintf(lm->heads, sizeof lm->heads, "%" PRId64, settings->heads);
    lm->metadata[0] = (neap_metadata){"model", "lm"};
    lm->metadata[1] = (neap_metadata){"heads", lm->heads};
}

/* Each tensor here is as large as a stream, so none is held past its use. */
static neap_tensor call_and_drop(neap_layer *layer, neap_tensor x) {
    neap_tensor y = neap_call(layer, x);
    neap_drop(x);
    return y;
}

/* Of tokens at the positions from `first` on. */
static neap_tensor embed(const struct lm *lm, neap_tensor tokens, int64_t first) {
    neap_scope scope = neap_scope_open(tokens.ctx);
    neap_tensor positions = neap_slice(lm->positions, 0, first, first + neap_dim(tokens, 1));
    return neap_scope_return(scope, neap_add(neap_call(lm->tokens, tokens), positions));
}

neap_tensor lm_loss(const struct lm *lm, neap_tensor tokens, neap_tensor targets,
                    neap_tensor *guesses) {
    neap_tensor features = call_and_drop(lm->norm, call_and_drop(lm->blocks, embed(lm, tokens, 0)));
    neap_tensor loss = neap_linear_cross_entropy(features, lm->head_weight, lm->head_bias, targets,
                                                 .predictions = guesses);
    neap_drop(features);
    return loss;
}

neap_tensor lm_next_logits(const struct lm *lm, neap_cache *cache, neap_tensor bytes) {
    neap_tensor x = neap_cache_call(cache, embed(lm, bytes, neap_cache_length(cache)));
    neap_tensor last = neap_call(lm->norm, neap_slice(x, 1, -1, NEAP_TO_END));
    return neap_apply_linear(last, lm->head_weight, lm->head_bias);
}

double lm_parameter_count(const struct settings *settings) {
    double width = (double)settings->width, hidden = MLP_EXPANSION * width, norm = 2 * width;
    double vocabulary = (double)lm_vocabulary(settings);
    double attention = norm + 4 * (width + 1) * width;
    double mlp = norm + (width + 1) * hidden + (hidden + 1) * width;
    return (vocabulary + (double)settings->context) * width +
           (double)settings->depth * (attention + mlp) + norm + (width + 1) * vocabulary;
}

struct sizes {
    int64_t depth, width, context, vocabulary;
    int64_t heads; /* 0 if the file does not say */
};

/* One more than the highest block, so that loading names whatever is missing below it. */
static int64_t count_blocks(const neap_file *file) {
    neap_file_entry entry = {.size = sizeof entry};
    int64_t depth = 0;
    for (int64_t i = 0; neap_file_list(file, i, &entry); i++) {
        if (strncmp(entry.name, BLOCK_PREFIX, strlen(BLOCK_PREFIX)) != 0)
            continue;
        int64_t block = strtoll(entry.name + strlen(BLOCK_PREFIX), NULL, 10);
        if (block >= depth)
            depth = block < MAX_DEPTH ? block + 1 : MAX_DEPTH + 1;
    }
    return depth;
}

static int read_sizes(const neap_file *file, const char *path, struct sizes *sizes) {
    neap_shape tokens = NEAP_SCALAR, positions = NEAP_SCALAR;
    if (neap_file_find(file, "wte.weight", NULL) ||
        neap_file_find(file, "transformer.wte.weight", NULL))
        return failure("%s: holds GPT-2's weights, which only --init takes, as their whole folder",
                       path);
    if (read_matrix_shape(file, path, "tokens.weight", "an lm", &tokens) != 0 ||
        read_matrix_shape(file, path, "positions.weight", "an lm", &positions) != 0)
        return STATUS_FAILURE;
    *sizes =
        (struct sizes){count_blocks(file), tokens.dims[1], positions.dims[0], tokens.dims[0], 0};
    if (sizes->depth < 1 || sizes->depth > MAX_DEPTH || sizes->width < 1 ||
        sizes->width > MAX_WIDTH || sizes->context < 1 || sizes->context > MAX_CONTEXT)
        return failure("%s: an lm cannot have depth %" PRId64 ", width %" PRId64
                       " and context %" PRId64,
                       path, sizes->depth, sizes->width, sizes->context);
    if (sizes->vocabulary < BYTE_VALUES || sizes->vocabulary > MAX_VOCABULARY)
        return failure("%s: an lm cannot have a vocabulary of %" PRId64, path, sizes->vocabulary);
    const char *heads = neap_file_metadata(file, "heads");
    if (!heads)
        return 0;
    char *end = NULL;
    sizes->heads = strtoll(heads, &end, 10);
    if (*end != '\0' || sizes->heads < 1 || sizes->width % sizes->heads != 0)
        return failure("%s: has '%s' for its heads, which does not divide its width of %" PRId64,
                       path, heads, sizes->width);
    return 0;
}

static int adopt_sizes(neap_ctx *ctx, const char *path, struct settings *settings) {
    neap_file *file = neap_file_open(ctx, path);
    if (!file)
        return failure("%s", neap_message(ctx));
    struct sizes sizes = {0};
    int status = read_sizes(file, path, &sizes);
    neap_file_close(file);
    if (status != 0 ||
        adopt_size(settings, &settings->width, sizes.width, path, "width",
                   "the shape of tokens.weight") ||
        adopt_size(settings, &settings->context, sizes.context, path, "context",
                   "the shape of positions.weight") ||
        adopt_size(settings, &settings->vocabulary, sizes.vocabulary, path, "vocabulary",
                   "the shape of tokens.weight") ||
        adopt_depth(settings, sizes.depth, path, "its " BLOCK_PREFIX "*"))
        return STATUS_FAILURE;
    if (sizes.heads)
        return adopt_size(settings, &settings->heads, sizes.heads, path, "heads", "its metadata");
    if (is_given(settings, &settings->heads))
        return 0;
    return misuse("%s: does not record its attention heads, and no shape shows them: give --heads",
                  path);
}

int lm_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings) {
    int status = path ? adopt_sizes(ctx, path, settings) : 0;
    if (status == 0 && settings->width % settings->heads != 0)
        return misuse("--heads %" PRId64 " does not divide %s %" PRId64, settings->heads,
                      path ? "the file's width of" : "--width", settings->width);
    return status;
}
