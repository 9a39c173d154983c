/* A template does not say where its answers are. So each is found by rendering the conversation
 * again with that answer changed, which also serves a template that rewrites earlier turns. */
#include "data/tokenizer/chat.h"

#include "io/text/utf8.h"

#include <stdlib.h>

#define TEMPLATE_TITLE "the chat template"

/* Differs from any answer at both ends, and is no white space that a template would trim. */
#define STAND_IN "\1"

struct chat {
    neap_tokenizer *tokenizer;
    neap_ctx *ctx;
    const char *occasion;
    json_t *variables, *messages; /* with guards */
    struct string whole;
    bool is_trial; /* a failure to render is no error */
};

static json_t *guarded_string(const neap_tokenizer *tokenizer, struct string text) {
    struct bytes copy = {0};
    size_t done = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (!added_may_be_special(&tokenizer->special, substring(text, at, text.length)))
            continue;
        while (at + 1 < text.length && is_continuation(text.at[at + 1]))
            at++;
        bytes_append(tokenizer->ctx, &copy, text.at + done, at + 1 - done);
        bytes_append(tokenizer->ctx, &copy, (const char[]){GUARD}, 1);
        done = at + 1;
    }
    if (done > 0 && bytes_append(tokenizer->ctx, &copy, text.at + done, text.length - done))
        text = string_in(&copy);
    json_t *result = json_stringn_nocheck(text.at, text.length);
    free(copy.at);
    return result;
}

