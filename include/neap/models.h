/* Ready-made models, which the command trains too: a reversible transformer, a recurrent
 * translator, a RevNet and a Glow. Each has a task, which train.h runs. pretrained.h has more.
 *
 *     neap_lm *lm = neap_build_lm(neap_root(ctx), .depth = 4);
 *     const neap_task *task = neap_lm_task(lm, neap_read_text(ctx, "book.txt"), .batch = 16);
 *
 * The context owns what these calls return. They return NULL on failure, which every call takes. A
 * task reads its data where it lies, so that must outlive it. Its training batches never end. */
#ifndef NEAP_MODELS_H
#define NEAP_MODELS_H

#include "arrays.h"
#include "pictures.h"
#include "text.h"
#include "train.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_MAX_DEPTH 10000
#define NEAP_MAX_WIDTH (1 << 20)
#define NEAP_MAX_CONTEXT (1 << 24)
#define NEAP_MAX_VOCABULARY (1 << 24)
#define NEAP_MAX_SENTENCE 4096

typedef struct neap_task_options {
    size_t size;
    int64_t batch;
    int64_t held_out; /* the tokens or examples at the end that only validate; it may be all */
    int64_t context;  /* of a language model: the tokens that it sees, or 0 for all that it can */
    /* Of a dataset: a batch runs in parts of at most this many tokens, or of one conversation. That
     * changes the order of sums. 0 for the device's default, and NEAP_ENDLESS for whole batches. */
    int64_t part_tokens;
    bool shuffle;
    /* Of pictures, in training: each is padded by so many pixels and cut back at random, and half
     * of them are mirrored. */
    int64_t crop;
    bool flip;
} neap_task_options;
#define NEAP_TASK_OPTIONS(...) \
    NEAP_OPTIONS_(neap_task_options, .batch = 8, .shuffle = true, __VA_ARGS__)
NEAP_API void neap_task_defaults(neap_task_options *options, size_t size);

/* A task that trains as the first does, and validates as the second does. They share their model.
 */
NEAP_API const neap_task *neap_validated_task(const neap_task *task, const neap_task *validation);

/* A language model: one from neap_build_lm, or a pretrained one. */
typedef struct neap_lm neap_lm;

typedef struct neap_lm_options {
    size_t size;
    int64_t depth, width, heads, context;
    int64_t vocabulary; /* 256 for bytes, or more */
    int64_t chunk_rows; /* as for neap_reversible */
    double dropout;
} neap_lm_options;
#define NEAP_LM_OPTIONS(...)                                                              \
    NEAP_OPTIONS_(neap_lm_options, .depth = 12, .width = 256, .heads = 4, .context = 256, \
                  .vocabulary = 256, __VA_ARGS__)
NEAP_API void neap_lm_defaults(neap_lm_options *options, size_t size);

/* neap_build_lm(module, options...) adds the layers of a reversible transformer to the module. */
#define neap_build_lm(...) NEAP_CALL1_(neap_build_lm_with, NEAP_LM_OPTIONS, __VA_ARGS__, )
NEAP_API neap_lm *neap_build_lm_with(neap_layer *module, const neap_lm_options *options);

/* Sets the sizes to those of a saved lm. The heads become 0 if the file does not record them. */
NEAP_API neap_status neap_read_lm_options(neap_ctx *ctx, const char *path,
                                          neap_lm_options *options);

/* Its parameters, without building it. */
NEAP_API double neap_lm_parameter_count(const neap_lm_options *options);

/* The mean cross-entropy of predicting `targets` from `tokens`, both integers [batch, steps],
 * without all the logits in memory. `guesses`, unless NULL, gets the likeliest tokens. */
NEAP_API neap_tensor neap_lm_loss(const neap_lm *lm, neap_tensor tokens, neap_tensor targets,
                                  neap_tensor *guesses);

/* neap_lm_task(lm, tokens, options...): predicting each next token of a vector of integers. */
#define neap_lm_task(...) NEAP_CALL2_(neap_lm_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_lm_task_with(neap_lm *lm, const neap_array *tokens,
                                            const neap_task_options *options);

/* Hears of each token as it is drawn, with the bytes that it adds, and returns false to stop. */
typedef bool neap_token_listener(int32_t id, const char *bytes, size_t count, void *user);

typedef enum neap_ending {
    NEAP_ENDED_BY_LENGTH, /* or by the listener */
    NEAP_ENDED_BY_MODEL,  /* with a stop token, which adds no bytes */
    NEAP_ENDED_BY_CONTEXT /* which is full */
} neap_ending;

