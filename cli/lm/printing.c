/* Listens to a sample's tokens. */
#include "lm/printing.h"

#include "output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

/* A stream into memory. */
struct kept {
    FILE *stream;
    char *bytes;
    size_t length;
};

struct printing {
    struct kept text, ids;
    size_t printed;
    int64_t count;
    double first_at, last_at;
    bool is_terminal, is_json;
    int status;
};

/* The length without a last character that more bytes could still complete. */
static size_t settled_length(const char *bytes, size_t length) {
    for (size_t tail = 1; tail < 4 && tail <= length; tail++) {
        size_t announced = (size_t)utf8proc_utf8class[(unsigned char)bytes[length - tail]];
        if (announced > 0)
            return announced > tail ? length - tail : length;
    }
    return length;
}

/* A terminal gets harmless text, and a file or a pipe gets the model's own bytes. */
static int print_up_to(struct printing *printing, size_t end) {
    const char *first = printing->text.bytes + printing->printed;
    if (printing->is_terminal)
        neap_print_text(stdout, first, end - printing->printed);
    else
        (void)fwrite(first, 1, end - printing->printed, stdout);
    printing->printed = end;
    return flush_output();
}

static bool keep(struct kept *kept, const char *bytes, size_t count) {
    return kept->stream && fwrite(bytes, 1, count, kept->stream) == count &&
           fflush(kept->stream) == 0;
}

static bool take_token(int32_t id, const char *bytes, size_t count, void *user) {
    struct printing *printing = user;
    char number[16];
    int digits = snprintf(number, sizeof number, "%s%" PRId32, printing->count ? ", " : "", id);
    printing->last_at = seconds_now();
    if (printing->count++ == 0)
        printing->first_at = printing->last_at;
    if (!keep(&printing->text, bytes, count) || !keep(&printing->ids, number, (size_t)digits))
        printing->status = failure("the host is out of memory");
    else if (!printing->is_json)
        printing->status =
            print_up_to(printing, settled_length(printing->text.bytes, printing->text.length));
    return printing->status == 0;
}

/* The speed leaves out the first token, whose time is the prompt's. */
static void print_as_json(const struct printing *printing, const char *prompt, neap_ending ending) {
    static const char *const endings[] = {"length", "model", "context"};
    double seconds = printing->last_at - printing->first_at;
    printf("{\"done\": true, \"prompt\": ");
    neap_print_json_string(stdout, prompt, strlen(prompt));
    printf(", \"text\": ");
    neap_print_json_string(stdout, printing->text.bytes, printing->text.length);
    printf(", \"bytes\": %zu, \"ids\": [%s], \"ended_by\": \"%s\", \"tokens_per_s\": %.2f}\n",
           printing->text.length, printing->ids.bytes, endings[ending],
           seconds > 0 ? (double)(printing->count - 1) / seconds : 0);
}

static void end_line(struct printing *printing, const struct settings *settings, neap_ending ending,
                     bool is_answer) {
    printing->status = print_up_to(printing, printing->text.length);
    putchar('\n');
    if (ending == NEAP_ENDED_BY_CONTEXT)
        warning("the model's context is full, so the text stops there");
    else if (is_answer && ending == NEAP_ENDED_BY_LENGTH)
        warning("the answer stops at --length %" PRId64, settings->length);
}

static void close_kept(struct kept *kept) {
    if (kept->stream)
        (void)fclose(kept->stream);
    free(kept->bytes);
}

int print_sample(neap_ctx *ctx, neap_lm *lm, const struct settings *settings, const char *prompt,
                 const neap_turn *turns, int64_t turn_count, const char **answer) {
    struct printing printing = {.is_terminal = isatty(STDOUT_FILENO), .is_json = settings->json};
    printing.text.stream = open_memstream(&printing.text.bytes, &printing.text.length);
    printing.ids.stream = open_memstream(&printing.ids.bytes, &printing.ids.length);
    neap_ending ending = NEAP_ENDED_BY_LENGTH;
    neap_sample_options options = {.size = sizeof options,
                                   .length = settings->length,
                                   .slide = settings->slide ? settings->slide : 1,
                                   .top_k = settings->top_k,
                                   .top_p = settings->top_p,
                                   .temperature = settings->temperature,
                                   .seed = settings->seed +
                                           (uint64_t)(turn_count > 0 ? (turn_count - 1) / 2 : 0),
                                   .listener = take_token,
                                   .user = &printing,
                                   .ending = &ending,
                                   .keep_cache = answer != NULL};
    if (!keep(&printing.text, prompt, turns || settings->json ? 0 : strlen(prompt)) ||
        !keep(&printing.ids, "", 0))
        printing.status = failure("the host is out of memory");
    const char *added = printing.status ? ""
                        : turns         ? neap_chat_with(lm, turns, turn_count, &options)
                                        : neap_sample_with(lm, prompt, &options);
    if (printing.status == 0 && !neap_error(ctx) && settings->json)
        print_as_json(&printing, prompt, ending);
    else if (printing.status == 0 && !neap_error(ctx))
        end_line(&printing, settings, ending, turns != NULL);
    if (answer)
        *answer = added;
    close_kept(&printing.text);
    close_kept(&printing.ids);
    return printing.status;
}

int check_sampling(const struct settings *settings) {
    return settings->top_p <= 1
               ? 0
               : misuse("--top-p wants a number from 0 to 1, not %g", settings->top_p);
}
