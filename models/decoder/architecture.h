/* What a decoder computes: a family's row, and the numbers in one model's config. */
#ifndef NEAP_MODELS_DECODER_ARCHITECTURE_H
#define NEAP_MODELS_DECODER_ARCHITECTURE_H

#include "io/json.h"
#include "models/model.h"

/* transformers' names. The parts that have one also make the layout. */
struct part_names {
    const char *body, *tokens, *positions, *blocks, *norm;
    const char *before_attention, *attention, *after_attention, *before_mlp, *mlp, *after_mlp;
    neap_branch_names branch;
};

/* Which layers see only a window, if the config's layer_types do not say. */
enum window_rule {
    NO_WINDOWS,
    ALL_WINDOWS,          /* and layer_types is not for it */
    LATE_WINDOWS,         /* from max_window_layers on */
    WINDOWS_WITHOUT_ROPE, /* in the no_rope_layers */
    WINDOWS_IN_PATTERN    /* all but each sliding_window_pattern-th, with a base of their own */
};

struct family {
    const char *type, *class_name, *gguf_name;
    const struct part_names *names;
    const char *defaults; /* JSON, with transformers' values. It has only the flags named here. */
    enum window_rule windows;
    bool biases_qkv;       /* whatever the config says */
    bool interleaves_gguf; /* the rows of q and k */
    bool offsets_norms;    /* by 1, and multiplies embeddings by the root of the width */
    bool has_partial_rope;
};

/* Ends with a zeroed row. */
extern const struct family families[];

/* GPT-2 has learned positions, layer norms, biases, and weights [in, out]. */
static inline bool is_gpt2(const struct family *family) {
    return family->names->positions != NULL;
}

enum { MOST_HEAD_WIDTH = 1024 };

struct rope {
    double base, gain;
    int64_t pairs;
    double frequencies[MOST_HEAD_WIDTH / 2];
    /* How those were scaled, for GGUF. */
    const char *type;
    double factor;
    int64_t original_context;
};

struct layer_traits {
    bool has_window, has_rope;
};

struct architecture {
    const struct family *family;
    int64_t depth, width, heads, groups, head_width, hidden, context, vocabulary, window;
    int64_t padding_id; /* whose embedding gets no gradient, or -1 */
    double norm_eps, score_scale;
    neap_activation_function *activation;
    bool is_tied, scales_by_depth, has_qkv_bias, has_out_bias, has_mlp_bias;
    struct rope ropes[2]; /* of layers without and with a window */
    struct layer_traits layers[NEAP_MAX_DEPTH];
};

/* config.c. */
bool read_architecture(const struct document *config, struct architecture *shape);

/* A number above 0, which is `usual` if the object lacks it. With NAN for that it is needed. */
bool read_positive(const struct document *config, const json_t *object, const char *key,
                   double usual, double *value);

/* rope.c, for a config that has the family's defaults. It may lower the context. */
bool read_rope(const struct document *config, struct architecture *shape, bool has_window);

/* The frequency of a pair before any scaling. */
double plain_frequency(const struct rope *rope, int64_t pair);

#endif