/* A new copy, in which no string can give a special token. */
static json_t *guarded(const neap_tokenizer *tokenizer, json_t *json) {
    if (json_is_string(json))
        return guarded_string(tokenizer, json_as_string(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json ? json_incref(json) : json_null();
    json_t *copy = json_is_array(json) ? json_array() : json_object(), *value;
    for (size_t i = 0; i < json_array_size(json); i++)
        json_add(tokenizer->ctx, copy, guarded(tokenizer, json_array_get(json, i)));
    const char *key;
    json_object_foreach(json, key, value) {
        json_t *name = strcmp(key, "content") == 0 ? json_string(key) /* which we look up */
                                                   : guarded_string(tokenizer, string_of(key));
        json_check(tokenizer->ctx, json_object_set_new_nocheck(copy, json_string_value(name),
                                                               guarded(tokenizer, value)));
        json_decref(name);
    }
    return copy;
}

static bool chat_open(struct chat *chat, neap_tokenizer *tokenizer, struct conversation given) {
    neap_ctx *ctx = tokenizer->ctx;
    *chat = (struct chat){.tokenizer = tokenizer, .ctx = ctx, .occasion = given.occasion};
    const json_t *source = member_of(tokenizer->config, "chat_template");
    if (!source)
        return fail_at(ctx, given.occasion, NEAP_ERROR_FILE,
                       "a conversation needs a chat template, and this model has none: use its "
                       "instruct version, or give it a template");
    if (json_array_size(given.messages) > MOST_TURNS)
        return fail_at(ctx, given.occasion, NEAP_ERROR_FILE, "has %zu turns, and the limit is %d",
                       json_array_size(given.messages), MOST_TURNS);
    if (!tokenizer->template)
        tokenizer->template = template_parse(ctx, TEMPLATE_TITLE, json_as_string(source), "");
    chat->messages = guarded(tokenizer, given.messages);
    chat->variables = json_pack("{so sn}", "tools", guarded(tokenizer, given.tools), "documents");
    return json_check(ctx,
                      !chat->messages || json_object_update(chat->variables, tokenizer->config)) &&
           is_healthy(ctx);
}

static bool chat_close(struct chat *chat) {
    json_decref(chat->variables);
    json_decref(chat->messages);
    return is_healthy(chat->ctx);
}

/* The first `count` turns. It has no address on failure. */
static struct string render_turns(const struct chat *chat, size_t count, bool prompts) {
    json_t *turns = json_array();
    for (size_t i = 0; i < count; i++)
        json_add(chat->ctx, turns, json_incref(json_array_get(chat->messages, i)));
    json_put(chat->ctx, chat->variables, "messages", turns);
    json_put(chat->ctx, chat->variables, "add_generation_prompt", json_boolean(prompts));
    if (!is_healthy(chat->ctx))
        return (struct string){0};
    return template_render(chat->tokenizer->template, chat->ctx, chat->variables,
                           chat->is_trial ? NULL : chat->occasion);
}

static bool encode_whole(struct chat *chat, bool prompts) {
    neap_tokenizer *tokenizer = chat->tokenizer;
    struct string text = render_turns(chat, json_array_size(chat->messages), prompts);
    tokenizer->rendered.length = 0;
    encoding_clear(&tokenizer->result);
    if (!text.at || !bytes_append(chat->ctx, &tokenizer->rendered, text.at, text.length))
        return false;
    chat->whole = string_in(&tokenizer->rendered);
    return tokenizer_encode(tokenizer, chat->whole, AT_START, true, &tokenizer->result);
}

struct stretch {
    size_t first, end;
};

/* Where the turn's content stands in the whole. False if the template leaves it out. */
static bool find_content(const struct chat *chat, size_t turn, struct stretch *found) {
    json_t *message = json_array_get(chat->messages, turn);
    json_t *content = json_incref(json_object_get(message, "content"));
    json_put(chat->ctx, message, "content", json_string(STAND_IN));
    struct string whole = chat->whole,
                  other = render_turns(chat, json_array_size(chat->messages), false);
    json_put(chat->ctx, message, "content", content);
    if (!other.at || same_string(whole, other))
        return false;
    size_t shorter = whole.length < other.length ? whole.length : other.length, first = 0, last = 0;
    while (first < shorter && whole.at[first] == other.at[first])
        first++;
    while (first + last < shorter &&
           whole.at[whole.length - 1 - last] == other.at[other.length - 1 - last])
        last++;
    *found = (struct stretch){first, whole.length - last};
    while (found->first > 0 && is_continuation(whole.at[found->first]))
        found->first--;
    while (is_continuation(whole.at[found->end]))
        found->end++;
    return true;
}

static const struct landmark *landmarks_of(const struct encoding *encoding, size_t *count) {
    *count = encoding->landmarks.length / sizeof(struct landmark);
    return (const struct landmark *)(const void *)encoding->landmarks.at;
}

/* How many of the result's tokens, from the `first`, the trial starts with. */
static size_t shared_tokens(const neap_tokenizer *tokenizer, size_t first) {
    const struct bytes *ids = &tokenizer->result.ids, *trial = &tokenizer->trial.ids;
    size_t count = 0;
    while (count < count_ids(trial) && first + count < count_ids(ids) &&
           ids_in(trial)[count] == ids_in(ids)[first + count])
        count++;
    return count;
}

/* The tokens before that byte, with or without one that straddles it. */
static size_t token_at(const struct chat *chat, size_t byte, bool rounds_up) {
    neap_tokenizer *tokenizer = chat->tokenizer;
    size_t count, token = 0, first = 0;
    const struct landmark *marks = landmarks_of(&tokenizer->result, &count);
    for (size_t i = 0; i < count && marks[i].end <= byte; i++) {
        token = marks[i].token + 1;
        first = marks[i].end;
    }
    encoding_clear(&tokenizer->trial);
    tokenizer_encode(tokenizer, substring(chat->whole, first, byte), token ? AFTER_TOKEN : AT_START,
                     true, &tokenizer->trial);
    size_t shared = shared_tokens(tokenizer, token), missing = 0;
    const struct bytes *trial = &tokenizer->trial.ids, *ids = &tokenizer->result.ids;
    for (size_t i = shared; rounds_up && i < count_ids(trial); i++)
        missing += tokenizer->spellings[ids_in(trial)[i]].length;
    token += shared;
    for (size_t taken = 0; taken < missing && token < count_ids(ids); token++)
        taken += tokenizer->spellings[ids_in(ids)[token]].length;
    return token;
}

static bool is_blank(const neap_tokenizer *tokenizer, int32_t id) {
    size_t count = 0;
    const char *bytes = neap_token_bytes(tokenizer, id, &count);
    while (count > 0 && strchr(" \t\r\n", bytes[count - 1]))
        count--;
    return count == 0;
}

/* The first token from there on that is no white space, or NO_TOKEN. Moves to it. */
static int32_t next_token(const neap_tokenizer *tokenizer, size_t *token) {
    const struct bytes *ids = &tokenizer->result.ids;
    while (*token < count_ids(ids) && is_blank(tokenizer, ids_in(ids)[*token]))
        ++*token;
    return *token < count_ids(ids) ? ids_in(ids)[*token] : NO_TOKEN;
}

/* Its end-of-turn token follows an answer at once, or after its calls of tools. */
static size_t end_of_answer(const struct chat *chat, size_t turn, size_t end_of_content) {
    const json_t *message = json_array_get(chat->messages, turn);
    bool calls_tools = json_array_size(member_of(message, "tool_calls")) > 0;
    size_t end = token_at(chat, end_of_content, true);
    int32_t id;
    for (size_t token = end; (id = next_token(chat->tokenizer, &token)) != NO_TOKEN; token++) {
        if (is_stop_token(chat->tokenizer, id))
            return token + 1;
        if (!calls_tools)
            break;
    }
    return end;
}

/* An answer starts where the prompt for it ends, since the model has to write all from there. */
static void count_answer(struct chat *chat, size_t turn) {
    struct stretch content;
    if (!find_content(chat, turn, &content))
        return;
    struct string prompt = {0};
    if (turn > 0 && chat->tokenizer->template_prompts)
        prompt = render_turns(chat, turn, true);
    bool follows_prompt =
        prompt.at && starts_with(substring(chat->whole, 0, content.first), prompt);
    size_t first = token_at(chat, follows_prompt ? prompt.length : content.first, false);
    size_t end = end_of_answer(chat, turn, content.end);
    for (first += first == 0; first < end; first++) /* nothing predicts the very first */
        chat->tokenizer->result.counted.at[first] = true;
}

/* Counts the tokens from `first` on. */
static bool count_from(neap_tokenizer *tokenizer, size_t first) {
    struct encoding *result = &tokenizer->result;
    size_t count = count_ids(&result->ids);
    if (!bytes_reserve(tokenizer->ctx, &result->counted, count))
        return false;
    for (size_t i = 0; i < count; i++)
        result->counted.at[i] = (char)(i >= first && i > 0);
    result->counted.length = count;
    return true;
}

static bool is_answer(const json_t *message) {
    const json_t *weight = member_of(message, "weight");
    return string_is(string_member(message, "role"), "assistant") &&
           !(json_is_number(weight) && json_number_value(weight) == 0);
}

bool encode_answers(neap_tokenizer *tokenizer, struct conversation conversation) {
    struct chat chat;
    if (!chat_open(&chat, tokenizer, conversation) || !encode_whole(&chat, false) ||
        !count_from(tokenizer, SIZE_MAX))
        return chat_close(&chat);
    bool has_answer = false;
    for (size_t turn = conversation.first_answer;
         turn < json_array_size(chat.messages) && is_healthy(chat.ctx); turn++) {
        if (is_answer(json_array_get(conversation.messages, turn))) {
            count_answer(&chat, turn);
            has_answer = true;
        }
    }
    if (!memchr(tokenizer->result.counted.at, true, tokenizer->result.counted.length))
        fail_at(chat.ctx, chat.occasion, NEAP_ERROR_FILE, "has no answer to learn from%s",
                has_answer ? " once " TEMPLATE_TITLE " has written it"
                           : ": no turn has the role 'assistant'");
    return chat_close(&chat);
}

bool encode_prompt(neap_tokenizer *tokenizer, struct conversation conversation) {
    struct chat chat;
    if (chat_open(&chat, tokenizer, conversation))
        encode_whole(&chat, true);
    return chat_close(&chat);
}

bool encode_completion(neap_tokenizer *tokenizer, struct string prompt, struct string completion) {
    neap_ctx *ctx = tokenizer->ctx;
    struct bytes *text = &tokenizer->rendered;
    size_t starts = count_ids(&tokenizer->start_ids);
    text->length = 0;
    encoding_clear(&tokenizer->trial);
    return bytes_append(ctx, text, prompt.at, prompt.length) &&
           bytes_append(ctx, text, completion.at, completion.length) &&
           tokenizer_begin_text(tokenizer, string_in(text)) &&
           tokenizer_encode(tokenizer, prompt, AT_START, false, &tokenizer->trial) &&
           bytes_append(ctx, &tokenizer->result.ids, &tokenizer->end_of_text,
                        tokenizer->end_of_text == NO_TOKEN ? 0 : sizeof(int32_t)) &&
           count_from(tokenizer, starts + shared_tokens(tokenizer, starts));
}

static void try_template(struct chat *chat) {
    neap_tokenizer *tokenizer = chat->tokenizer;
    struct stretch content;
    chat->is_trial = true;
    tokenizer->template_prompts =
        render_turns(chat, 1, true).length != render_turns(chat, 1, false).length;
    if (!encode_whole(chat, false) || !find_content(chat, 1, &content))
        return;
    int32_t id = next_token(tokenizer, &(size_t){token_at(chat, content.end, true)});
    if (id != NO_TOKEN && tokenizer->spellings[id].is_special)
        tokenizer->end_of_turn = id;
}

void study_template(neap_tokenizer *tokenizer) {
    const json_t *source = member_of(tokenizer->config, "chat_template");
    tokenizer->template =
        source ? template_parse(tokenizer->ctx, TEMPLATE_TITLE, json_as_string(source), NULL)
               : NULL;
    if (!tokenizer->template)
        return;
    json_t *messages = json_pack("[{ss ss} {ss ss}]", "role", "user", "content", "a", "role",
                                 "assistant", "content", "b");
    struct chat chat;
    if (chat_open(&chat, tokenizer, (struct conversation){messages, NULL, 0, ""}) &&
        json_check(chat.ctx, !messages))
        try_template(&chat);
    chat_close(&chat);
    json_decref(messages);
}

neap_tokens neap_tokenize_chat(neap_tokenizer *tokenizer, const neap_turn *turns, int64_t count) {
    if (!tokenizer)
        return (neap_tokens){0};
    neap_ctx *ctx = tokenizer->ctx;
    if (!turns || count < 1) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "a conversation needs a turn");
        return (neap_tokens){0};
    }
    struct conversation conversation = {json_array(), NULL, 0, "the conversation"};
    for (const neap_turn *turn = turns; turn < turns + count && is_healthy(ctx); turn++)
        if (check_text(ctx, turn->role ? string_of(turn->role) : (struct string){0},
                       "a turn's role") &&
            check_text(ctx, turn->content ? string_of(turn->content) : (struct string){0},
                       "a turn's text"))
            json_add(ctx, conversation.messages,
                     json_pack("{ss ss}", "role", turn->role, "content", turn->content));
    if (is_healthy(ctx))
        (strcmp(turns[count - 1].role, "assistant") == 0 ? encode_answers
                                                         : encode_prompt)(tokenizer, conversation);
    json_decref(conversation.messages);
    return tokenizer_result(tokenizer);
}
