/* The ops of neural networks, on floats. neap_apply_X is the op behind the layer neap_X, with the
 * weights as arguments. Results and failures are as in ops.h. */
#ifndef NEAP_NN_H
#define NEAP_NN_H

#include "random.h"
#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

/* x [.., in], weight [out, in] and bias [out] or NEAP_NONE give [.., out]. */
NEAP_API neap_tensor neap_apply_linear(neap_tensor x, neap_tensor weight, neap_tensor bias);

/* indices [..] (int32, int64 or uint8) and table [rows, width] give [.., width]. */
NEAP_API neap_tensor neap_apply_embedding(neap_tensor indices, neap_tensor table);

/* Normalise the last axis of x [.., width]. scale and shift are [width] or NEAP_NONE. */
NEAP_API neap_tensor neap_apply_layer_norm(neap_tensor x, neap_tensor scale, neap_tensor shift,
                                           double eps);
NEAP_API neap_tensor neap_apply_rms_norm(neap_tensor x, neap_tensor scale, double eps);

/* Zeroes each element with probability `rate` and scales the rest by 1 / (1 - rate), in eval mode
 * too. The mask is never kept: backward draws it again from the key. */
NEAP_API neap_tensor neap_apply_dropout(neap_tensor x, double rate, neap_key key);

NEAP_API neap_tensor neap_softmax(neap_tensor x, int axis);
NEAP_API neap_tensor neap_log_softmax(neap_tensor x, int axis);

typedef struct neap_apply_attention_options {
    size_t size;
    neap_tensor key_mask; /* bool [batch, keys]: true for a real key, false for padding */
    double scale;         /* of the scores; 0 for 1 / sqrt(width) */
    bool causal; /* the last query sees every key, the one before it one fewer, and so on */
    /* Unless 0, a query sees only keys fewer than this many steps from its own, which is counted
     * from the end as for `causal`. */
    int64_t sliding_window;
    /* Added to the scaled scores, and broadcast to [batch, heads, queries, keys]. Minus infinity
     * hides a key. */
    neap_tensor bias;
    double dropout; /* of the softmax's weights, in eval mode too; the mask is never kept */
    neap_key dropout_key;
    /* For sequences that lie end to end: int32 [batch, queries], each query's position in its own
     * sequence. It sees no key from before that sequence's start. */
    neap_tensor positions;
} neap_apply_attention_options;
#define NEAP_APPLY_ATTENTION_OPTIONS(...) NEAP_OPTIONS_(neap_apply_attention_options, __VA_ARGS__)
NEAP_API void neap_apply_attention_defaults(neap_apply_attention_options *options, size_t size);

/* neap_apply_attention(query, key, value, options...). query [batch, heads, queries, width] with
 * key and value [batch, groups, keys, width] gives the query's shape. With fewer groups than heads,
 * each serves heads / groups neighbouring heads. Scores are streamed and never held whole. A query
 * that may see no key gives zeros. */
#define neap_apply_attention(...) \
    NEAP_CALL3_(neap_apply_attention_with, NEAP_APPLY_ATTENTION_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_apply_attention_with(neap_tensor query, neap_tensor key,
                                               neap_tensor value,
                                               const neap_apply_attention_options *options);

typedef struct neap_apply_rotary_options {
    size_t size;
    int64_t offset;   /* the position of the first step */
    double base;      /* pair i turns by position / base^(2i / width) radians */
    bool interleaved; /* pairs columns 2i and 2i + 1, as GPT-J does, and not i and i + width / 2 */
    /* f64 [pairs]: each pair's radians for a step, in place of the base's. With fewer than
     * width / 2, only the first 2 * pairs columns turn. It takes no gradient. */
    neap_tensor frequencies;
    double gain; /* multiplies the columns that turn */
} neap_apply_rotary_options;
#define NEAP_APPLY_ROTARY_OPTIONS(...) \
    NEAP_OPTIONS_(neap_apply_rotary_options, .base = 10000, .gain = 1, __VA_ARGS__)
NEAP_API void neap_apply_rotary_defaults(neap_apply_rotary_options *options, size_t size);

/* neap_apply_rotary(x, options...): rotary positions for queries or keys [.., steps, width], where
 * the width is even. Positions may be up to 2^31 either side of 0. */
#define neap_apply_rotary(...) \
    NEAP_CALL1_(neap_apply_rotary_with, NEAP_APPLY_ROTARY_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_apply_rotary_with(neap_tensor x,
                                            const neap_apply_rotary_options *options);

typedef enum neap_reduction { NEAP_REDUCE_MEAN, NEAP_REDUCE_SUM, NEAP_REDUCE_NONE } neap_reduction;

typedef struct neap_cross_entropy_options {
    size_t size;
    int64_t ignore_index; /* a target that adds nothing and is left out of the mean */
    /* [classes], without a gradient. The mean then divides by the sum of the targets' weights. */
    neap_tensor class_weights;
    double label_smoothing; /* the share of each target that is spread over all classes, 0 to 1 */
    neap_reduction reduction;
} neap_cross_entropy_options;
#define NEAP_CROSS_ENTROPY_OPTIONS(...) \
    NEAP_OPTIONS_(neap_cross_entropy_options, .ignore_index = -100, __VA_ARGS__)
NEAP_API void neap_cross_entropy_defaults(neap_cross_entropy_options *options, size_t size);

/* neap_cross_entropy(logits, targets, options...), for logits [.., classes] and targets [..]
 * (int32, int64 or uint8). The mean over no targets is 0. */
#define neap_cross_entropy(...) \
    NEAP_CALL2_(neap_cross_entropy_with, NEAP_CROSS_ENTROPY_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_cross_entropy_with(neap_tensor logits, neap_tensor targets,
                                             const neap_cross_entropy_options *options);

typedef struct neap_linear_cross_entropy_options {
    size_t size;
    int64_t ignore_index; /* these three and the reduction are as for neap_cross_entropy */
    neap_tensor class_weights;
    double label_smoothing;
    neap_tensor *predictions; /* unless NULL, gets the class of each largest logit, as int64 [..] */
    int64_t chunk_rows;       /* 0 for the device's default; it changes the order of sums */
    neap_reduction reduction;
} neap_linear_cross_entropy_options;
#define NEAP_LINEAR_CROSS_ENTROPY_OPTIONS(...) \
    NEAP_OPTIONS_(neap_linear_cross_entropy_options, .ignore_index = -100, __VA_ARGS__)
NEAP_API void neap_linear_cross_entropy_defaults(neap_linear_cross_entropy_options *options,
                                                 size_t size);

/* neap_linear_cross_entropy(x, weight, bias, targets, options...): the cross-entropy of
 * neap_apply_linear(x, weight, bias), with the logits of only one chunk of rows in memory. The
 * weight [classes, in] may be an embedding's table. A mean or a sum finds its gradients on the way
 * forward, so evaluate under neap_no_grad. */
#define neap_linear_cross_entropy(...) \
    NEAP_CALL4_(neap_linear_cross_entropy_with, NEAP_LINEAR_CROSS_ENTROPY_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_linear_cross_entropy_with(
    neap_tensor x, neap_tensor weight, neap_tensor bias, neap_tensor targets,
    const neap_linear_cross_entropy_options *options);

NEAP_END_DECLARATIONS
#endif