typedef struct neap_sample_options {
    size_t size;
    int64_t length;     /* the most tokens to add */
    int64_t slide;      /* an lm over bytes forgets this many when its context is full */
    int64_t top_k;      /* draws from only this many of the likeliest; 0 for all */
    double top_p;       /* and of those, from the fewest whose share is at least this */
    double temperature; /* 0 always takes the likeliest */
    uint64_t seed;
    neap_token_listener *listener;
    void *user;
    neap_ending *ending; /* gets the reason, unless NULL */
    /* Keeps the key-value cache, for a next call that continues this text with the same weights. */
    bool keep_cache;
} neap_sample_options;
#define NEAP_SAMPLE_OPTIONS(...)                                                                  \
    NEAP_OPTIONS_(neap_sample_options, .length = 256, .slide = 1, .top_p = 1, .temperature = 0.8, \
                  __VA_ARGS__)
NEAP_API void neap_sample_defaults(neap_sample_options *options, size_t size);

/* neap_sample(lm, prompt, options...) gives the bytes that a pretrained model, or an lm over bytes,
 * adds to the prompt, and a zero after them. They are valid until its next sample. "" on failure.
 */
#define neap_sample(...) NEAP_CALL2_(neap_sample_with, NEAP_SAMPLE_OPTIONS, __VA_ARGS__, )
NEAP_API const char *neap_sample_with(neap_lm *lm, const char *prompt,
                                      const neap_sample_options *options);

/* A translator over characters, whose encoder hands its state to a decoder. */
typedef struct neap_seq2seq neap_seq2seq;

/* What a translator knows of its sources or of its targets. */
typedef struct neap_language {
    const char *characters; /* those that have a symbol, in order */
    int64_t symbol_count;
    int64_t longest; /* sentence, in characters */
} neap_language;

/* With the characters that pad, start and end a sentence. All zeros on failure. */
NEAP_API neap_language neap_source_language(neap_ctx *ctx, const neap_pairs *pairs);
NEAP_API neap_language neap_target_language(neap_ctx *ctx, const neap_pairs *pairs);

typedef struct neap_seq2seq_options {
    size_t size;
    neap_language source, target; /* both are needed */
    int64_t depth, hidden;
    double dropout;
    bool gru; /* in place of an LSTM */
} neap_seq2seq_options;
#define NEAP_SEQ2SEQ_OPTIONS(...) \
    NEAP_OPTIONS_(neap_seq2seq_options, .depth = 1, .hidden = 256, __VA_ARGS__)
NEAP_API void neap_seq2seq_defaults(neap_seq2seq_options *options, size_t size);

/* neap_build_seq2seq(module, options...). The model reads an unknown character as a space. */
#define neap_build_seq2seq(...) \
    NEAP_CALL1_(neap_build_seq2seq_with, NEAP_SEQ2SEQ_OPTIONS, __VA_ARGS__, )
NEAP_API neap_seq2seq *neap_build_seq2seq_with(neap_layer *module,
                                               const neap_seq2seq_options *options);

/* Sets all but the dropout to that of a saved translator. A language's characters become NULL if
 * the file does not record them. */
NEAP_API neap_status neap_read_seq2seq_options(neap_ctx *ctx, const char *path,
                                               neap_seq2seq_options *options);

/* neap_seq2seq_task(model, pairs, options...): predicting each next character of the targets. */
#define neap_seq2seq_task(...) NEAP_CALL2_(neap_seq2seq_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_seq2seq_task_with(neap_seq2seq *model, const neap_pairs *pairs,
                                                 const neap_task_options *options);

typedef struct neap_translate_options {
    size_t size;
    int64_t max_length; /* 0 for that of the longest target, and its end */
    int64_t top_k;      /* these four are neap_decode's */
    double temperature, length_penalty;
    int beams;
    uint64_t seed;
    double *log_probability; /* these two get a result, unless NULL */
    bool *is_cut_off;        /* at max_length, before the model came to an end */
} neap_translate_options;
#define NEAP_TRANSLATE_OPTIONS(...) NEAP_OPTIONS_(neap_translate_options, .beams = 1, __VA_ARGS__)
NEAP_API void neap_translate_defaults(neap_translate_options *options, size_t size);

/* neap_translate(model, text, options...) is valid until its next translation. "" on failure. */
#define neap_translate(...) NEAP_CALL2_(neap_translate_with, NEAP_TRANSLATE_OPTIONS, __VA_ARGS__, )
NEAP_API const char *neap_translate_with(neap_seq2seq *model, const char *text,
                                         const neap_translate_options *options);

#define NEAP_REVNET_CLASSES 10
#define NEAP_REVNET_LEAST_SIDE 4

typedef struct neap_revnet_options {
    size_t size;
    int64_t depth;      /* the couplings in each of its three stages */
    int64_t chunk_rows; /* as for neap_series */
    double dropout;
    int64_t channels, classes;
} neap_revnet_options;
#define NEAP_REVNET_OPTIONS(...)                                                                  \
    NEAP_OPTIONS_(neap_revnet_options, .depth = 3, .channels = 1, .classes = NEAP_REVNET_CLASSES, \
                  __VA_ARGS__)
