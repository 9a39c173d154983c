/* Names everything in a checkpoint but the layers' settings. docs/files.md has this list too,
 * and files that were written by it must stay readable. */
#include "train/checkpoint/inventory.h"

#include "autodiff/variable.h"
#include "data/batcher.h"
#include "io/safetensors/base.h"
#include "layers/average.h"
#include "layers/tree/tree.h"
#include "runtime/options.h"
#include "tensor/storage/formats.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#define OPTIMIZER_KEY OWN_KEY_PREFIX "optimizer.%d."
#define BATCHER_KEY OWN_KEY_PREFIX "batcher.%d."

/* No count is this, so one that has it as its usual value must be in the file. */
enum { NEVER_USUAL = -1 };

DEFINE_OPTIONS(checkpoint, NEAP_CHECKPOINT_OPTIONS)

static void refuse_swapped(neap_layer *layer, void *unused) {
    if (is_swapped_average(layer))
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "the model holds the average: call neap_swap_average again before a checkpoint");
}

static void check_part(const struct inventory *inventory, int index) {
    const neap_optim *optim = inventory->options.optims[index];
    const neap_batcher *batcher = inventory->options.batchers[index];
    if (optim && !layer_is_within(optim->layer, inventory->layer))
        FAIL_ARGUMENT(inventory->header,
                      ".optims[%d] trains parameters that are not at or below the layer", index);
    if (batcher && batching_of(batcher).ctx != inventory->layer->ctx)
        FAIL_ARGUMENT(inventory->header, ".batchers[%d] belongs to another context", index);
}

bool inventory_begin(struct inventory *inventory, const struct header *header, neap_layer *layer,
                     const neap_checkpoint_options *options) {
    neap_ctx *ctx = layer->ctx;
    *inventory = (struct inventory){.header = header, .layer = layer};
    if (!require_top_level(ctx, "a checkpoint's function") ||
        !read_checkpoint_options(ctx, options, &inventory->options) ||
        !check_metadata(header, "required", inventory->options.required,
                        inventory->options.required_count))
        return false;
    for (int i = 0; i < NEAP_MAX_CHECKPOINT_PARTS; i++)
        check_part(inventory, i);
    layer_walk(layer, refuse_swapped, NULL);
    return is_healthy(ctx);
}

/* Valid until the next one is made. Once an error sticks it may be empty. */
__attribute__((format(printf, 2, 3))) static const char *key_for(struct inventory *inventory,
                                                                 const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    free(inventory->key);
    inventory->key = host_allocate(inventory->layer->ctx, bytes, 1);
    if (!inventory->key)
        return "";
    va_start(values, format);
    (void)vsnprintf(inventory->key, bytes, format, values);
    va_end(values);
    return inventory->key;
}

static struct note_text seed_note(uint64_t seed) {
    struct note_text note;
    (void)snprintf(note.text, sizeof note.text, "%" PRIu64, seed);
    return note;
}

static void set_count(const struct change *change) {
    *(int64_t *)change->subject = change->count;
}

static void visit_count(struct inventory *inventory, const char *key, int64_t *field) {
    struct change change = {.make = set_count, .count = *field};
    change.subject = field;
    inventory->clerk->count(inventory, key, &change.count, 0);
    changes_add(inventory->changes, change);
}

static void set_number(const struct change *change) {
    *(double *)change->subject = change->number;
}

static void visit_number(struct inventory *inventory, const char *key, double *field,
                         double usual) {
    struct change change = {.make = set_number, .number = *field};
    change.subject = field;
    inventory->clerk->number(inventory, key, &change.number, usual);
    changes_add(inventory->changes, change);
}

static void set_step(const struct change *change) {
    neap_set_step(change->subject, change->count);
}

static void visit_context(struct inventory *inventory) {
    neap_ctx *ctx = inventory->layer->ctx;
    const struct clerk *clerk = inventory->clerk;
    int64_t step = neap_step(ctx);
    clerk->count(inventory, STEP_KEY, &step, NEVER_USUAL);
    clerk->term(inventory, OWN_KEY_PREFIX "seed", seed_note(ctx->seed).text, NULL);
    clerk->term(inventory, OWN_KEY_PREFIX "dtype", stored_type_of(ctx->dtype)->name, NULL);
    for (int64_t i = 0; i < inventory->options.required_count; i++)
        clerk->term(inventory, inventory->options.required[i].key,
                    inventory->options.required[i].value, NULL);
    changes_add(inventory->changes,
                (struct change){.make = set_step, .subject = ctx, .count = step});
}

static void set_frozen(const struct change *change) {
    variable_set_trainable(change->subject, !change->count);
}

static void visit_freezing(struct inventory *inventory, const char *name, struct tensor *weight) {
    struct node *variable = node_of(weight);
    int64_t is_frozen = !variable_is_trainable(variable);
    inventory->clerk->count(inventory, key_for(inventory, OWN_KEY_PREFIX "frozen.%s", name),
                            &is_frozen, 0);
    if (!is_frozen != variable_is_trainable(variable) && variable_reserve_switch(variable) &&
        (is_frozen || tensor_set_format(weight, NEAP_FORMAT_PLAIN)))
        changes_add(inventory->changes,
                    (struct change){.make = set_frozen, .subject = variable, .count = is_frozen});
}

