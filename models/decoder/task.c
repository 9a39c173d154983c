/* A language model's task on a dataset. Each part of a batch is one run of tokens, in which the
 * sequences lie end to end, and only the tokens that count get logits. */
#include "models/decoder/decoder.h"

#include "autodiff/ops/losses/cross_entropy.h"
#include "data/batcher.h"
#include "data/dataset/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

enum { USUAL_WINDOW = 1024 };

enum { TOKENS, POSITIONS, PLACES, TARGETS, PORT_COUNT };

struct dataset_task {
    struct resource resource;
    neap_task task;
    neap_ctx *ctx;
    const neap_lm *lm;
    const neap_dataset *data;
    int64_t window;         /* of a plain text, or 0 */
    int64_t first_held_out; /* conversation or token */
    int64_t batch, part_tokens;
    struct bytes ports[PORT_COUNT]; /* of int32 */
};

static neap_tokens read_example(const struct dataset_task *own, const neap_batcher *batcher,
                                int64_t index) {
    int64_t first = batcher == own->task.training ? 0 : own->first_held_out;
    return own->window ? neap_read_tokens(own->data, first + index * own->window, own->window + 1)
                       : neap_read_conversation(own->data, first + index);
}

/* The most that so many examples can have, without their last ones. */
static int64_t most_tokens(const struct dataset_task *own, int64_t count) {
    return own->window ? count * own->window
                       : longest_together(dataset_of(own->data), count) - count;
}

/* A dry run stands for every batch: it reads nothing, and takes the largest part that there can be.
 * Two parts stand for any number. */
static bool imagines(const struct dataset_task *own) {
    return neap_is_dry(own->ctx);
}

static int64_t cut(neap_batcher *batcher, void *user) {
    const struct dataset_task *own = user;
    int64_t size = neap_batch_size(batcher), count = 0;
    if (most_tokens(own, size) <= own->part_tokens)
        return size;
    if (imagines(own))
        return 2 * size > own->batch + 1 ? size / 2 : size;
    if (own->window)
        return own->part_tokens > own->window ? own->part_tokens / own->window : 1;
    const int64_t *indices = neap_batch_indices(batcher);
    for (int64_t tokens = 0; indices && count < size; count++) {
        tokens += read_example(own, batcher, indices[count]).count - 1;
        if (count > 0 && tokens > own->part_tokens)
            break;
    }
    return count;
}

/* In elements: a tile of logits, or the output layer's gradient. */
static int64_t largest_tensor(const neap_lm *lm, int64_t tokens) {
    const struct tensor *head = resolve(lm->head_weight, NULL);
    if (!head)
        return 0;
    int64_t rows = default_logit_rows(head) < tokens ? default_logit_rows(head) : tokens;
    int64_t logits = rows * logit_tile_classes(head);
    return neap_needs_grad(lm->head_weight) && head->count > logits ? head->count : logits;
}

/* Conversations of other lengths leave other gaps in the arena. So theirs is a little longer, and
 * holds on to room for the largest tensor, in case that fits none of them. */
static void imagine_part(const struct dataset_task *own, int64_t count, neap_tensor *batch) {
    int64_t longest = most_tokens(own, 1);
    int64_t tokens = most_tokens(own, own->part_tokens == NEAP_ENDLESS ? count : own->batch);
    if (tokens > own->part_tokens)
        tokens = longest > own->part_tokens ? longest
                 : own->window              ? own->part_tokens / longest * longest
                                            : own->part_tokens;
    tokens += own->window ? 0 : tokens / 16 + 8;
    batch[TOKENS] = neap_zeros(own->ctx, NEAP_I32, NEAP_SHAPE(1, tokens));
    batch[POSITIONS] = neap_zeros(own->ctx, NEAP_I32, NEAP_SHAPE(1, tokens));
    batch[PLACES] = neap_zeros(own->ctx, NEAP_I32, NEAP_SHAPE(tokens));
    int64_t room = own->window ? 0 : largest_tensor(own->lm, tokens);
    neap_tensor targets = neap_zeros(own->ctx, NEAP_I32, NEAP_SHAPE(tokens + room));
    batch[TARGETS] = neap_slice(targets, 0, 0, tokens);
    neap_drop(targets);
}

static void put(struct dataset_task *own, int port, int64_t value) {
    bytes_append(own->ctx, &own->ports[port], &(int32_t){(int32_t)value}, sizeof(int32_t));
}

static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    struct dataset_task *own = user;
    const int64_t *indices = neap_batch_indices(batcher);
    if (imagines(own)) {
        imagine_part(own, neap_batch_size(batcher), batch);
        return;
    }
    for (int port = 0; port < PORT_COUNT; port++)
        own->ports[port].length = 0;
    for (int64_t example = 0; indices && example < neap_batch_size(batcher); example++) {
        neap_tokens tokens = read_example(own, batcher, indices[example]);
        for (int64_t i = 0; i + 1 < tokens.count; i++) {
            if (!tokens.counted || tokens.counted[i + 1]) {
                put(own, PLACES, (int64_t)count_ids(&own->ports[TOKENS]));
                put(own, TARGETS, tokens.ids[i + 1]);
            }
            put(own, TOKENS, tokens.ids[i]);
            put(own, POSITIONS, i);
        }
    }
    for (int port = 0; port < PORT_COUNT; port++) {
        int64_t count = (int64_t)count_ids(&own->ports[port]);
        batch[port] = neap_from_array(own->ctx, NEAP_I32,
                                      port < PLACES ? NEAP_SHAPE(1, count) : NEAP_SHAPE(count),
                                      own->ports[port].at);
    }
}

