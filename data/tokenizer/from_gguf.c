/* Writes the tokenizer in a GGUF file's metadata as a tokenizer.json. */
#include "data/tokenizer/files.h"

#include "data/tokenizer/bpe.h"
#include "io/text/utf8.h"
#include "runtime/context.h"

#include <stdlib.h>

#define ANY_CASE_ENDINGS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define BEFORE_WORD "[^\\r\\n\\p{L}\\p{N}]?"
#define SIGNS(trailing) "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n" trailing "]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PLAIN_WORDS ANY_CASE_ENDINGS "|" BEFORE_WORD "\\p{L}+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(ending) \
    BEFORE_WORD UPPER "*" LOWER "+" ending "|" BEFORE_WORD UPPER "+" LOWER "*" ending

const struct named_pipeline named_pipelines[] = {
    {.name = "gpt-2"},
    {.name = "smollm", .splits_digits = true},
    {"llama-bpe", PLAIN_WORDS "|\\p{N}{1,3}" SIGNS(""), .ignores_merges = true},
    {"smaug-bpe", PLAIN_WORDS "|\\p{N}{1,3}" SIGNS(""), .ignores_merges = false},
    {"dbrx", PLAIN_WORDS "|\\p{N}{1,3}" SIGNS(""), .ignores_merges = false},
    {"qwen2", PLAIN_WORDS "|\\p{N}" SIGNS(""), .is_nfc = true},
    {"deepseek-r1-qwen", PLAIN_WORDS "|\\p{N}" SIGNS(""), .is_nfc = true},
    {"gpt-4o", CASED_WORDS(ANY_CASE_ENDINGS "?") "|\\p{N}{1,3}" SIGNS("/"),
     .ignores_merges = false},
    {"tekken", CASED_WORDS("") "|\\p{N}" SIGNS("/"), .ignores_merges = true},
    {0}};

struct conversion {
    neap_ctx *ctx;
    struct tokenizer_files *files;
    const json_t *metadata, *tokens;
    json_t *vocabulary, *merges, *added;
};

/* GGUF cannot say which tokens take the white space after them. Phi-3's do, as llama.cpp knows. */
static bool strips_right(const struct conversion *job, struct string token) {
    return string_is(string_member(job->metadata, "general.architecture"), "phi3") &&
           string_is(string_member(job->metadata, "tokenizer.ggml.model"), "llama") &&
           !string_is(token, "<unk>") && !string_is(token, "<s>") &&
           !string_is(token, "<|endoftext|>");
}

static bool add_tokens(const struct conversion *job) {
    const json_t *types = member_of(job->metadata, "tokenizer.ggml.token_type");
    for (size_t id = 0; id < json_array_size(job->tokens) && is_healthy(job->ctx); id++) {
        json_t *token = json_array_get(job->tokens, id);
        struct string text = json_as_string(token);
        json_int_t type = json_integer_value(json_array_get(types, id));
        if (!json_is_string(token) || utf8_valid_length(text.at, text.length) < text.length)
            return FAIL_FILE(&job->files->tokenizer, "token %zu is not UTF-8 text", id);
        if (strlen(text.at) == text.length) /* as a key must be */
            json_put(job->ctx, job->vocabulary, text.at, json_integer((json_int_t)id));
        if (type == UNKNOWN_TOKEN || type == CONTROL_TOKEN || type == USER_TOKEN)
            json_add(job->ctx, job->added,
                     json_pack("{sI sO sb sb sb sb sb}", "id", (json_int_t)id, "content", token,
                               "single_word", false, "lstrip", false, "rstrip",
                               strips_right(job, text), "normalized", false, "special",
                               type != USER_TOKEN));
    }
    return is_healthy(job->ctx);
}

struct scored {
    double score;
    size_t id;
};

