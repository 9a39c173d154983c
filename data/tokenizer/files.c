/* Gathers a tokenizer from the files of a folder. */
#include "data/tokenizer/files.h"

#include "data/template/template.h"
#include "io/gguf/gguf.h"
#include "io/text/utf8.h"
#include "neap/arrays.h"
#include "runtime/context.h"

#include <stdlib.h>

/* A new reference, or NULL if the folder lacks that file. */
static json_t *read_optional(neap_ctx *ctx, const char *folder, const char *name) {
    struct file_path path = path_within(folder, name);
    struct document file = {ctx, path.text, NULL};
    if (is_healthy(ctx) && path_exists(path.text))
        document_read(&file, MOST_CONFIG_BYTES);
    return file.json;
}

static void read_template(struct tokenizer_files *files, const char *path) {
    neap_ctx *ctx = files->tokenizer.ctx;
    const neap_array *text = neap_read_text(ctx, path, .max_bytes = MOST_TEMPLATE_BYTES);
    size_t length = text ? (size_t)text->shape.dims[0] : 0;
    if (text && (length == 0 || utf8_valid_length(text->elements, length) < length))
        fail_at(ctx, path, NEAP_ERROR_FILE, length ? "is not UTF-8 text" : "is empty");
    else if (text)
        json_put(ctx, files->config, "chat_template", json_stringn(text->elements, length));
    neap_array_release(text);
}

/* Older folders may have a list of templates, with names. */
static void choose_template(struct tokenizer_files *files, const json_t *config) {
    json_t *given = member_of(config, "chat_template"), *chosen = given;
    for (size_t i = 0; i < json_array_size(given); i++)
        if (string_is(string_member(json_array_get(given, i), "name"), "default"))
            chosen = member_of(json_array_get(given, i), "template");
    if (json_is_string(chosen))
        json_put(files->tokenizer.ctx, files->config, "chat_template", json_incref(chosen));
}

static void take_tokens(struct tokenizer_files *files, const json_t *config) {
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "pad_token"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        json_t *token = member_of(config, names[i]);
        token = json_is_object(token) ? member_of(token, "content") : token;
        if (json_is_string(token))
            json_put(files->tokenizer.ctx, files->config, names[i], json_incref(token));
    }
}

static void take_stop_ids(struct tokenizer_files *files, const json_t *config) {
    json_t *ids = member_of(config, "eos_token_id");
    if (json_is_array(ids))
        json_check(files->tokenizer.ctx, json_array_extend(files->stop_ids, ids));
    else if (ids)
        json_add(files->tokenizer.ctx, files->stop_ids, json_incref(ids));
}

static void read_folder(struct tokenizer_files *files, const char *folder) {
    static const char *const configs[] = {"special_tokens_map.json", TOKENIZER_CONFIG_NAME,
                                          "chat_template.json"};
    neap_ctx *ctx = files->tokenizer.ctx;
    if (!path_exists(files->tokenizer.path))
        fail_at(ctx, folder, NEAP_ERROR_FILE,
                "has no " TOKENIZER_NAME
                ": fetch it with the model, or have transformers write one "
                "with the tokenizer's save_pretrained");
    else
        document_read(&files->tokenizer, MOST_TOKENIZER_BYTES);
    for (int i = 0; i < COUNT_OF(configs); i++) {
        json_t *config = read_optional(ctx, folder, configs[i]);
        take_tokens(files, config);
        choose_template(files, config);
        json_decref(config);
    }
    if (path_exists(path_within(folder, TEMPLATE_NAME).text))
        read_template(files, path_within(folder, TEMPLATE_NAME).text);
    json_t *generation = read_optional(ctx, folder, GENERATION_CONFIG_NAME);
    generation = generation ? generation : read_optional(ctx, folder, "config.json");
    take_stop_ids(files, generation);
    json_decref(generation);
}

static void read_metadata(struct tokenizer_files *files) {
    json_t *metadata = gguf_read_metadata(files->tokenizer.ctx, files->tokenizer.path);
    if (metadata)
        tokenizer_from_gguf(files, metadata);
    json_decref(metadata);
}

bool tokenizer_files_read(struct tokenizer_files *files, neap_ctx *ctx, const char *path,
                          const char *template) {
    bool is_folder = is_directory(path);
    *files = (struct tokenizer_files){
        {ctx, host_duplicate(ctx, is_folder ? path_within(path, TOKENIZER_NAME).text : path), NULL},
        json_object(),
        json_array()};
    if (!files->tokenizer.path || !json_check(ctx, !files->config || !files->stop_ids))
        return false;
    if (is_folder)
        read_folder(files, path);
    else
        read_metadata(files);
    if (template)
        read_template(files, template);
    return is_healthy(ctx);
}

void tokenizer_files_free(struct tokenizer_files *files) {
    free((char *)files->tokenizer.path);
    json_decref(files->tokenizer.json);
    json_decref(files->config);
    json_decref(files->stop_ids);
}

static void add_start_ids(neap_ctx *ctx, const json_t *processor, json_t *ids) {
    const json_t *inner = member_of(processor, "processors"),
                 *parts = member_of(processor, "single");
    for (size_t i = 0; i < json_array_size(inner); i++)
        add_start_ids(ctx, json_array_get(inner, i), ids);
    const json_t *part;
    for (size_t i = 0; (part = member_of(json_array_get(parts, i), "SpecialToken")); i++) {
        const json_t *token =
            member_of(member_of(processor, "special_tokens"), string_member(part, "id").at);
        if (json_is_array(member_of(token, "ids")))
            json_check(ctx, json_array_extend(ids, member_of(token, "ids")));
    }
}

json_t *start_ids_of(const struct document *tokenizer) {
    json_t *ids = json_array();
    if (json_check(tokenizer->ctx, !ids))
        add_start_ids(tokenizer->ctx, member_of(tokenizer->json, "post_processor"), ids);
    return ids;
}
