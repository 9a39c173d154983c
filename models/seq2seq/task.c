/* The translator's task: padded batches of sentence pairs. */
#include "models/seq2seq/seq2seq.h"

#include <string.h>

enum { SOURCE, TARGET };

struct seq2seq_task {
    neap_task task;
    const neap_seq2seq *model;
    const neap_pairs *pairs;
    int64_t training_count, longest_source, longest_target;
};

/* Every row is as long as the longest sentence. A target also has its start, its end and one space
 * more, which is what the end predicts. */
static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct seq2seq_task *own = user;
    const neap_symbols *source = own->model->source, *target = own->model->target;
    int64_t first = batcher == own->task.training ? 0 : own->training_count;
    batch[SOURCE] =
        neap_batch_text(batcher, source, own->pairs->sources + first, .length = own->longest_source,
                        .padding = neap_symbol(source, SEQ2SEQ_PADDING));
    batch[TARGET] = neap_batch_text(
        batcher, target, own->pairs->targets + first, .length = own->longest_target + 3,
        .start = neap_symbol(target, SEQ2SEQ_START), .end = neap_symbol(target, SEQ2SEQ_END),
        .padding = neap_symbol(target, SEQ2SEQ_PADDING));
}

struct prediction {
    neap_tensor logits, targets;
};

static struct prediction predict(const neap_seq2seq *model, const neap_tensor *batch) {
    neap_recurrent_state state = seq2seq_encode(model, batch[SOURCE]);
    return (struct prediction){seq2seq_logits(model, neap_slice(batch[TARGET], 1, 0, -1), &state),
                               neap_transpose(neap_slice(batch[TARGET], 1, 1, NEAP_TO_END), 0, 1)};
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct seq2seq_task *own = user;
    struct prediction prediction = predict(own->model, batch);
    return neap_cross_entropy(prediction.logits, prediction.targets);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct seq2seq_task *own = user;
    struct prediction prediction = predict(own->model, batch);
    return neap_score_classes(prediction.logits, prediction.targets);
}

static uint64_t fingerprint(void *user) {
    const neap_pairs *pairs = ((const struct seq2seq_task *)user)->pairs;
    uint64_t hash = 0;
    for (int64_t i = 0; i < pairs->count; i++) {
        hash = neap_fingerprint(hash, pairs->sources[i], strlen(pairs->sources[i]));
        hash = neap_fingerprint(hash, pairs->targets[i], strlen(pairs->targets[i]));
    }
    return hash;
}

const neap_task *neap_seq2seq_task_with(neap_seq2seq *model, const neap_pairs *pairs,
                                        const neap_task_options *given) {
    neap_ctx *ctx = model ? layer_healthy_context(model->module) : NULL;
    int64_t count = pairs ? pairs->count : 0;
    neap_task_options options;
    if (!ctx || !task_read_options(ctx, given, count, &options) || !pairs)
        return NULL;
    bool has_longer_source = pairs->longest_source > model->longest_source;
    bool has_longer_target = pairs->longest_target > model->longest_target;
    if ((has_longer_source || has_longer_target) && options.held_out < count)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "these pairs have sentences past the .longest of the model's languages");
    struct seq2seq_task *own = model_allocate(ctx, sizeof *own);
    if (!own)
        return NULL;
    *own = (struct seq2seq_task){
        .model = model,
        .pairs = pairs,
        .training_count = count - options.held_out,
        .longest_source = has_longer_source ? pairs->longest_source : model->longest_source,
        .longest_target = has_longer_target ? pairs->longest_target : model->longest_target};
    own->task = (neap_task){.size = sizeof(neap_task),
                            .model = model->module,
                            .fetch = fetch,
                            .loss = loss,
                            .score = score,
                            .user = own,
                            .fingerprint = fingerprint,
                            .metadata = model->metadata,
                            .metadata_count = SEQ2SEQ_METADATA_COUNT};
    task_deal_examples(&own->task, &options, own->training_count, options.held_out);
    return is_healthy(ctx) ? &own->task : NULL;
}
