/* The ordinary layers. Weights have PyTorch's names and layouts. layer.h has what they share. */
#ifndef NEAP_LAYERS_H
#define NEAP_LAYERS_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* Calls its children in order. Each one's outputs are the next one's inputs. */
NEAP_API neap_layer *neap_sequential(neap_layer *parent, const char *name);

typedef struct neap_linear_options {
    size_t size;
    neap_init weight_init, bias_init; /* by default uniform within 1 / sqrt(in) */
    bool bias;
    bool transposed; /* the weight is [in, out], as in GPT-2's files, Keras and Flax */
} neap_linear_options;
#define NEAP_LINEAR_OPTIONS(...) NEAP_OPTIONS_(neap_linear_options, .bias = true, __VA_ARGS__)
NEAP_API void neap_linear_defaults(neap_linear_options *options, size_t size);

/* neap_linear(parent, name, in, out, options...): [.., in] to [.., out].
 * Has "weight" and "bias". */
#define neap_linear(...) NEAP_CALL4_(neap_linear_with, NEAP_LINEAR_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_linear_with(neap_layer *parent, const char *name, int64_t in, int64_t out,
                                      const neap_linear_options *options);

typedef struct neap_embedding_options {
    size_t size;
    neap_init weight_init; /* by default standard normal */
    bool sparse;           /* its gradient holds only the rows that were used: see sparse.h */
} neap_embedding_options;
#define NEAP_EMBEDDING_OPTIONS(...) NEAP_OPTIONS_(neap_embedding_options, __VA_ARGS__)
NEAP_API void neap_embedding_defaults(neap_embedding_options *options, size_t size);

/* neap_embedding(parent, name, rows, width, options...): indices [..] to [.., width].
 * Has "weight". */
#define neap_embedding(...) NEAP_CALL4_(neap_embedding_with, NEAP_EMBEDDING_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_embedding_with(neap_layer *parent, const char *name, int64_t rows,
                                         int64_t width, const neap_embedding_options *options);

typedef struct neap_norm_options {
    size_t size;
    double eps;
    bool affine; /* has "weight", which starts at 1 */
    bool bias;   /* an affine layer norm also has "bias", which starts at 0 */
    double
        weight_offset; /* is added to "weight", which then starts that much lower; Gemma's is 1 */
} neap_norm_options;
#define NEAP_NORM_OPTIONS(...) \
    NEAP_OPTIONS_(neap_norm_options, .eps = 1e-5, .affine = true, .bias = true, __VA_ARGS__)
NEAP_API void neap_norm_defaults(neap_norm_options *options, size_t size);

/* neap_layer_norm(parent, name, width, options...) and neap_rms_norm, over the last axis. */
#define neap_layer_norm(...) NEAP_CALL3_(neap_layer_norm_with, NEAP_NORM_OPTIONS, __VA_ARGS__, )
#define neap_rms_norm(...) NEAP_CALL3_(neap_rms_norm_with, NEAP_NORM_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_layer_norm_with(neap_layer *parent, const char *name, int64_t width,
                                          const neap_norm_options *options);
NEAP_API neap_layer *neap_rms_norm_with(neap_layer *parent, const char *name, int64_t width,
                                        const neap_norm_options *options);

/* Dropout in train mode, and nothing in eval mode. */
NEAP_API neap_layer *neap_dropout(neap_layer *parent, const char *name, double rate);

/* A function of each element on its own, such as neap_relu, as a layer. */
typedef neap_tensor neap_activation_function(neap_tensor x);
NEAP_API neap_layer *neap_activation(neap_layer *parent, const char *name,
                                     neap_activation_function *function);

/* What an MLP or attention layer does to its input first. They are made to be residual branches,
 * and a deep stack of branches without a norm grows exponentially. */
typedef enum neap_norm_kind { NEAP_NORM_LAYER, NEAP_NORM_RMS, NEAP_NORM_NONE } neap_norm_kind;

/* Other names for the children of an MLP or an attention layer, to match a file. NULL keeps the
 * usual one. */
typedef struct neap_branch_names {
    const char *gate, *up, *gate_up, *down;
    const char *qkv, *q, *k, *v, *q_norm, *k_norm, *out;
} neap_branch_names;

typedef struct neap_mlp_options {
    size_t size;
    neap_activation_function *activation; /* NULL for neap_gelu_tanh, or if gated, neap_silu */
    neap_init weight_init, bias_init;     /* as for neap_linear */
    double dropout;                       /* of the output */
    neap_norm_kind norm;
    bool bias;
    bool gated; /* has "gate" too, and gives down(activation(gate(x)) * up(x)): SwiGLU by default */
    neap_branch_names names;
    bool transposed; /* as for neap_linear */
    bool fused;      /* a gated one has "gate_up", whose first half is the gate, in place of both */
} neap_mlp_options;
#define NEAP_MLP_OPTIONS(...) NEAP_OPTIONS_(neap_mlp_options, .bias = true, __VA_ARGS__)
NEAP_API void neap_mlp_defaults(neap_mlp_options *options, size_t size);

/* neap_mlp(parent, name, width, hidden, options...): "norm", "up", the activation and "down", from
 * [.., width] to the same shape. */
