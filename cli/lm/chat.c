/* neap chat: answers each line of standard input, with the conversation so far in mind. */
#include "command.h"
#include "lm/pretrained.h"
#include "lm/printing.h"
#include "output/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

enum { MOST_TURNS = 1024 };

/* Owns each turn's content. */
struct history {
    neap_turn turns[MOST_TURNS + 2];
    int count;
};

static void forget_after(struct history *history, int count) {
    while (history->count > count)
        free((char *)history->turns[--history->count].content);
}

/* Takes over the content. */
static int remember(struct history *history, const char *role, const char *content) {
    if (!content)
        return failure("the host is out of memory");
    history->turns[history->count++] = (neap_turn){role, content};
    return 0;
}

/* A copy without what is not UTF-8, as an answer that is cut off inside a character has. */
static char *as_text(const char *bytes) {
    char *copy = strdup(bytes), *to = copy;
    utf8proc_int32_t code = 0;
    for (utf8proc_ssize_t length; copy && *bytes; bytes += length > 0 ? length : 1) {
        length = utf8proc_iterate((const utf8proc_uint8_t *)bytes,
                                  (utf8proc_ssize_t)strnlen(bytes, 4), &code);
        to = mempcpy(to, bytes, length > 0 ? (size_t)length : 0);
    }
    if (copy)
        *to = '\0';
    return copy;
}

/* At a terminal, a message that cannot be answered is only taken back. */
static int answer(neap_ctx *ctx, neap_lm *lm, const struct settings *settings,
                  struct history *history, const char *message) {
    const char *reply = "";
    int status = remember(history, "user", strdup(message));
    if (status == 0)
        status = print_sample(ctx, lm, settings, message, history->turns, history->count, &reply);
    if (status != 0 || !neap_error(ctx))
        return status == 0 ? remember(history, "assistant", as_text(reply)) : status;
    if (!isatty(STDIN_FILENO) || history->count <= 2)
        return failure("%s: %s", settings->model, neap_message(ctx));
    warning("%s; /new starts a new conversation", neap_message(ctx));
    neap_recover(ctx);
    forget_after(history, history->count - 1);
    return 0;
}

static int converse(neap_ctx *ctx, neap_lm *lm, const struct settings *settings,
                    struct history *history) {
    bool prompts = isatty(STDIN_FILENO) && !settings->json;
    int status = settings->system ? remember(history, "system", strdup(settings->system)) : 0;
    int opening = history->count;
    char *line = NULL;
    size_t room = 0;
    while (status == 0) {
        (void)fputs(prompts ? "> " : "", stderr);
        ssize_t length = getline(&line, &room, stdin);
        if (length < 0)
            break;
        while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            line[--length] = '\0';
        if (strcmp(line, "/new") == 0)
            forget_after(history, opening);
        else if (length > 0)
            status = answer(ctx, lm, settings, history, line);
        status = status ? status : flush_output();
    }
    (void)fputs(prompts ? "\n" : "", stderr);
    free(line);
    return status;
}

static int run_chat(neap_ctx *ctx, struct settings *settings) {
    if (check_sampling(settings) != 0)
        return STATUS_MISUSE;
    neap_lm *lm = load_model(ctx, settings);
    /* Fails now if the model has no template, or one that refuses the system message. */
    const neap_turn trial[] = {{"system", settings->system}, {"user", "Hello"}};
    neap_tokenize_chat(neap_lm_tokenizer(lm), settings->system ? trial : trial + 1,
                       settings->system ? 2 : 1);
    if (neap_error(ctx))
        return 0;
    struct history history = {0};
    int status = converse(ctx, lm, settings, &history);
    forget_after(&history, 0);
    return status;
}

static const struct preset presets[] = {
    {"length", "1024"}, {"temperature", "0.7"}, {"top-p", "0.9"}, {NULL, NULL}};

const struct command chat_command = {
    .verb = "chat",
    .summary = "talk with a pretrained or fine-tuned model",
    .description =
        "Answers each line of standard input, through the model's own chat template. The line "
        "/new starts a new conversation, and the end of the input, Ctrl-D, ends the last.",
    .examples = "  neap chat --model tuned\n"
                "  neap chat --model SmolLM2-135M-Instruct --adapter tuned/adapter\n",
    .presets = presets,
    .audience = FOR_CHAT,
    .run = run_chat,
};
