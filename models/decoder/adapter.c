/* Writes and reads LoRA adapters as peft's folder. */
#include "models/decoder/decoder.h"

#include "autodiff/variable.h"
#include "data/tokenizer/files.h"
#include "io/safetensors/base.h"
#include "io/safetensors/writer.h"

#include <math.h>

#define DOWN_SUFFIX ".lora_A.weight"

static void note_adapter(const char *name, neap_tensor weight, const struct linear *linear,
                         void *found) {
    *(bool *)found |= linear && linear->adapter.up;
}

bool has_adapters(const neap_lm *lm) {
    bool found = false;
    visit_model_weights(lm, note_adapter, &found);
    return found;
}

bool departs_from_base(const neap_lm *lm, neap_tensor weight) {
    const struct tensor *x = resolve(weight, "an adapter");
    return lm->has_loaded_base ? !is_base_weight(x) : variable_settings_of(x).is_trainable;
}

struct saving {
    neap_ctx *ctx;
    const neap_lm *lm;
    struct writer writer;
    json_t *config, *whole_modules; /* the second as the keys of an object */
};

/* The name without its last part, such as ".weight". */
static struct file_path module_of(const char *name) {
    struct file_path module;
    (void)snprintf(module.text, sizeof module.text, "%.*s", (int)(strrchr(name, '.') - name), name);
    return module;
}

static void add_tensor(struct saving *saving, const char *name, const char *suffix, neap_tensor x) {
    char key[2 * PATH_MAX];
    (void)snprintf(key, sizeof key, PEFT_PREFIX "%s%s", name, suffix);
    writer_add_tensor(&saving->writer, key, (struct written){x, true, NULL, false});
}

/* The first adapter's rank and alpha are the config's own, and any others go in its patterns. */
static void put_setting(struct saving *saving, const char *key, const char *patterns,
                        const char *module, json_t *value) {
    if (!member_of(saving->config, key))
        json_put(saving->ctx, saving->config, key, value);
    else if (!json_equal(member_of(saving->config, key), value))
        json_put(saving->ctx, member_of(saving->config, patterns), module, value);
    else
        json_decref(value);
}

static void add_adapter(const char *name, neap_tensor weight, const struct linear *linear,
                        void *user) {
    struct saving *saving = user;
    struct file_path module = module_of(name);
    bool departs = departs_from_base(saving->lm, weight);
    if (departs)
        json_put(saving->ctx, saving->whole_modules, module.text, json_true());
    if (!linear || !linear->adapter.up)
        return;
    const struct adapter *adapter = &linear->adapter;
    int64_t rank = linear_of(adapter->down)->out;
    double alpha = adapter->scale * (double)rank;
    put_setting(saving, "r", "rank_pattern", module.text, json_integer(rank));
    put_setting(saving, "lora_alpha", "alpha_pattern", module.text,
                alpha == floor(alpha) && alpha < INT32_MAX ? json_integer((json_int_t)alpha)
                                                           : json_real(alpha));
    json_put(saving->ctx, saving->config, "lora_dropout", json_real(adapter->dropout));
    json_add(saving->ctx, member_of(saving->config, "target_modules"), json_string(module.text));
    add_tensor(saving, module.text, DOWN_SUFFIX, linear_of(adapter->down)->weight);
    add_tensor(saving, module.text, ".lora_B.weight", linear_of(adapter->up)->weight);
}

static bool is_adapted(const struct saving *saving, const char *module) {
    const json_t *targets = member_of(saving->config, "target_modules");
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (string_is(json_as_string(json_array_get(targets, i)), module))
            return true;
    return false;
}

/* peft keeps whole modules, but for those that have an adapter. */
static void add_trained(const char *name, neap_tensor weight, const struct linear *linear,
                        void *user) {
    struct saving *saving = user;
    struct file_path module = module_of(name);
    const json_t *mark = member_of(saving->whole_modules, module.text);
    if (mark && is_adapted(saving, module.text)) {
        char suffix[NAME_MAX];
        (void)snprintf(suffix, sizeof suffix, ".base_layer%s", strrchr(name, '.'));
        if (departs_from_base(saving->lm, weight))
            add_tensor(saving, module.text, suffix, weight);
    } else if (mark) {
        add_tensor(saving, name, "", weight);
        if (strcmp(strrchr(name, '.'), ".weight") == 0)
            json_add(saving->ctx, member_of(saving->config, "modules_to_save"),
                     json_string(module.text));
    }
}

