/* Deals out sentence pairs, and scores a translator on those that it has not seen. */
#include "corpus.h"

enum { HELD_OUT_SHARE = 10, SHOWN = 5 };

static int64_t held_out_count(const struct corpus *corpus) {
    return corpus->pairs->count / HELD_OUT_SHARE;
}

bool read_corpus(struct corpus *corpus, const struct run *run, int64_t most_pairs) {
    const neap_pairs *pairs = neap_read_pairs(run->ctx, run->data, .max_pairs = most_pairs);
    *corpus = (struct corpus){.pairs = pairs};
    if (held_out_count(corpus) == 0)
        neap_fail(run->ctx, "%s: wants at least %d pairs", run->data, HELD_OUT_SHARE);
    corpus->from = neap_symbols_of(run->ctx, pairs->sources, pairs->count);
    corpus->to = neap_symbols_of(run->ctx, pairs->targets, pairs->count);
    corpus->training = neap_examples(run->ctx, pairs->count - held_out_count(corpus), run->batch,
                                     .epochs = NEAP_ENDLESS);
    corpus->source_batches = corpus->target_batches = corpus->training;
    return !neap_error(run->ctx);
}

neap_tensor source_batch(const struct corpus *corpus) {
    return neap_batch_text(corpus->source_batches, corpus->from,
                           corpus->pairs->sources + corpus->first, .end = NEAP_STOP);
}

neap_tensor target_batch(const struct corpus *corpus) {
    return neap_batch_text(corpus->target_batches, corpus->to,
                           corpus->pairs->targets + corpus->first, .start = NEAP_START,
                           .end = NEAP_STOP);
}

/* The mean of the batches' losses. With the sources shuffled, it shows what they are worth. */
static double evaluate(struct corpus *corpus, const struct run *run, neap_loss_function *loss,
                       void *user, bool shuffles_sources) {
    int64_t count = held_out_count(corpus);
    corpus->source_batches =
        neap_examples(run->ctx, count, run->batch, .shuffle = shuffles_sources);
    corpus->target_batches = neap_examples(run->ctx, count, run->batch, .shuffle = false);
    double total = 0;
    while (neap_next_batch(corpus->source_batches) && neap_next_batch(corpus->target_batches)) {
        neap_scope scope = neap_no_grad(run->ctx);
        double value = 0;
        neap_item(loss(user), &value);
        total += value * (double)neap_batch_size(corpus->target_batches);
        neap_scope_close(scope);
    }
    return total / (double)count;
}

void report_held_out(struct corpus *corpus, const struct run *run, neap_loss_function *loss,
                     translate_function *translate, void *user) {
    const neap_pairs *pairs = corpus->pairs;
    corpus->first = pairs->count - held_out_count(corpus);
    neap_set_training(run->ctx, false);
    double plain = evaluate(corpus, run, loss, user, false);
    double shuffled = evaluate(corpus, run, loss, user, true);
    if (!neap_error(run->ctx))
        printf("held-out loss: %.4f\nwith the sources shuffled: %.4f\n", plain, shuffled);

    int64_t spacing = held_out_count(corpus) / SHOWN + 1;
    for (int64_t i = corpus->first; i < pairs->count && !neap_error(run->ctx); i += spacing) {
        neap_scope scope = neap_no_grad(run->ctx);
        neap_tensor source = neap_from_text(corpus->from, &pairs->sources[i], 1, .end = NEAP_STOP);
        neap_tensor tokens = translate(source, pairs->longest_target + 1, user);
        printf("%s\t%s\n", pairs->sources[i], neap_to_text(corpus->to, tokens, 0));
        neap_scope_close(scope);
    }
}