static bool is_left_out(const struct inventory *inventory, const char *name,
                        const struct tensor *weight) {
    return inventory->leaves_base_out && is_base_weight(weight) &&
           !(inventory->changes && reader_find(inventory->changes->reader, name));
}

/* Under LoRA, the plain name goes to the merged weight, and what it is made of has a prefix. A tied
 * weight has no merged form, and a checkpoint without the base has neither. */
static void visit_member(struct inventory *inventory, const neap_layer *layer, const char *name,
                         const struct member *member) {
    const struct linear *linear = linear_of(layer);
    bool is_adapted =
        linear && linear->adapter.up && member->tensor == resolve(linear->weight, "checkpoint");
    bool merges = !inventory->leaves_base_out,
         is_kept = !is_left_out(inventory, name, member->tensor);
    if (merges && is_adapted && !adapter_is_on_tied_weight(layer))
        inventory->clerk->merged_weight(inventory, name, linear);
    const char *prefix =
        merges && (is_adapted || is_part_of_adapter(layer)) ? OWN_KEY_PREFIX "unmerged." : "";
    if (is_kept)
        inventory->clerk->weight(inventory, key_for(inventory, "%s%s", prefix, name), member);
    if (is_adapted) /* a file of format 1 may lack it */
        visit_number(inventory, key_for(inventory, OWN_KEY_PREFIX "unmerged.%s.lora_scale", name),
                     &linear_of(layer)->adapter.scale,
                     inventory->changes ? linear->adapter.scale : NEVER_USUAL);
    if (member->is_parameter && is_kept)
        visit_freezing(inventory, name, member->tensor);
}

static void visit_layer(neap_layer *layer, void *user) {
    struct inventory *inventory = user;
    for (int i = 0; i < layer->member_count && is_healthy(layer->ctx); i++) {
        char *name = layer_dotted_name(inventory->layer, layer, layer->members[i].name);
        if (name)
            visit_member(inventory, layer, name, &layer->members[i]);
        free(name);
    }
}

struct term {
    const char *name;
    struct note_text value;
};

/* All but the two that a resumed run may change: cosine_steps and update_in_backward. */
static void visit_optimizer_terms(struct inventory *inventory, int index, const neap_optim *optim) {
    static const char *const formats[] = {
        [NEAP_STATE_F32] = "f32", [NEAP_STATE_BF16] = "bf16", [NEAP_STATE_INT8] = "int8"};
    const neap_optim_options *options = &optim->options;
    const struct term terms[] = {
        {"parameters", integer_note(optim->parameter_count)},
        {"accumulate", integer_note(options->accumulate)},
        {"lr", number_note(optim->first_lr)},
        {"weight_decay", number_note(options->weight_decay)},
        {"momentum", number_note(options->momentum)},
        {"beta1", number_note(options->beta1)},
        {"beta2", number_note(options->beta2)},
        {"rho", number_note(options->rho)},
        {"eps", number_note(options->eps)},
        {"clip_norm", number_note(options->clip_norm)},
        {"warmup_steps", integer_note(options->warmup_steps)},
        {"final_lr_fraction", number_note(options->final_lr_fraction)},
        {"nesterov", integer_note(options->nesterov)},
        {"eps_inside_root", integer_note(options->eps_inside_root)},
        {"beta2_decay", number_note(options->beta2_decay)},
        {"eps2", number_note(options->eps2)},
        {"update_clip", number_note(options->update_clip)},
        {"lazy_rows", integer_note(options->lazy_rows)},
    };
    inventory->clerk->term(inventory, key_for(inventory, OPTIMIZER_KEY "state", index),
                           formats[options->state], NULL);
    for (int i = 0; i < COUNT_OF(terms); i++)
        inventory->clerk->term(inventory,
                               key_for(inventory, OPTIMIZER_KEY "%s", index, terms[i].name),
                               terms[i].value.text, "0");
}

static const char *state_name(struct inventory *inventory, int index,
                              const struct parameter_state *parameter, int part) {
    static const char *const parts[] = {[STATE_UPDATES] = "updates",
                                        [STATE_FIRST] = "first_moment",
                                        [STATE_SECOND] = "second_moment"};
    return key_for(inventory, OPTIMIZER_KEY "%s.%s", index, parameter->name, parts[part]);
}

static void set_history(const struct change *change) {
    struct parameter_state *parameter = change->subject;
    if (change->count)
        parameter->has_history = true;
    else
        parameter_clear_state(parameter);
}

/* A parameter has all its state or none, which stands for zeros. Any state has a count. */
static void visit_state(struct inventory *inventory, int index, struct parameter_state *parameter) {
    const struct clerk *clerk = inventory->clerk;
    bool has_state = clerk->has_state(
        inventory, state_name(inventory, index, parameter, STATE_UPDATES), parameter);
    if (has_state && inventory->changes)
        parameter_reserve_state(inventory->options.optims[index], parameter);
    for (int part = 0; has_state && part < STATE_PARTS; part++)
        if (parameter->state[part])
            clerk->state(inventory, state_name(inventory, index, parameter, part),
                         parameter->state[part]);
    changes_add(inventory->changes,
                (struct change){.make = set_history, .subject = parameter, .count = has_state});
}