static neap_tensor loss_of(const struct dataset_task *own, const neap_tensor *batch,
                           neap_tensor *guesses) {
    return lm_packed_loss(own->lm, batch[TOKENS], batch[POSITIONS], batch[PLACES], batch[TARGETS],
                          guesses);
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    return loss_of(user, batch, NULL);
}

static neap_score score(const neap_tensor *batch, void *user) {
    neap_tensor guesses = NEAP_NONE, mean = loss_of(user, batch, &guesses);
    return neap_score_guesses(mean, guesses, batch[TARGETS]);
}

static uint64_t fingerprint(void *user) {
    return ((const struct dataset_task *)user)->data->fingerprint;
}

static bool check_data(neap_ctx *ctx, const neap_lm *lm, const neap_dataset *data,
                       int64_t context) {
    if (!data)
        return neap_is_dry(ctx) || fail(ctx, NEAP_ERROR_ARGUMENT, "a task needs a dataset");
    const struct dataset *dataset = dataset_of(data);
    if (dataset->ctx != ctx && !neap_is_dry(ctx))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a task's dataset must be of its model's context");
    if (dataset->largest_id >= lm->vocabulary)
        return fail_at(ctx, dataset->path, NEAP_ERROR_INDEX,
                       "has the token %" PRId32 ", and the model's vocabulary has only %" PRId64,
                       dataset->largest_id, lm->vocabulary);
    return data->longest - 1 <= context || fail_at(ctx, dataset->path, NEAP_ERROR_FILE, TOO_LONG,
                                                   dataset->longest_line, data->longest, context);
}

static void deal_windows(struct dataset_task *own, const neap_task_options *options) {
    int64_t kept = own->first_held_out,
            shortest =
                options->held_out && (options->held_out < kept || !kept) ? options->held_out : kept;
    own->window = options->context                  ? options->context
                  : own->lm->context < USUAL_WINDOW ? own->lm->context
                                                    : USUAL_WINDOW;
    if (!options->context && shortest > 1 && shortest <= own->window)
        own->window = shortest - 1;
    if (shortest <= own->window)
        fail(own->ctx, NEAP_ERROR_ARGUMENT,
             "the text has %" PRId64 " tokens %s, and a context of %" PRId64
             " needs one more than that",
             shortest, shortest == kept ? "to train on" : "held out", own->window);
    task_deal_examples(&own->task, options, kept ? (kept - 1) / own->window : 0,
                       (options->held_out - 1) / own->window);
}

static void destroy_task(struct resource *resource) {
    struct dataset_task *own = CONTAINER_OF(resource, struct dataset_task, resource);
    for (int port = 0; port < PORT_COUNT; port++)
        free(own->ports[port].at);
}

const neap_task *neap_dataset_task_with(neap_lm *lm, const neap_dataset *data,
                                        const neap_task_options *given) {
    neap_ctx *ctx = pretrained_context(lm);
    neap_task_options options;
    int64_t count = !data                 ? INT64_C(1) << 42
                    : data->conversations ? data->conversations
                                          : data->tokens;
    if (!ctx || !task_read_options(ctx, given, count, &options) ||
        !model_check_size(ctx, "this task", ".context", options.context, 0, lm->context) ||
        !model_check_size(ctx, "this task", ".batch", options.batch, 1, INT32_MAX) ||
        !model_check_size(ctx, "this task", ".part_tokens", options.part_tokens, 0, NEAP_ENDLESS) ||
        !check_data(ctx, lm, data, options.context ? options.context : lm->context))
        return NULL;
    struct dataset_task *own = model_allocate(ctx, sizeof *own);
    if (!own)
        return NULL;
    *own = (struct dataset_task){.ctx = ctx,
                                 .lm = lm,
                                 .data = data,
                                 .first_held_out = count - options.held_out,
                                 .part_tokens = options.part_tokens ? options.part_tokens
                                                                    : ctx->device->chunk_rows};
    context_own(ctx, &own->resource, destroy_task);
    own->task = lm_task_for(lm, own);
    own->task.fetch = fetch;
    own->task.loss = loss;
    own->task.score = score;
    own->task.cut = cut;
    own->task.fingerprint = data ? fingerprint : NULL;
    if (data && data->conversations)
        task_deal_examples(&own->task, &options, own->first_held_out, options.held_out);
    else
        deal_windows(own, &options);
    own->batch =
        batching_of(own->task.training ? own->task.training : own->task.validation).batch_size;
    return is_healthy(ctx) ? &own->task : NULL;
}
