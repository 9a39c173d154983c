/* Pretrained language models, from a Hugging Face folder or a GGUF file: Llama, Mistral, Qwen 2 and
 * 3, SmolLM3, Gemma 3, Phi-3 and GPT-2. Their weights have transformers' names.
 *
 *     neap_lm *lm = neap_pretrained_lm(root, "SmolLM2-135M-Instruct");
 *     neap_add_lora(root, 8);
 *     const neap_dataset *chats = neap_open_dataset(neap_lm_tokenizer(lm), "chats.jsonl");
 *     neap_train(neap_run_open(neap_dataset_task(lm, chats), neap_adamw(root), .steps = 100));
 *     neap_save_pretrained(lm, "tuned");
 *
 * The context owns what these calls return. They return NULL on failure, which every call takes. */
#ifndef NEAP_PRETRAINED_H
#define NEAP_PRETRAINED_H

#include "formats.h"
#include "models.h"
#include "tokenizer.h"

NEAP_BEGIN_DECLARATIONS

/* What neap_save_pretrained writes, besides the companions. */
#define NEAP_CONFIG_NAME "config.json"
#define NEAP_WEIGHTS_NAME "model.safetensors"
#define NEAP_ADAPTER_NAME "adapter"
#define NEAP_ADAPTER_WEIGHTS_NAME "adapter_model.safetensors" /* in that subfolder */

typedef struct neap_pretrained_options {
    size_t size;

    /* For opening. */
    const char *chat_template; /* as for neap_open_tokenizer */
    const char *checkpoint;    /* one with all the weights, to load in place of the model's own */

    /* For building. The weights that match `frozen` and not `trained` are frozen, and keep the
     * format that they are stored in. Both are patterns, as in fine_tuning.h, or NULL. */
    const char *frozen, *trained;
    neap_format quantize; /* of the frozen matrices that are stored in more bits */
    bool draw_weights;    /* for those that will not be loaded; otherwise they start at zero */
    int64_t depth;        /* of GPT-2, if it is not to be the file's */
    int64_t chunk_rows;   /* as for neap_mark_block */
    double dropout;       /* at the end of each branch */
} neap_pretrained_options;
#define NEAP_PRETRAINED_OPTIONS(...) \
    NEAP_OPTIONS_(neap_pretrained_options, .frozen = "*", __VA_ARGS__)
NEAP_API void neap_pretrained_defaults(neap_pretrained_options *options, size_t size);

/* neap_pretrained_lm(module, path, options...) opens a model, adds its layers to the module and
 * loads them. The path may also be a checkpoint of such a model. With .frozen = NULL every weight
 * trains. */
#define neap_pretrained_lm(...) \
    NEAP_CALL2_(neap_pretrained_lm_with, NEAP_PRETRAINED_OPTIONS, __VA_ARGS__, )
NEAP_API neap_lm *neap_pretrained_lm_with(neap_layer *module, const char *path,
                                          const neap_pretrained_options *options);

/* Whether the path is meant for that call: a folder, a GGUF file or such a checkpoint. */
NEAP_API bool neap_is_pretrained(const char *path);

/* Those three steps can also be taken apart, as for a plan. Only the library makes this struct, so
 * fields may be added at the end. */
typedef struct neap_pretrained {
    const char *family; /* transformers' model_type */
    int64_t depth, width, heads, context, vocabulary;
    const char *weights; /* the file that is loaded, which a plan can do without */
    const char *const
        *companions; /* the tokenizer's files and the like in a saved folder, then NULL */
} neap_pretrained;

/* neap_open_pretrained(ctx, path, options...) reads a folder's or a GGUF file's description. Models
 * in other contexts may be built from the result, as long as it outlives them. */