static void visit_optimizer(struct inventory *inventory, int index) {
    static const char *const methods[] = {[NEAP_SGD] = "sgd",
                                          [NEAP_ADAM] = "adam",
                                          [NEAP_ADAMW] = "adamw",
                                          [NEAP_RMSPROP] = "rmsprop",
                                          [NEAP_ADAFACTOR] = "adafactor"};
    const struct clerk *clerk = inventory->clerk;
    neap_optim *optim = inventory->options.optims[index];
    clerk->term(inventory, key_for(inventory, OPTIMIZER_KEY "method", index),
                optim ? methods[optim->options.method] : "none", "none");
    if (!optim)
        return;
    visit_optimizer_terms(inventory, index, optim);
    visit_count(inventory, key_for(inventory, OPTIMIZER_KEY "applied", index),
                &optim->applied.hidden);
    visit_count(inventory, key_for(inventory, OPTIMIZER_KEY "skipped", index),
                &optim->skipped.hidden);
    visit_number(inventory, key_for(inventory, OPTIMIZER_KEY "current_lr", index),
                 &optim->options.lr, optim->first_lr);
    for (int i = 0; i < optim->parameter_count && is_healthy(optim->ctx); i++) {
        struct parameter_state *parameter = &optim->parameters[i];
        visit_number(inventory,
                     key_for(inventory, OPTIMIZER_KEY "%s.lr_scale", index, parameter->name),
                     &parameter->lr_scale, 1);
        visit_number(inventory,
                     key_for(inventory, OPTIMIZER_KEY "%s.weight_decay", index, parameter->name),
                     &parameter->weight_decay, optim->options.weight_decay);
        visit_state(inventory, index, parameter);
    }
}

static void seek_batch(const struct change *change) {
    neap_seek_batch(change->subject, change->count);
}

/* A resumed run may change the epochs. */
static void visit_batcher(struct inventory *inventory, int index) {
    static const char *const remainders[] = {[NEAP_REMAINDER_KEEP] = "keep",
                                             [NEAP_REMAINDER_DROP] = "drop",
                                             [NEAP_REMAINDER_WRAP] = "wrap"};
    const struct clerk *clerk = inventory->clerk;
    neap_batcher *batcher = inventory->options.batchers[index];
    struct batching batching = batching_of(batcher);
    const struct term terms[] = {
        {"examples", integer_note(batching.example_count)},
        {"batch_size", integer_note(batching.batch_size)},
        {"window_length", integer_note(batching.window_length)},
        {"stride", integer_note(batching.options.stride)},
        {"seed", seed_note(batching.options.seed)},
        {"shuffle", integer_note(batching.options.shuffle)},
    };
    for (int i = 0; i < COUNT_OF(terms); i++)
        clerk->term(inventory, key_for(inventory, BATCHER_KEY "%s", index, terms[i].name),
                    terms[i].value.text, "0");
    clerk->term(inventory, key_for(inventory, BATCHER_KEY "remainder", index),
                remainders[batching.options.remainder], "keep");
    clerk->count(inventory, key_for(inventory, BATCHER_KEY "next", index), &batching.next, 0);
    changes_add(inventory->changes,
                (struct change){.make = seek_batch, .subject = batcher, .count = batching.next});
}

static void visit_loss(struct inventory *inventory, const char *key, double *field) {
    struct change change = {.make = set_number, .number = *field};
    change.subject = field;
    inventory->clerk->loss(inventory, key, &change.number, 0);
    changes_add(inventory->changes, change);
}

static void visit_standing(struct inventory *inventory, neap_standing *standing) {
    visit_count(inventory, STANDING_KEY "evaluations", &standing->evaluations);
    visit_count(inventory, STANDING_KEY "stale", &standing->stale);
    visit_count(inventory, STANDING_KEY "step", &standing->step);
    visit_loss(inventory, STANDING_KEY "loss", &standing->loss);
    visit_count(inventory, STANDING_KEY "best_step", &standing->best_step);
    visit_loss(inventory, STANDING_KEY "best_loss", &standing->best_loss);
}

bool inventory_visit(struct inventory *inventory, const struct clerk *clerk) {
    neap_ctx *ctx = inventory->layer->ctx;
    inventory->clerk = clerk;
    visit_context(inventory);
    layer_walk(inventory->layer, visit_layer, inventory);
    for (int i = 0; i < NEAP_MAX_CHECKPOINT_PARTS && is_healthy(ctx); i++) {
        visit_optimizer(inventory, i);
        visit_batcher(inventory, i);
    }
    if (inventory->options.standing)
        visit_standing(inventory, inventory->options.standing);
    free(inventory->key);
    inventory->key = NULL;
    return is_healthy(ctx);
}