static int compare_scores(const void *left, const void *right) {
    const struct scored *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static void add_merges_into(const struct conversion *job, struct string token) {
    char left[BYTE_COUNT];
    for (size_t cut = 1; cut < token.length && cut < sizeof left; cut++) {
        left[cut - 1] = token.at[cut - 1];
        left[cut] = '\0';
        if (member_of(job->vocabulary, left) && member_of(job->vocabulary, token.at + cut))
            json_add(job->ctx, job->merges, json_pack("[ss]", left, token.at + cut));
    }
}

/* SentencePiece joins the neighbours that make the token with the best score. So each way of
 * cutting a token in two is a merge, in the order of those scores. */
static void derive_merges(const struct conversion *job) {
    const json_t *scores = member_of(job->metadata, "tokenizer.ggml.scores");
    const json_t *types = member_of(job->metadata, "tokenizer.ggml.token_type");
    size_t count = json_array_size(job->tokens);
    struct scored *order = host_allocate(job->ctx, count, sizeof *order);
    if (!order)
        return;
    for (size_t id = 0; id < count; id++)
        order[id] = (struct scored){json_number_value(json_array_get(scores, id)), id};
    qsort(order, count, sizeof *order, compare_scores);
    for (size_t i = 0; i < count; i++)
        if (json_integer_value(json_array_get(types, order[i].id)) <= NORMAL_TOKEN)
            add_merges_into(job, json_as_string(json_array_get(job->tokens, order[i].id)));
    free(order);
}

static json_t *replacing(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static json_t *as_sentencepiece(const struct conversion *job) {
    derive_merges(job);
    bool has_prefix = flag_member(job->metadata, "tokenizer.ggml.add_space_prefix", true);
    json_t *normalizer = replacing(" ", SPACE_MARK);
    if (has_prefix)
        normalizer = json_pack("{ss s[{ss ss} o]}", "type", "Sequence", "normalizers", "type",
                               "Prepend", "prepend", SPACE_MARK, normalizer);
    return json_pack("{so s{ss s[o {ss} {ss} {ss ss si si}]} s{ss sb sb sO*}}", "normalizer",
                     normalizer, "decoder", "type", "Sequence", "decoders",
                     replacing(SPACE_MARK, " "), "type", "ByteFallback", "type", "Fuse", "type",
                     "Strip", "content", " ", "start", has_prefix, "stop", 0, "model", "type",
                     "BPE", "byte_fallback", true, "fuse_unk", true, "unk_token",
                     member_of(job->files->config, "unk_token"));
}

static json_t *byte_level(bool uses_regex) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", uses_regex);
}

static json_t *as_byte_level(const struct conversion *job) {
    struct string name = string_member(job->metadata, "tokenizer.ggml.pre");
    const struct named_pipeline *row = named_pipelines;
    while (row->name && !string_is(name, row->name))
        row++;
    json_t *merges = member_of(job->metadata, "tokenizer.ggml.merges");
    if (!row->name)
        FAIL_FILE(&job->files->tokenizer, "has the pre-tokenizer '%.*s', which neap lacks",
                  SHOWN(name));
    else if (json_is_array(merges))
        json_check(job->ctx, json_array_extend(job->merges, merges));
    json_t *steps = json_array();
    if (row->splits_digits)
        json_add(job->ctx, steps,
                 json_pack("{ss sb}", "type", "Digits", "individual_digits", true));
    if (row->pattern)
        json_add(job->ctx, steps,
                 json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex", row->pattern,
                           "behavior", "Isolated", "invert", false));
    json_add(job->ctx, steps, byte_level(!row->pattern));
    return json_pack("{so s{ss so} so s{ss sb}}", "normalizer",
                     row->is_nfc ? json_pack("{ss}", "type", "NFC") : json_null(), "pre_tokenizer",
                     "type", "Sequence", "pretokenizers", steps, "decoder", byte_level(true),
                     "model", "type", "BPE", "ignore_merges", row->ignores_merges);
}

/* The token that a key such as "tokenizer.ggml.bos_token_id" gives the id of, or NULL. */
static json_t *token_named(const struct conversion *job, const char *key) {
    const json_t *id = member_of(job->metadata, key);
    return json_is_integer(id) ? json_array_get(job->tokens, (size_t)json_integer_value(id)) : NULL;
}

