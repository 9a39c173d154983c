/* A pretrained model's files, and what the decoder's parts share. */
#ifndef NEAP_MODELS_DECODER_DECODER_H
#define NEAP_MODELS_DECODER_DECODER_H

#include "io/safetensors/reader.h"
#include "layers/linear.h"
#include "models/decoder/architecture.h"
#include "models/lm/lm.h"

/* In a checkpoint's metadata. */
#define CONFIG_FINGERPRINT_KEY "config_fingerprint"
#define QUANTIZE_KEY "quantize"

#define HEAD_NAME "lm_head.weight"
#define ADAPTER_CONFIG_NAME "adapter_config.json"
#define PEFT_PREFIX "base_model.model."

enum { MOST_COMPANIONS = 12 };

struct pretrained {
    struct resource resource;
    neap_pretrained shown; /* the part that users see */
    neap_ctx *ctx;
    const char *path, *absolute_path, *chat_template;
    const char *companions[MOST_COMPANIONS + 1];
    bool is_gguf, has_tokenizer; /* the second only of a GGUF file */
    bool has_own_weights;        /* and not a checkpoint's */
    bool was_untied;             /* though the config says otherwise */
    json_t *config;              /* all of it, for saving */
    struct architecture shape;
    struct reader weights; /* only its entries, under the model's names; none without the file */
    neap_tokenizer *tokenizer;
};

static inline struct pretrained *pretrained_of(const neap_pretrained *shown) {
    return CONTAINER_OF(shown, struct pretrained, shown);
}

/* open.c. */

/* The context of a pretrained model, or NULL with the error set. */
neap_ctx *pretrained_context(const neap_lm *lm);

bool read_options_of_pretrained(neap_ctx *ctx, const neap_pretrained_options *given,
                                neap_pretrained_options *options);

/* The format that a weight of the model is stored in. */
neap_format stored_format(const struct pretrained *base, const char *name);

/* build.c: the format itself, or if its blocks do not fit the rows, the next finer one that does.
 */
neap_format fitting_format(neap_format format, neap_shape shape);

/* folder.c. */

/* A new reference to the config of the model as neap saves it, or NULL. */
json_t *config_as_saved(neap_ctx *ctx, const struct pretrained *base, int64_t depth);

/* Calls `visitor` for each parameter but the adapters'. `linear` is the layer whose weight it is,
 * or NULL. */
typedef void base_visitor(const char *name, neap_tensor weight, const struct linear *linear,
                          void *user);
void visit_model_weights(const neap_lm *lm, base_visitor *visitor, void *user);

/* adapter.c. */
bool has_adapters(const neap_lm *lm);

/* Reads peft's config, and refuses what is no plain LoRA. */
bool read_adapter_config(struct document *config);

/* Its adapter of that module is scaled by alpha / rank. */
double adapter_alpha(const struct document *config, const char *module, int64_t rank);

/* Whether a weight no longer is, or will not stay, what the model's file has. */
bool departs_from_base(const neap_lm *lm, neap_tensor weight);

/* gguf.c. */

/* A new config from the file's metadata and its list of tensors, or NULL. */
json_t *config_from_gguf(struct reader *file);

/* Gives the file's entries the model's names, and their rows and values as the model has them. */
bool rename_gguf_entries(struct reader *file, const struct architecture *shape);

/* How GGUF keeps one of the model's weights. */
struct gguf_place {
    char name[64];
    int64_t interleaved_rows;
    float excess;
};

bool find_gguf_place(const struct architecture *shape, const char *name, struct gguf_place *place);

/* metadata.c converts between a config and GGUF's metadata, in which the tensors of rotary factors
 * stand as arrays under their names. Each returns a new reference, or NULL. */
extern const char *const rope_tensors[3];

/* What only the list of tensors tells. */
struct tensor_facts {
    int64_t vocabulary;
    bool is_tied, has_out_bias, has_mlp_bias;
};

json_t *config_from_metadata(const struct document *metadata, struct tensor_facts facts);
json_t *metadata_from_architecture(const struct document *config, const struct architecture *shape);

#endif