NEAP_API void neap_revnet_defaults(neap_revnet_options *options, size_t size);

/* neap_revnet(parent, name, options...) is a layer from pictures [batch, channels, height, width],
 * between 0 and 1, to logits [batch, classes]. */
#define neap_revnet(...) NEAP_CALL2_(neap_revnet_with, NEAP_REVNET_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_revnet_with(neap_layer *parent, const char *name,
                                      const neap_revnet_options *options);

/* Sets the depth, the channels and the classes to those of a saved RevNet. */
NEAP_API neap_status neap_read_revnet_options(neap_ctx *ctx, const char *path,
                                              neap_revnet_options *options);

/* Sets the size, the channels and the classes to those of the pictures that a saved model learnt
 * from, so that others open alike. What the file does not record becomes 0. */
NEAP_API neap_status neap_read_pictures_options(neap_ctx *ctx, const char *path,
                                                neap_pictures_options *options);

/* neap_pictures_task(model, pictures, options...): classifying them, with any layer that takes what
 * a RevNet does. */
#define neap_pictures_task(...) \
    NEAP_CALL2_(neap_pictures_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_pictures_task_with(neap_layer *model, const neap_pictures *pictures,
                                                  const neap_task_options *options);

typedef struct neap_prediction {
    int64_t index;      /* of the picture */
    int64_t label;      /* the likeliest class */
    double probability; /* of that class */
    double loss;        /* against the picture's own label, or 0 without one */
} neap_prediction;

/* Returns false to stop. */
typedef bool neap_prediction_listener(const neap_prediction *prediction, void *user);

/* Runs such a layer in eval mode on each picture in turn. With 0 for `batch`, it takes as many at a
 * time as have about 100,000 pixels. */
NEAP_API neap_status neap_predict(neap_layer *model, const neap_pictures *pictures, int64_t batch,
                                  neap_prediction_listener *listener, void *user);

/* The same for labelled pictures, into a score for each of their classes. */
NEAP_API neap_status neap_score_by_class(neap_layer *model, const neap_pictures *pictures,
                                         int64_t batch, neap_score *scores);

/* Bytes [count, height, width] and their classes, bytes [count], as neap_read_idx gives MNIST's. */
typedef struct neap_images {
    const neap_array *pixels, *labels;
} neap_images;

/* neap_images_task(model, images, test, options...) is neap_pictures_task for arrays in memory.
 * It validates on `test`, or if that is NULL on what is held out. */
#define neap_images_task(...) NEAP_CALL3_(neap_images_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_images_task_with(neap_layer *model, const neap_images *images,
                                                const neap_images *test,
                                                const neap_task_options *options);

typedef struct neap_glow_options {
    size_t size;
    int64_t depth;                   /* the steps of flow in each level */
    int64_t hidden;                  /* the channels inside a coupling */
    int64_t channels, height, width; /* of the pictures, whose sides must be even */
    int64_t chunk_rows;              /* as for neap_series; 0 for 16,384 */
    double dropout;
} neap_glow_options;

#define NEAP_GLOW_OPTIONS(...)                                                              \
    NEAP_OPTIONS_(neap_glow_options, .depth = 8, .hidden = 64, .channels = 1, .height = 28, \
                  .width = 28, __VA_ARGS__)
NEAP_API void neap_glow_defaults(neap_glow_options *options, size_t size);

/* neap_glow(parent, name, options...) is a flow from [batch, channels, height, width] to one output
 * for each level, and the log-determinant. A level halves the sides, and there are as many as they
 * allow, up to three. */
#define neap_glow(...) NEAP_CALL2_(neap_glow_with, NEAP_GLOW_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_glow_with(neap_layer *parent, const char *name,
                                    const neap_glow_options *options);

/* Sets the sizes to those of a saved Glow. */
NEAP_API neap_status neap_read_glow_options(neap_ctx *ctx, const char *path,
                                            neap_glow_options *options);

/* These take any flow with one input, whose outputs are to be standard normal. It sees the logits
 * of bytes [batch, ..] to which noise has been added. The first gives each example's bits per
 * dimension, as [batch]. */
NEAP_API neap_tensor neap_flow_bits(neap_layer *flow, neap_tensor pixels, neap_key key);

/* Draws bytes of that shape. The temperature is the deviation of the outputs. */
NEAP_API neap_tensor neap_sample_flow(neap_layer *flow, neap_shape shape, double temperature,
                                      neap_key key);

/* neap_flow_task(flow, pictures, options...): lowering their mean bits per dimension. */
#define neap_flow_task(...) NEAP_CALL2_(neap_flow_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_flow_task_with(neap_layer *flow, const neap_pictures *pictures,
                                              const neap_task_options *options);

NEAP_END_DECLARATIONS
#endif
