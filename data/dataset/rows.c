/* Reads rows of JSON one at a time, from JSON Lines or an array, and turns each into tokens. */
#include "data/dataset/dataset.h"

#include "data/tokenizer/chat.h"
#include "io/text/decoder.h"
#include "neap/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

static int next_byte(struct dataset *dataset) {
    int byte = getc_unlocked(dataset->file);
    dataset->next.offset += byte != EOF;
    dataset->next.line += byte == '\n';
    if (byte == EOF && ferror(dataset->file))
        fail_errno(dataset->ctx, dataset->path, "read");
    return byte;
}

/* Byte-order marks too, because joining files leaves them in the middle. */
static int skip_separators(struct dataset *dataset) {
    int byte;
    while ((byte = next_byte(dataset)) > 0 && strchr(" \t\r\n,[]" BYTE_ORDER_MARK, byte))
        dataset->open_arrays += (byte == '[') - (byte == ']');
    return byte;
}

/* Up to the brace that closes the first one. Jansson is left to say what is wrong with a row that
 * is cut off, by the end of the file or by that of a line inside a string. */
static bool read_object(struct dataset *dataset) {
    bool is_quoted = false, is_escaped = false;
    dataset->raw.length = 0;
    for (int byte = '{', depth = 0; byte != EOF; byte = next_byte(dataset)) {
        if (dataset->raw.length == MOST_ROW_BYTES ||
            !bytes_append(dataset->ctx, &dataset->raw, &(char){(char)byte}, 1))
            return false;
        is_quoted ^= byte == '"' && !is_escaped;
        is_escaped = is_quoted && byte == '\\' && !is_escaped;
        depth += is_quoted ? 0 : (byte == '{') - (byte == '}');
        if (depth == 0 || (is_quoted && byte == '\n'))
            break;
    }
    return true;
}

/* Of the row that was read, which may be cut off. */
static bool is_json(const struct dataset *dataset) {
    json_error_t error;
    struct string text = string_in(&dataset->raw);
    errno = 0;
    json_t *json =
        json_loadb(text.at, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    json_decref(json);
    return json || (json_check(dataset->ctx, errno == ENOMEM) &&
                    json_error_code(&error) == json_error_premature_end_of_input);
}

bool read_row(struct dataset *dataset, int64_t *line) {
    int byte = skip_separators(dataset);
    *line = dataset->next.line;
    if (byte == EOF)
        return false;
    if (byte != '{')
        return FAIL_FILE(dataset, "line %" PRId64 " is not a JSON object", *line);
    if (!read_object(dataset) && is_json(dataset))
        FAIL_FILE(dataset,
                  "line %" PRId64 " starts a row that is longer than the limit of %d bytes", *line,
                  MOST_ROW_BYTES);
    dataset->next.before++;
    return is_healthy(dataset->ctx);
}

/* An object whose first key is followed by a colon, at the start or in an array. */
bool looks_like_rows(struct dataset *dataset) {
    int byte = skip_separators(dataset);
    if (byte != '{')
        return false;
    read_object(dataset);
    return is_healthy(dataset->ctx) && is_json(dataset) &&
           memchr(dataset->raw.at, ':', dataset->raw.length);
}

struct row {
    neap_ctx *ctx;
    const char *path; /* with the line */
    const json_t *json;
    struct conversation conversation;
};

static void add_turn(struct row *row, const char *role, struct string content) {
    json_add(row->ctx, row->conversation.messages,
             json_pack("{ss ss%}", "role", role, "content", content.at, content.length));
}

/* A string, or a list of parts that are all text. A call of a tool may have none. */
static json_t *content_of(const struct row *row, const json_t *message, size_t turn) {
    json_t *content = member_of(message, member_of(message, "value") ? "value" : "content");
    if (json_is_string(content))
        return json_incref(content);
    bool is_text = json_is_array(content) || (!content && member_of(message, "tool_calls"));
    struct bytes text = {0};
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = member_of(json_array_get(content, i), "text");
        is_text &= json_is_string(part);
        bytes_append(row->ctx, &text, json_as_string(part).at, json_as_string(part).length);
    }
    if (!is_text)
        FAIL_FILE(row, "turn %zu has no content that is text", turn + 1);
    content = json_stringn(string_in(&text).at, text.length);
    free(text.at);
    return content;
}

static const char *role_of(const struct row *row, const json_t *message, size_t turn) {
    static const char *const roles[][2] = {
        {"system", "system"}, {"user", "user"},           {"assistant", "assistant"},
        {"tool", "tool"},     {"developer", "developer"}, {"ipython", "ipython"},
        {"human", "user"},    {"gpt", "assistant"},       {"chatgpt", "assistant"},
        {"bot", "assistant"}, {"model", "assistant"},     {"observation", "tool"}};
    struct string role = string_member(message, member_of(message, "role") ? "role" : "from");
    for (int i = 0; i < COUNT_OF(roles); i++)
        if (strcasecmp(role.at, roles[i][0]) == 0)
            return roles[i][1];
    if (role.length == 0)
        FAIL_FILE(row, "turn %zu has no role", turn + 1);
    else
        FAIL_FILE(row, "turn %zu has the role '%.*s', which is not system, user, assistant or tool",
                  turn + 1, SHOWN(role));
    return "";
}