#define neap_open_pretrained(...) \
    NEAP_CALL2_(neap_open_pretrained_with, NEAP_PRETRAINED_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_pretrained *neap_open_pretrained_with(neap_ctx *ctx, const char *path,
                                                          const neap_pretrained_options *options);

/* neap_build_pretrained(module, pretrained, options...) adds the layers. */
#define neap_build_pretrained(...) \
    NEAP_CALL2_(neap_build_pretrained_with, NEAP_PRETRAINED_OPTIONS, __VA_ARGS__, )
NEAP_API neap_lm *neap_build_pretrained_with(neap_layer *module, const neap_pretrained *pretrained,
                                             const neap_pretrained_options *options);

/* neap_load_pretrained(lm, options...) is neap_load from the files that the model was built from.
 */
#define neap_load_pretrained(...) \
    NEAP_CALL1_(neap_load_pretrained_with, NEAP_LOAD_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_load_pretrained_with(neap_lm *lm, const neap_load_options *options);

/* What it was built from, or NULL for an lm that is not pretrained. */
NEAP_API const neap_pretrained *neap_lm_pretrained(const neap_lm *lm);

/* The model's tokenizer, which is read when it is first asked for. */
NEAP_API neap_tokenizer *neap_pretrained_tokenizer(const neap_pretrained *pretrained);
NEAP_API neap_tokenizer *neap_lm_tokenizer(const neap_lm *lm);

/* neap_dataset_task(lm, dataset, options...): predicting the answers of conversations, or all of a
 * plain text in consecutive windows of .context tokens, by default at most 1024. Batches are not
 * padded. A plan takes the largest part that the data can give, or for a NULL dataset a text. */
#define neap_dataset_task(...) NEAP_CALL2_(neap_dataset_task_with, NEAP_TASK_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_task *neap_dataset_task_with(neap_lm *lm, const neap_dataset *dataset,
                                                 const neap_task_options *options);

/* neap_chat(lm, turns, count, options...) is neap_sample for the answer to a conversation. */
#define neap_chat(...) NEAP_CALL3_(neap_chat_with, NEAP_SAMPLE_OPTIONS, __VA_ARGS__, )
NEAP_API const char *neap_chat_with(neap_lm *lm, const neap_turn *turns, int64_t count,
                                    const neap_sample_options *options);

/* Writes a folder that transformers reads. Any adapters are merged in it, in f32, and are also in
 * its subfolder NEAP_ADAPTER_NAME. The model stays as it is. */
NEAP_API neap_status neap_save_pretrained(neap_lm *lm, const char *folder);

/* Makes that folder without the weights, unless it has a config: all that a checkpoint needs. */
NEAP_API neap_status neap_make_pretrained_folder(neap_lm *lm, const char *folder);

/* Write and read LoRA adapters as peft's folder, with any other weights that were trained. Loading
 * adds the adapters and freezes all else. It also takes a checkpoint that holds only those. */
NEAP_API neap_status neap_save_adapter(neap_lm *lm, const char *folder);
NEAP_API neap_status neap_load_adapter(neap_lm *lm, const char *path);

typedef struct neap_export_options {
    size_t size;
    neap_format format; /* of the matrices, if `converts`; otherwise each stays as it is */
    bool converts;
    bool only_adapter; /* writes the adapters for llama.cpp's --lora, and not a merged model */
    /* Unless NULL, gets how many matrices were kept in more bits, since the format would have
     * rounded their adapters away. */
    int64_t *widened;
} neap_export_options;
#define NEAP_EXPORT_OPTIONS(...) NEAP_OPTIONS_(neap_export_options, __VA_ARGS__)
NEAP_API void neap_export_defaults(neap_export_options *options, size_t size);

/* neap_export_gguf(lm, path, options...) writes the model, its tokenizer and its template for
 * llama.cpp. A model that GGUF cannot describe is refused. */
#define neap_export_gguf(...) NEAP_CALL2_(neap_export_gguf_with, NEAP_EXPORT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_export_gguf_with(neap_lm *lm, const char *path,
                                           const neap_export_options *options);

NEAP_END_DECLARATIONS
#endif
