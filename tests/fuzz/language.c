/* What comes with a language model: its tokenizer, its template, its GGUF file and conversations.
 * Each target replaces one file of a good model. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/tiny_decoder.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const files[][2] = {TINY_DECODER_FILES};
enum { FILE_COUNT = sizeof files / sizeof *files };

static char folder[] = "/tmp/neap-fuzz-XXXXXX";

static const char *in_folder(const char *name) {
    static char path[64];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static struct input input_of(const char *text) {
    return (struct input){(const uint8_t *)text, strlen(text)};
}

static void remove_folder(void) {
    for (int i = 0; i < FILE_COUNT; i++)
        (void)unlink(in_folder(files[i][0]));
    (void)rmdir(folder);
}

static const char *good_folder(void) {
    static bool is_made;
    if (!is_made) {
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
        for (int i = 0; i < FILE_COUNT; i++)
            write_seed(in_folder(files[i][0]), input_of(files[i][1]));
    }
    is_made = true;
    return folder;
}

static void check_tokens(neap_tokenizer *tokenizer, neap_tokens tokens) {
    for (int64_t i = 0; i < tokens.count; i++) {
        size_t count = 0;
        const char *bytes = neap_token_bytes(tokenizer, tokens.ids[i], &count);
        REQUIRE(tokens.ids[i] >= 0 && (count == 0 || strnlen(bytes, count) <= count));
    }
}

static void use_tokenizer(neap_tokenizer *tokenizer) {
    static const neap_turn turns[] = {{"user", " It's 123<s>\n\xC3\xA9"}, {"assistant", "ab b"}};
    check_tokens(tokenizer, neap_tokenize(tokenizer, turns[0].content, strlen(turns[0].content)));
    check_tokens(tokenizer, neap_tokenize_chat(tokenizer, turns, 1));
    neap_tokens tokens = neap_tokenize_chat(tokenizer, turns, 2);
    REQUIRE(tokens.count == 0 || memchr(tokens.counted, true, (size_t)tokens.count));
}

/* Whatever was wrong has a message, and is no lack of memory on a header's word. */
static void finish(neap_ctx *ctx) {
    REQUIRE(neap_error(ctx) != NEAP_ERROR_MEMORY && !neap_error(ctx) == !*neap_message(ctx));
    REQUIRE(neap_recover(ctx) == NEAP_OK);
    neap_close(ctx);
}

static void run_tokenizer(struct input input) {
    neap_ctx *ctx = open_small_context();
    const char *path = good_folder();
    write_seed(in_folder("tokenizer.json"), input);
    use_tokenizer(neap_open_tokenizer(ctx, path));
    finish(ctx);
}

static void write_tokenizers(neap_ctx *ctx) {
    write_seed("plain", LITERAL(TINY_TOKENIZER));
    /* clang-format off */
    write_seed("steps", LITERAL(JSON({
        "added_tokens": [{"id": 2, "content": "<end>", "special": true, "lstrip": true},
                         {"id": 5, "content": "It", "single_word": true, "normalized": true}],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "NFC"}, {"type": "Prepend", "prepend": "a"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": "\\p{L}+|\\s"}, "behavior": "Isolated"},
            {"type": "Digits", "individual_digits": true},
            {"type": "Metaspace", "replacement": "b", "prepend_scheme": "first"},
            {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}]},
        "model": {"type": "BPE", "ignore_merges": true, "unk_token": "a", "merges": [["a", "b"]],
                  "vocab": {"a": 0, "b": 1, "<end>": 2, "ab": 3, "<0x20>": 4}}})));
    /* clang-format on */
}

static void run_template(struct input input) {
    neap_ctx *ctx = open_small_context();
    use_tokenizer(neap_open_tokenizer(ctx, good_folder(), .chat_template = as_file(input)));
    finish(ctx);
}

