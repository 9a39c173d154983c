/* Saves a model as a Hugging Face folder. A file of one may be a link into a cache of downloads, so
 * a link is replaced and never written through. */
#include "models/decoder/decoder.h"

#include "data/tokenizer/files.h"
#include "io/safetensors/writer.h"
#include "layers/tree/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

json_t *config_as_saved(neap_ctx *ctx, const struct pretrained *base, int64_t depth) {
    const struct family *family = base->shape.family;
    json_t *json = json_object();
    json_check(ctx, json_object_update(json, base->config));
    (void)json_object_del(json, "num_hidden_layers");
    (void)json_object_del(json, "torch_dtype");
    if (!is_gpt2(family)) /* it names code that is not copied */
        (void)json_object_del(json, "auto_map");
    json_put(ctx, json, "model_type", json_string(family->type));
    json_put(ctx, json, "architectures", json_pack("[s]", family->class_name));
    json_put(ctx, json, is_gpt2(family) ? "n_layer" : "num_hidden_layers", json_integer(depth));
    /* Newer versions of transformers load the weights in the dtype that is named here. */
    json_put(ctx, json, "dtype", json_string("float32"));
    if (base->was_untied)
        json_put(ctx, json, "tie_word_embeddings", json_false());
    if (is_healthy(ctx))
        return json;
    json_decref(json);
    return NULL;
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other_path, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void copy_file(neap_ctx *ctx, const char *to, const char *from) {
    int descriptor = open_regular_file(ctx, from, "a file", NULL);
    struct replacement file;
    if (descriptor < 0)
        return;
    if (replacement_begin(&file, ctx, to, REPLACE_LINK)) {
        char piece[BUFSIZ];
        ssize_t got = 0;
        while ((got = TEMP_FAILURE_RETRY(read(descriptor, piece, sizeof piece))) > 0 &&
               replacement_write(&file, piece, (size_t)got))
            continue;
        if (got < 0)
            fail_errno(ctx, from, "read");
        replacement_finish(&file);
    }
    close(descriptor);
}

static void write_tokenizer(neap_ctx *ctx, const struct pretrained *base, const char *folder) {
    struct tokenizer_files files;
    if (tokenizer_files_read(&files, ctx, base->path, NULL)) {
        json_t *generation = json_pack("{sO}", "eos_token_id", files.stop_ids);
        json_put(ctx, files.config, "tokenizer_class", json_string("PreTrainedTokenizerFast"));
        json_save(ctx, path_within(folder, TOKENIZER_NAME).text, files.tokenizer.json, false);
        json_save(ctx, path_within(folder, TOKENIZER_CONFIG_NAME).text, files.config, true);
        json_save(ctx, path_within(folder, GENERATION_CONFIG_NAME).text, generation, true);
        json_decref(generation);
    }
    tokenizer_files_free(&files);
}

static void write_descriptions(neap_ctx *ctx, const neap_lm *lm, const char *folder) {
    const struct pretrained *base = lm->base;
    if (base->is_gguf && base->has_tokenizer)
        write_tokenizer(ctx, base, folder);
    for (const char *const *name = base->companions; *name && is_healthy(ctx); name++) {
        struct file_path own = path_within(base->path, *name), to = path_within(folder, *name);
        bool is_given = base->chat_template && strcmp(*name, TEMPLATE_NAME) == 0;
        const char *from = is_given ? base->chat_template : own.text;
        if ((is_given || !base->is_gguf) && !is_same_file(from, to.text))
            copy_file(ctx, to.text, from);
    }
    /* Last, so that it vouches for the others. */
    json_t *config = config_as_saved(ctx, base, lm->depth);
    if (config)
        json_save(ctx, path_within(folder, NEAP_CONFIG_NAME).text, config, true);
    json_decref(config);
}

/* A config that is there describes the weights that are there, until a save replaces both. */
neap_status neap_make_pretrained_folder(neap_lm *lm, const char *folder) {
    neap_ctx *ctx = pretrained_context(lm);
    if (ctx && make_folder(ctx, folder) && !path_exists(path_within(folder, NEAP_CONFIG_NAME).text))
        write_descriptions(ctx, lm, folder);
    return lm_status(lm);
}

struct visit {
    const neap_layer *top;
    base_visitor *visitor;
    void *user;
};

static void visit_layer(neap_layer *layer, void *user) {
    const struct visit *visit = user;
    for (int i = 0; !is_part_of_adapter(layer) && i < layer->member_count && is_healthy(layer->ctx);
         i++) {
        char *name = layer_dotted_name(visit->top, layer, layer->members[i].name);
        if (name)
            visit->visitor(name, handle_of(layer->members[i].tensor),
                           i == 0 ? linear_of(layer) : NULL, visit->user);
        free(name);
    }
}

/* The module may hold other things too. */
void visit_model_weights(const neap_lm *lm, base_visitor *visitor, void *user) {
    struct visit visit = {lm->module, visitor, user};
    if (!is_healthy(lm->module->ctx))
        return;
    layer_walk(lm->blocks->parent, visit_layer, &visit);
    if (!lm->base->shape.is_tied)
        layer_walk(neap_child(lm->module, "lm_head"), visit_layer, &visit);
}

struct saving {
    struct writer writer;
    bool turns; /* the weights of linear layers */
};

static void add_weight(const char *name, neap_tensor weight, const struct linear *linear,
                       void *user) {
    struct saving *saving = user;
    bool turns = linear && saving->turns;
    writer_add_tensor(&saving->writer, name,
                      (struct written){turns ? neap_transpose(weight, 0, 1) : weight, true,
                                       linear && linear->adapter.up ? linear : NULL, turns});
}

neap_status neap_save_pretrained(neap_lm *lm, const char *folder) {
    neap_ctx *ctx = pretrained_context(lm);
    if (!ctx || !make_folder(ctx, folder))
        return lm_status(lm);
    /* First, since it is small and holds all the work, should the disk fill up. */
    if (has_adapters(lm))
        neap_save_adapter(lm, path_within(folder, NEAP_ADAPTER_NAME).text);
    struct file_path path = path_within(folder, NEAP_WEIGHTS_NAME);
    struct saving saving = {.turns = lm->base->is_gguf && is_gpt2(lm->base->shape.family)};
    neap_scope scope = neap_no_grad(ctx);
    if (writer_begin(&saving.writer, ctx, path.text))
        visit_model_weights(lm, add_weight, &saving);
    writer_finish(&saving.writer, REPLACE_LINK);
    neap_scope_close(scope);
    if (is_healthy(ctx))
        write_descriptions(ctx, lm, folder);
    return lm_status(lm);
}