#define neap_mlp(...) NEAP_CALL4_(neap_mlp_with, NEAP_MLP_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_mlp_with(neap_layer *parent, const char *name, int64_t width,
                                   int64_t hidden, const neap_mlp_options *options);

typedef struct neap_attention_options {
    size_t size;
    neap_init weight_init, bias_init; /* as for neap_linear */
    double dropout;                   /* of the output */
    neap_norm_kind norm;
    bool bias;
    bool causal;
    bool rotary;        /* turns queries and keys by their positions; for self-attention only */
    bool additive_bias; /* takes one more side input, of rank 4, as neap_apply_attention's bias */
    double rotary_base;
    int64_t head_groups;      /* grouped heads: how many have keys and values; 0 for all */
    int64_t sliding_window;   /* as for neap_apply_attention; for self-attention only */
    double attention_dropout; /* of the softmax's weights */
    int64_t memory_width;     /* for cross-attention; 0 for the layer's own width */

    neap_branch_names names;
    int64_t head_width; /* 0 for width / heads */
    double scale;       /* of the scores; 0 for 1 / sqrt(head width) */
    /* As for neap_apply_rotary, for scaled or partial positions. The layer keeps the tensor. */
    neap_tensor rotary_frequencies;
    double rotary_gain;
    /* Unless NULL, each head's queries and keys go through the RMS norms "q_norm" and "k_norm". */
    const neap_norm_options *head_norm;
    bool separate;    /* self-attention has "q", "k" and "v" in place of "qkv" */
    bool no_out_bias; /* "out" has none, whatever `bias` says */
    bool transposed;  /* as for neap_linear */
    bool packed;      /* takes a last side input, as neap_apply_attention's positions */
} neap_attention_options;
#define NEAP_ATTENTION_OPTIONS(...)                                                             \
    NEAP_OPTIONS_(neap_attention_options, .bias = true, .rotary_base = 10000, .rotary_gain = 1, \
                  __VA_ARGS__)
NEAP_API void neap_attention_defaults(neap_attention_options *options, size_t size);

/* neap_attention(parent, name, width, heads, options...): "norm", "qkv", self-attention and "out",
 * from [batch, steps, width] to the same shape. Takes one side input, a bool mask [batch, steps]
 * that is false at padding. cache.h lets it generate one position at a time. */
#define neap_attention(...) NEAP_CALL4_(neap_attention_with, NEAP_ATTENTION_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_attention_with(neap_layer *parent, const char *name, int64_t width,
                                         int64_t heads, const neap_attention_options *options);

/* neap_cross_attention(parent, name, width, heads, options...): the same, but with queries from "q"
 * and with keys and values from "kv" of a memory, which is not normed. Its side inputs are the
 * memory, [batch, keys, memory width], and its mask, [batch, keys]. */
#define neap_cross_attention(...) \
    NEAP_CALL4_(neap_cross_attention_with, NEAP_ATTENTION_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_cross_attention_with(neap_layer *parent, const char *name, int64_t width,
                                               int64_t heads,
                                               const neap_attention_options *options);

/* What a layer promises about its first input, so that a block may run it in chunks.
 * Its side inputs must then lead with the batch axis too, or with an axis of 1 to be shared. */
typedef enum neap_independence {
    NEAP_INDEPENDENT_NOTHING,  /* always called on the whole batch */
    NEAP_INDEPENDENT_EXAMPLES, /* nothing mixes along the first axis */
    NEAP_INDEPENDENT_ROWS      /* only the last axis mixes; the others may arrive flattened */
} neap_independence;

/* Fills `outputs` from `inputs`, where an absent side input is NEAP_NONE. It runs in a scope of its
 * own, may call any layer, and reports trouble with neap_fail. A block that holds it may call it
 * again in backward, so it must be a pure function of its inputs, weights and neap_call_key. */
typedef void neap_forward(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                          void *user);

typedef struct neap_callback_options {
    size_t size;
    void *user;
    int inputs, outputs;
    int side_inputs;  /* the most that it takes, after the others */
    int side_outputs; /* floats such as an auxiliary loss, after the others */
    neap_independence independent;
    int padding_; /* that version 1.0 had here */
    /* Promises that a step of [batch, steps, width] sees others only through causal attention
     * layers or neap_cache_append, so that a block may cut a long sequence into chunks. Side
     * inputs keep all their steps, and neap_cache_position says where a chunk starts. */
    bool causal;
} neap_callback_options;
#define NEAP_CALLBACK_OPTIONS(...) \
    NEAP_OPTIONS_(neap_callback_options, .inputs = 1, .outputs = 1, __VA_ARGS__)
NEAP_API void neap_callback_defaults(neap_callback_options *options, size_t size);

/* neap_callback(parent, name, forward, options...): your own layer. Add children and parameters. */
#define neap_callback(...) NEAP_CALL3_(neap_callback_with, NEAP_CALLBACK_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_callback_with(neap_layer *parent, const char *name, neap_forward *forward,
                                        const neap_callback_options *options);

NEAP_END_DECLARATIONS
#endif