/* With their other members, such as tool_calls, which a template may use. */
static void add_messages(struct row *row, const char *key) {
    const json_t *messages = member_of(row->json, key);
    if (!json_is_array(messages))
        FAIL_FILE(row, "\"%s\" is not a list of turns", key);
    for (size_t i = 0; i < json_array_size(messages) && is_healthy(row->ctx); i++) {
        json_t *given = json_array_get(messages, i);
        const char *role = role_of(row, given, i);
        json_t *message = json_pack("{ss so}", "role", role, "content", content_of(row, given, i));
        if (is_healthy(row->ctx))
            json_check(row->ctx, json_object_update_missing(message, given));
        json_add(row->ctx, row->conversation.messages, message);
    }
}

static struct string text_in(const struct row *row, const char *key) {
    if (!json_is_string(member_of(row->json, key)))
        FAIL_FILE(row, member_of(row->json, key) ? "\"%s\" is not a string" : "has no \"%s\"", key);
    return string_member(row->json, key);
}

static void add_part(struct row *row, const char *key, const char *role) {
    row->conversation.first_answer = json_array_size(row->conversation.messages);
    if (json_is_array(member_of(row->json, key)))
        add_messages(row, key);
    else
        add_turn(row, role, text_in(row, key));
}

/* Alpaca's instruction, and its input if there is one. */
static void add_instruction(struct row *row, bool has_template) {
    struct bytes text = {0};
    struct string parts[] = {text_in(row, "instruction"),
                             member_of(row->json, "input") ? text_in(row, "input") : string_of("")};
    const json_t *history = member_of(row->json, "history");
    for (size_t i = 0; i < 2 * json_array_size(history); i++)
        add_turn(row, i % 2 ? "assistant" : "user",
                 json_as_string(json_array_get(json_array_get(history, i / 2), i % 2)));
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (parts[i].length > 0 && bytes_append(row->ctx, &text, parts[i].at, parts[i].length))
            bytes_append(row->ctx, &text, "\n\n", 2);
    text.length -= has_template && text.length >= 2 ? 2 : 0;
    add_turn(row, "user", string_in(&text));
    add_turn(row, "assistant", text_in(row, "output"));
    free(text.at);
}

/* Returns whether it is text to be joined as it is, and no conversation. */
static bool gather_turns(struct row *row, bool has_template) {
    const json_t *json = row->json;
    const char *list = member_of(json, "messages") ? "messages" : "conversations";
    if (string_member(json, "system").length > 0 && !member_of(json, "messages") &&
        !member_of(json, "text"))
        add_turn(row, "system", string_member(json, "system"));
    if (member_of(json, list)) {
        add_messages(row, list);
        return false;
    }
    if (member_of(json, "completion") || (member_of(json, "prompt") && !member_of(json, "text") &&
                                          !member_of(json, "instruction"))) {
        add_part(row, "prompt", "user");
        add_part(row, "completion", "assistant");
    } else if (member_of(json, "instruction")) {
        add_instruction(row, has_template);
    } else if (member_of(json, "text")) {
        add_turn(row, "user", string_of(""));
        add_turn(row, "assistant", text_in(row, "text"));
        return true;
    } else {
        FAIL_FILE(row,
                  "has none of \"messages\", \"conversations\", \"prompt\" and \"completion\", "
                  "\"instruction\" and \"output\", or \"text\"");
    }
    return !has_template && json_array_size(row->conversation.messages) == 2;
}

static struct string content_at(const struct row *row, size_t turn) {
    return string_member(json_array_get(row->conversation.messages, turn), "content");
}

static void encode_turns(struct row *row, neap_tokenizer *tokenizer) {
    bool is_joined = gather_turns(row, member_of(tokenizer->config, "chat_template") != NULL);
    if (!is_healthy(row->ctx))
        return;
    if (!is_joined)
        encode_answers(tokenizer, row->conversation);
    else if (encode_completion(tokenizer, content_at(row, 0), content_at(row, 1)) &&
             !memchr(tokenizer->result.counted.at, true, tokenizer->result.counted.length))
        FAIL_FILE(row, "has no text to learn from");
}

bool encode_row(struct dataset *dataset, int64_t line, uint64_t *fingerprint) {
    char occasion[PATH_MAX];
    (void)snprintf(occasion, sizeof occasion, "%s: line %" PRId64, dataset->path, line);
    struct document document = {dataset->ctx, occasion, NULL};
    if (!document_parse(&document, string_in(&dataset->raw), line))
        return false;
    json_t *tools = member_of(document.json, "tools");
    struct row row = {dataset->ctx,
                      occasion,
                      document.json,
                      {json_array(), json_array_size(tools) > 0 ? tools : NULL, 0, occasion}};
    encode_turns(&row, dataset->tokenizer);
    /* Not of the tokens, since a template may write today's date. */
    for (size_t turn = 0; turn < json_array_size(row.conversation.messages); turn++)
        *fingerprint = neap_fingerprint(*fingerprint, content_at(&row, turn).at,
                                        content_at(&row, turn).length);
    json_decref(row.conversation.messages);
    json_decref(document.json);
    return is_healthy(dataset->ctx);
}