static void fill_config(const struct conversion *job) {
    static const char *const keys[][2] = {{"tokenizer.ggml.bos_token_id", "bos_token"},
                                          {"tokenizer.ggml.eos_token_id", "eos_token"},
                                          {"tokenizer.ggml.unknown_token_id", "unk_token"},
                                          {"tokenizer.ggml.padding_token_id", "pad_token"},
                                          {"tokenizer.ggml.eot_token_id", NULL},
                                          {"tokenizer.ggml.eom_token_id", NULL}};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        json_t *token = token_named(job, keys[i][0]);
        if (token && keys[i][1])
            json_put(job->ctx, job->files->config, keys[i][1], json_incref(token));
        if (token && strstr(keys[i][0], ".eo"))
            json_add(job->ctx, job->files->stop_ids,
                     json_incref(member_of(job->metadata, keys[i][0])));
    }
    struct string template = string_member(job->metadata, "tokenizer.chat_template");
    if (utf8_valid_length(template.at, template.length) < template.length)
        FAIL_FILE(&job->files->tokenizer, "has a chat template that is not UTF-8 text");
    else if (template.length > 0)
        json_put(job->ctx, job->files->config, "chat_template",
                 json_stringn(template.at, template.length));
}

static json_t *starting_with(const char *token, json_t *id) {
    json_t *start = json_pack("{s{ss si}}", "SpecialToken", "id", token, "type_id", 0);
    json_t *text = json_pack("{s{ss si}}", "Sequence", "id", "A", "type_id", 0);
    return json_pack("{ss s[OO] s[oo{s{ss si}}] s{s{ss s[O] s[s]}}}", "type", "TemplateProcessing",
                     "single", start, text, "pair", start, text, "Sequence", "id", "B", "type_id",
                     1, "special_tokens", token, "id", token, "ids", id, "tokens", token);
}

static void fill_tokenizer(const struct conversion *job, bool is_sentencepiece) {
    neap_ctx *ctx = job->ctx;
    json_t *json = job->files->tokenizer.json =
        (is_sentencepiece ? as_sentencepiece : as_byte_level)(job);
    json_put(ctx, member_of(json, "model"), "vocab", json_incref(job->vocabulary));
    json_put(ctx, member_of(json, "model"), "merges", json_incref(job->merges));
    json_put(ctx, json, "added_tokens", json_incref(job->added));
    const json_t *start = member_of(job->files->config, "bos_token");
    bool is_usual =
        is_sentencepiece || flag_member(member_of(json, "model"), "ignore_merges", false);
    if (start && flag_member(job->metadata, "tokenizer.ggml.add_bos_token", is_usual))
        json_put(ctx, json, "post_processor",
                 starting_with(json_string_value(start),
                               member_of(job->metadata, "tokenizer.ggml.bos_token_id")));
}

bool tokenizer_from_gguf(struct tokenizer_files *files, const json_t *metadata) {
    struct string model = string_member(metadata, "tokenizer.ggml.model");
    struct conversion job = {files->tokenizer.ctx,
                             files,
                             metadata,
                             member_of(metadata, "tokenizer.ggml.tokens"),
                             json_object(),
                             json_array(),
                             json_array()};
    if (json_array_size(job.tokens) == 0)
        FAIL_FILE(&files->tokenizer, "has no tokenizer");
    else if (!string_is(model, "llama") && !string_is(model, "gpt2"))
        FAIL_FILE(&files->tokenizer, "has a tokenizer of the kind '%.*s', and neap reads only BPE",
                  SHOWN(model));
    else if (add_tokens(&job))
        fill_config(&job);
    if (is_healthy(job.ctx))
        fill_tokenizer(&job, string_is(model, "llama"));
    json_decref(job.vocabulary);
    json_decref(job.merges);
    json_decref(job.added);
    return is_healthy(job.ctx);
}