neap_status neap_save_adapter(neap_lm *lm, const char *folder) {
    neap_ctx *ctx = pretrained_context(lm);
    if (ctx && !has_adapters(lm))
        fail(ctx, NEAP_ERROR_ARGUMENT, "this model has no adapters to save: see neap_add_lora");
    if (!is_healthy(ctx) || !make_folder(ctx, folder))
        return lm_status(lm);
    const struct architecture *shape = &lm->base->shape;
    struct file_path path = path_within(folder, NEAP_ADAPTER_WEIGHTS_NAME);
    struct saving saving = {
        ctx, lm, .whole_modules = json_object(),
        .config = json_pack("{ss ss ss sb s[] s[] s{} s{}}", "peft_type", "LORA", "task_type",
                            "CAUSAL_LM", "bias", "none", "fan_in_fan_out", is_gpt2(shape->family),
                            "target_modules", "modules_to_save", "rank_pattern", "alpha_pattern")};
    (void)json_object_set_new(saving.config, "base_model_name_or_path", json_string(lm->base_path));
    if (writer_begin(&saving.writer, ctx, path.text)) {
        visit_model_weights(lm, add_adapter, &saving);
        visit_model_weights(lm, add_trained, &saving);
    }
    if (json_array_size(member_of(saving.config, "modules_to_save")) == 0)
        (void)json_object_del(saving.config, "modules_to_save");
    if (shape->is_tied && departs_from_base(lm, lm->head_weight)) {
        json_put(ctx, saving.config, "ensure_weight_tying", json_true());
        add_tensor(&saving, HEAD_NAME, "", lm->head_weight);
    }
    if (writer_finish(&saving.writer, REPLACE_LINK) == NEAP_OK)
        json_save(ctx, path_within(folder, ADAPTER_CONFIG_NAME).text, saving.config, true);
    json_decref(saving.config);
    json_decref(saving.whole_modules);
    return neap_error(ctx);
}

static bool is_in_use(const json_t *value) {
    return value && !json_is_false(value) &&
           !((json_is_object(value) || json_is_array(value)) &&
             json_object_size(value) + json_array_size(value) == 0);
}

bool read_adapter_config(struct document *config) {
    static const char *const variants[] = {"use_dora",
                                           "lora_bias",
                                           "use_qalora",
                                           "layer_replication",
                                           "target_parameters",
                                           "arrow_config",
                                           "alora_invocation_tokens",
                                           "trainable_token_indices"};
    if (!document_read(config, MOST_CONFIG_BYTES))
        return false;
    struct string type = string_member(config->json, "peft_type");
    struct string start = string_member(config->json, "init_lora_weights");
    if (type.length > 0 && !string_is(type, "LORA"))
        return FAIL_FILE(config, "is an adapter of the type %.*s, and neap reads only LORA",
                         SHOWN(type));
    if (start.length > 0 && !string_is(start, "gaussian") && !string_is(start, "eva") &&
        !string_is(start, "orthogonal"))
        return FAIL_FILE(config, "has init_lora_weights '%.*s', which changes the base model too",
                         SHOWN(start));
    for (int i = 0; i < COUNT_OF(variants); i++)
        if (is_in_use(member_of(config->json, variants[i])))
            return FAIL_FILE(config, "has %s, which neap cannot follow", variants[i]);
    return true;
}

/* A key of alpha_pattern is a regular expression for the name's end. Only plain ones are read. */
double adapter_alpha(const struct document *config, const char *module, int64_t rank) {
    double alpha = 0;
    read_positive(config, config->json, "lora_alpha", NAN, &alpha);
    const char *key;
    json_t *value, *patterns = member_of(config->json, "alpha_pattern");
    json_object_foreach(patterns, key, value) {
        const char *end =
            module + strlen(module) - (strlen(key) <= strlen(module) ? strlen(key) : 0);
        if (strpbrk(key, "^$*+?[](){}|\\"))
            FAIL_FILE(config,
                      "has the expression '%.80s' in its alpha_pattern, where neap reads names",
                      key);
        if (strcmp(end, key) == 0 && (end == module || end[-1] == '.') &&
            read_positive(config, patterns, key, NAN, &alpha))
            break;
    }
    return flag_member(config->json, "use_rslora", false) ? alpha * sqrt((double)rank) : alpha;
}

