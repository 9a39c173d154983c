/* Reads pairs for training, for --val-data and for neap evaluate, and runs the last. */
#include "seq2seq/pairs.h"

#include "evaluate.h"
#include "output/output.h"
#include "seq2seq/sizes.h"
#include "training/checkpoint.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_BATCH = 64 };

/* The library's message, with its options as the command spells them. */
static int refuse_pairs(const neap_ctx *ctx) {
    static const char *const spellings[][2] = {{" .columns", " --columns"},
                                               {" .skip_lines", " --skip-lines"},
                                               {" .no_header", " --no-header"}};
    char text[2 * BUFSIZ], *to = text;
    for (const char *from = neap_message(ctx); *from && to < text + BUFSIZ;) {
        int i = 0;
        while (i < COUNT_OF(spellings) &&
               strncmp(from, spellings[i][0], strlen(spellings[i][0])) != 0)
            i++;
        if (i == COUNT_OF(spellings)) {
            *to++ = *from++;
        } else {
            to = stpcpy(to, spellings[i][1]);
            from += strlen(spellings[i][0]);
        }
    }
    *to = '\0';
    return neap_error(ctx) == NEAP_ERROR_ARGUMENT ? misuse("%s", text) : failure("%s", text);
}

int read_pairs(neap_ctx *ctx, const char *path, int64_t most, struct settings *settings,
               const neap_pairs **pairs) {
    /* A resumed run has settled the file's layout, and its fingerprint shows any change. */
    const char *columns = settings->resume && !settings->columns ? "1,2" : settings->columns;
    const neap_pairs *read = *pairs =
        neap_read_pairs(ctx, path, .skip_lines = settings->skip_lines, .max_pairs = most,
                        .max_length = NEAP_MAX_SENTENCE, .columns = columns,
                        .no_header = settings->no_header || settings->resume);
    if (neap_error(ctx))
        return refuse_pairs(ctx);
    for (int64_t i = 0; i < read->count; i++) {
        add_to_fingerprint(settings, read->sources[i], strlen(read->sources[i]));
        add_to_fingerprint(settings, read->targets[i], strlen(read->targets[i]));
    }
    return 0;
}

void warn_of_unknown(neap_ctx *ctx, const char *path, const neap_pairs *pairs,
                     const neap_seq2seq_options *sizes) {
    neap_symbols *sources = neap_symbols_of(ctx, &sizes->source.characters, 1, .marks = false);
    neap_symbols *targets = neap_symbols_of(ctx, &sizes->target.characters, 1, .marks = false);
    for (int64_t i = 0; targets && i < pairs->count; i++) {
        uint32_t unknown = neap_first_unknown(sources, pairs->sources[i]);
        unknown = unknown ? unknown : neap_first_unknown(targets, pairs->targets[i]);
        if (unknown) {
            warning("%s: line %" PRId64 " has U+%04" PRIX32
                    "; the model reads characters that it does not know as spaces",
                    path, pairs->lines[i], unknown);
            return;
        }
    }
}

int evaluate_seq2seq(neap_ctx *ctx, struct settings *settings) {
    neap_seq2seq_options sizes = {0};
    neap_seq2seq *model = NULL;
    const neap_pairs *pairs = NULL;
    int status = load_translator(ctx, settings, &sizes, &model);
    if (status == 0)
        status = read_pairs(ctx, settings->data, INT64_MAX, settings, &pairs);
    if (status != 0)
        return status;
    warn_of_unknown(ctx, settings->data, pairs, &sizes);
    return print_evaluation(ctx,
                            neap_seq2seq_task(model, pairs, .held_out = pairs->count,
                                              .batch = batch_or(settings, USUAL_BATCH)),
                            settings);
}
