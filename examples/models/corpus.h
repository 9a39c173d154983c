/* What the two translators share: sentence pairs in batches, and the report on the last tenth of
 * them, which is held out. They build with corpus.c as well as run.c. */
#ifndef CORPUS_H
#define CORPUS_H

#include "run.h"

struct corpus {
    const neap_pairs *pairs;
    neap_symbols *from, *to;
    neap_batcher *training; /* endless */

    /* Where the current batch comes from. */
    int64_t first;
    neap_batcher *source_batches, *target_batches;
};

/* Reads --data. False after an error, which the context has. */
bool read_corpus(struct corpus *corpus, const struct run *run, int64_t most_pairs);

/* The current batch, as int32 [batch, its longest], padded with NEAP_PAD. Each sentence ends with
 * NEAP_STOP, and a target also starts with NEAP_START. */
neap_tensor source_batch(const struct corpus *corpus);
neap_tensor target_batch(const struct corpus *corpus);

/* From one source, as in a batch, to its translation [1, longest or fewer]. */
typedef neap_tensor translate_function(neap_tensor source, int64_t longest, void *user);

/* In eval mode, prints the held-out loss, the same with the sources shuffled, and a few
 * translations. `loss` is that of the current batch. */
void report_held_out(struct corpus *corpus, const struct run *run, neap_loss_function *loss,
                     translate_function *translate, void *user);

#endif