static void write_templates(neap_ctx *ctx) {
    write_seed("plain", LITERAL(TINY_TEMPLATE));
    write_seed(
        "rich",
        LITERAL(
            "{%- macro f(x, y=2) -%}{{ x|trim ~ y * 1.5 }}{% endmacro %}{# c #}"
            "{% set n = namespace(a=[1, (2, 3)], d={'k': none}) %}{% set s %}a{% endset %}"
            "{% for m in messages[::-1]|reverse if m.role is not in ['x'] %}{% set n.a = n.a + [m] "
            "%}"
            "{% if loop.last and m['content'].startswith('a') %}{{ f(m.content.split(' ')[-1]) }}"
            "{% elif loop.index0 % 2 > 0 %}{% continue %}{% else %}{{ m|tojson(indent=1) }}{% "
            "endif %}"
            "{% generation %}{{ m.content.replace('a', s).strip() }}<end>{% endgeneration %}{% "
            "endfor %}"
            "{% for k, v in n.d.items() %}{{ k if v is defined else '07'|int // 2 }}{% endfor %}"
            "{{ messages|selectattr('role', 'equalto', 'user')|map(attribute='role')|join(',') }}"
            "{{ range(3)|list|length }}{{ strftime_now('%Y') }}{{ x|default('a')|upper }}"));
}

static void run_conversations(struct input input) {
    neap_ctx *ctx = open_small_context();
    neap_tokenizer *tokenizer = neap_open_tokenizer(ctx, good_folder());
    const neap_dataset *dataset = neap_open_dataset(tokenizer, as_file(input));
    for (int64_t i = 0; dataset && i < dataset->conversations; i++) {
        neap_tokens tokens = neap_read_conversation(dataset, i);
        REQUIRE(tokens.count > 0 && tokens.count <= dataset->longest);
        REQUIRE(memchr(tokens.counted, true, (size_t)tokens.count));
    }
    if (dataset && dataset->conversations == 0)
        REQUIRE(neap_read_tokens(dataset, 0, dataset->tokens).count == dataset->tokens);
    finish(ctx);
}

static void write_conversations(neap_ctx *ctx) {
    write_seed("lines", LITERAL("\xEF\xBB\xBF" TINY_CHAT "\r\n\r\n{\"text\": \"ab <end>\"}\n"));
    write_gzipped_seed("gzipped", LITERAL(TINY_CHAT));
    write_seed("prose", LITERAL("ab a\r\nb \xC3\xA9"));
    /* clang-format off */
    write_seed("forms", LITERAL(JSON([
        {"system": "b", "conversations": [{"from": "human", "value": [{"text": "a"}]},
                                          {"from": "gpt", "value": "b", "weight": 1}]},
        {"prompt": "a", "completion": "b", "tools": [{}]},
        {"instruction": "a", "input": "b", "output": "a", "history": [["a", "b"]]}])));
    /* clang-format on */
}

static void run_gguf(struct input input) {
    neap_ctx *ctx = open_small_context();
    const char *path = as_file(input);
    use_tokenizer(neap_open_tokenizer(ctx, path));
    finish(ctx);
    ctx = open_small_context();
    const neap_pretrained *model = neap_open_pretrained(ctx, path);
    if (model && model->depth <= 4) /* more would only be slow */
        neap_load_pretrained(neap_build_pretrained(neap_root(ctx), model), .allow_missing = true);
    REQUIRE(neap_recover(ctx) == NEAP_OK);
    neap_close(ctx);
}

static void write_gguf(neap_ctx *ctx) {
    const char *path = good_folder();
    write_seed(in_folder("config.json"),
               LITERAL("{\"model_type\": \"llama\", \"vocab_size\": 9, \"hidden_size\": 32, "
                       "\"intermediate_size\": 1, \"num_hidden_layers\": 1, \"head_dim\": 2, "
                       "\"num_attention_heads\": 1, \"tie_word_embeddings\": true}"));
    neap_lm *lm =
        neap_build_pretrained(neap_root(ctx), neap_open_pretrained(ctx, path), .frozen = NULL);
    neap_export_gguf(lm, "tiny", .converts = true, .format = NEAP_FORMAT_Q4_0);
}

const struct target tokenizer_target = {"tokenizer", write_tokenizers, run_tokenizer};
const struct target template_target = {"template", write_templates, run_template};
const struct target conversations_target = {"conversations", write_conversations,
                                            run_conversations};
const struct target gguf_target = {"gguf", write_gguf, run_gguf};