static bool strip_peft_names(struct reader *file) {
    static const char inner[] = ".base_layer";
    for (int64_t i = 0; i < file->header.entry_count; i++) {
        struct entry *entry = &file->header.entries[i];
        char *name = entry->name, *wrapped = strstr(name, inner);
        if (wrapped)
            memmove(wrapped, wrapped + strlen(inner), strlen(wrapped + strlen(inner)) + 1);
        if (starts_with(string_of(name), string_of(PEFT_PREFIX)))
            memmove(name, name + strlen(PEFT_PREFIX), strlen(name + strlen(PEFT_PREFIX)) + 1);
    }
    return reader_sort(file);
}

struct loading {
    struct reader file;
    struct document config; /* without JSON for a checkpoint, which has its own scales */
    neap_layer *top;
};

static void prepare_weight(const char *name, neap_tensor weight, const struct linear *linear,
                           void *user) {
    struct loading *loading = user;
    struct file_path module = module_of(name);
    char down_name[2 * PATH_MAX];
    (void)snprintf(down_name, sizeof down_name, "%s" DOWN_SUFFIX, module.text);
    const struct entry *down = linear ? reader_find(&loading->file, down_name) : NULL;
    neap_set_trainable(weight, false);
    if (reader_find(&loading->file, name)) /* its format could round the training away */
        neap_set_format(weight, NEAP_FORMAT_PLAIN);
    if (!down || down->shape.rank != 2)
        return;
    int64_t rank = down->shape.dims[0];
    double alpha = loading->config.json ? adapter_alpha(&loading->config, module.text, rank) : 0;
    if (!shape_equal(down->shape, NEAP_SHAPE(rank, linear->in)) || rank < 1)
        FAIL_FILE(&loading->file.header, "%s is %s, which does not fit this model", down_name,
                  SHAPE_TEXT(down->shape));
    neap_add_lora(neap_child(loading->top, module.text), rank, .alpha = alpha, .freeze = false);
}

static void require_factors(const char *name, neap_mismatch mismatch, void *user) {
    const struct loading *loading = user;
    if (mismatch == NEAP_MISSING && strstr(name, ".lora_"))
        FAIL_FILE(&loading->file.header, "lacks %s", name);
}

static void load_adapter(neap_lm *lm, struct loading *loading) {
    bool is_tied = lm->base->shape.is_tied;
    const struct part_names *names = lm->base->shape.family->names;
    const char *table = model_format(lm->module->ctx, "%s.%s.weight", names->body, names->tokens);
    const struct entry *head = reader_find(&loading->file, HEAD_NAME),
                       *own = reader_find(&loading->file, table);
    if (is_tied && (head || own) && loading->config.json &&
        !(head && own && reader_compare(&loading->file, head, own)))
        FAIL_FILE(&loading->file.header, "unties the embedding and lm_head, which this model ties");
    visit_model_weights(lm, prepare_weight, loading);
    neap_load_options options = *NEAP_LOAD_OPTIONS();
    options.allow_missing = true;
    options.ignore = is_tied ? HEAD_NAME : NULL;
    options.report = require_factors;
    options.user = loading;
    if (is_healthy(lm->module->ctx) && check_base(lm->module, &loading->file))
        load_from(lm->module, &loading->file, &options, false);
}

neap_status neap_load_adapter(neap_lm *lm, const char *path) {
    neap_ctx *ctx = pretrained_context(lm);
    if (!ctx || !can_use_path(ctx, path))
        return lm_status(lm);
    struct file_path config = path_within(path, ADAPTER_CONFIG_NAME);
    struct file_path weights = path_within(path, NEAP_ADAPTER_WEIGHTS_NAME);
    struct loading loading = {.config = {ctx, config.text, NULL}, .top = lm->module};
    bool is_folder = is_directory(path);
    if (is_folder)
        read_adapter_config(&loading.config);
    if (reader_open(&loading.file, ctx, is_folder ? weights.text : path) && !is_folder &&
        !header_note(&loading.file.header, "", BASE_KEY))
        fail_at(ctx, path, NEAP_ERROR_FILE,
                "is neither an adapter's folder nor a checkpoint of one");
    if (is_healthy(ctx) && strip_peft_names(&loading.file))
        load_adapter(lm, &loading);
    if (is_folder && !has_adapters(lm))
        fail_at(ctx, weights.text, NEAP_ERROR_FILE, "has no adapter for any layer of this model");
    reader_close(&loading.file);
    json_decref(loading.config.json);
    return neap_error(ctx);
}
