/* neap tokenize: prints the tokens that training would see. */
#include "command.h"
#include "output/output.h"

#include <inttypes.h>

enum { TOKENS_AT_ONCE = 1 << 16 };

static void print_ids(neap_tokens tokens, bool is_first) {
    for (int64_t i = 0; i < tokens.count; i++)
        printf("%s%" PRId32, is_first && i == 0 ? "" : ", ", tokens.ids[i]);
}

/* Each token in quotes, so that its white space shows. */
static void print_table(const neap_tokenizer *tokenizer, neap_tokens tokens) {
    for (int64_t i = 0; i < tokens.count; i++) {
        size_t count = 0;
        const char *bytes = neap_token_bytes(tokenizer, tokens.ids[i], &count);
        printf("%7" PRId32 " %c ", tokens.ids[i], tokens.counted && tokens.counted[i] ? '*' : ' ');
        neap_print_json_string(stdout, bytes, count);
        putchar('\n');
    }
}

static void print_conversation(const neap_tokenizer *tokenizer, neap_tokens tokens, bool as_json) {
    if (!as_json) {
        print_table(tokenizer, tokens);
        putchar('\n');
        return;
    }
    printf("{\"ids\": [");
    print_ids(tokens, true);
    printf("], \"counted\": [");
    for (int64_t i = 0; i < tokens.count; i++)
        (void)fputs((tokens.counted[i] ? ", 1" : ", 0") + (i == 0 ? 2 : 0), stdout);
    printf("]}\n");
}

static void print_text(const neap_tokenizer *tokenizer, const neap_dataset *data, bool as_json) {
    printf("%s", as_json ? "{\"ids\": [" : "");
    for (int64_t first = 0; first < data->tokens && !ferror(stdout); first += TOKENS_AT_ONCE) {
        int64_t left = data->tokens - first;
        neap_tokens tokens =
            neap_read_tokens(data, first, left < TOKENS_AT_ONCE ? left : TOKENS_AT_ONCE);
        if (as_json)
            print_ids(tokens, first == 0);
        else
            print_table(tokenizer, tokens);
    }
    printf("%s", as_json ? "]}\n" : "");
}

static int run_tokenize(neap_ctx *unused, struct settings *settings) {
    neap_ctx *ctx = neap_open(.device = "reference");
    neap_tokenizer *tokenizer =
        neap_open_tokenizer(ctx, settings->model, .chat_template = settings->chat_template);
    const neap_dataset *data = neap_open_dataset(tokenizer, settings->data);
    if (data && data->conversations == 0)
        print_text(tokenizer, data, settings->json);
    for (int64_t i = 0; data && i < data->conversations && !neap_error(ctx) && !ferror(stdout); i++)
        print_conversation(tokenizer, neap_read_conversation(data, i), settings->json);
    int status = neap_error(ctx) ? failure("%s", neap_message(ctx)) : 0;
    neap_close(ctx);
    return status;
}

const struct command tokenize_command = {
    .verb = "tokenize",
    .summary = "show the tokens that fine-tuning would see",
    .description =
        "Prints each token of a text or of conversations, as the model's tokenizer and chat "
        "template give them. A star marks those that count in the loss.",
    .examples = "  neap tokenize --model SmolLM2-135M-Instruct --data chats.jsonl | less\n",
    .audience = FOR_TOKENIZE,
    .run = run_tokenize,
};
