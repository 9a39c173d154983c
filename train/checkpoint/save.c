/* Saves a checkpoint. */
#include "io/safetensors/adapters.h"
#include "io/safetensors/base.h"
#include "io/safetensors/settings.h"
#include "io/safetensors/writer.h"
#include "train/checkpoint/inventory.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <string.h>

struct saving {
    struct inventory inventory;
    struct writer writer;
    bool only_checks;
};

static struct writer *writer_of(struct inventory *inventory) {
    return &CONTAINER_OF(inventory, struct saving, inventory)->writer;
}

static void add_term(struct inventory *inventory, const char *key, const char *value,
                     const char *usual) {
    if (!usual || strcmp(value, usual) != 0)
        header_add_note(&writer_of(inventory)->header, "", key, value);
}

/* NOLINTBEGIN(readability-non-const-parameter): other clerks write to the values */
static void add_count(struct inventory *inventory, const char *key, int64_t *value, int64_t usual) {
    if (*value != usual)
        add_term(inventory, key, integer_note(*value).text, NULL);
}

static void add_number(struct inventory *inventory, const char *key, double *value, double usual) {
    if (*value != usual)
        add_term(inventory, key, number_note(*value).text, NULL);
}
/* NOLINTEND(readability-non-const-parameter) */

static void add_weight(struct inventory *inventory, const char *name, const struct member *member) {
    writer_add_tensor(
        writer_of(inventory), name,
        (struct written){handle_of(member->tensor), member->is_parameter, NULL, false});
}

static void add_merged_weight(struct inventory *inventory, const char *name,
                              const struct linear *linear) {
    writer_add_tensor(writer_of(inventory), name,
                      (struct written){linear->weight, true, linear, false});
}

/* State that no update has touched is all zeros. */
static bool has_history(struct inventory *inventory, const char *name,
                        const struct parameter_state *parameter) {
    bool only_checks = CONTAINER_OF(inventory, struct saving, inventory)->only_checks;
    return parameter->has_history || (only_checks && parameter->state[STATE_UPDATES]);
}

static void add_state(struct inventory *inventory, const char *name, struct tensor *part) {
    writer_add_tensor(writer_of(inventory), name,
                      (struct written){handle_of(part), false, NULL, false});
}

static const struct clerk saver = {.term = add_term,
                                   .count = add_count,
                                   .number = add_number,
                                   .loss = add_number,
                                   .weight = add_weight,
                                   .merged_weight = add_merged_weight,
                                   .has_state = has_history,
                                   .state = add_state};

static bool require_no_waiting_gradients(const struct inventory *inventory) {
    for (int i = 0; i < NEAP_MAX_CHECKPOINT_PARTS; i++)
        if (examples_done(inventory->options.optims[i]) > 0)
            return FAIL_ARGUMENT(inventory->header,
                                 "was not written, since .optims[%d] is between the micro-batches "
                                 "of an update, whose gradients a checkpoint does not hold",
                                 i);
    return true;
}

static bool has_int8_state(const neap_checkpoint_options *options) {
    for (int i = 0; i < NEAP_MAX_CHECKPOINT_PARTS; i++)
        if (options->optims[i] && options->optims[i]->options.state == NEAP_STATE_INT8)
            return true;
    return false;
}

static void find_small_part(neap_layer *layer, void *found) {
    const struct linear *linear = linear_of(layer);
    *(bool *)found |=
        linear && (linear->adapter.up || is_quantized(neap_format_of(linear->weight)));
}

/* Only with adapters or quantized weights, so that any other checkpoint stands alone. */
static bool add_base(struct saving *saving) {
    struct inventory *inventory = &saving->inventory;
    struct header *header = &saving->writer.header;
    if (inventory->options.base)
        layer_walk(inventory->layer, find_small_part, &inventory->leaves_base_out);
    if (!inventory->leaves_base_out)
        return true;
    writer_set_version(&saving->writer, BASE_VERSION);
    adapter_scales_add(header, inventory->layer, NULL);
    return header_add_note(header, "", BASE_KEY, inventory->options.base) &&
           header_add_note(header, "", BASE_FINGERPRINT_KEY,
                           saving->only_checks ? "0123456789abcdef"
                                               : base_fingerprint(inventory->layer, NULL).text);
}

static neap_status save_or_check(neap_layer *layer, const char *path,
                                 const neap_checkpoint_options *options, bool only_checks) {
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    struct saving saving = {.only_checks = only_checks};
    struct writer *writer = &saving.writer;
    struct inventory *inventory = &saving.inventory;
    if (writer_begin(writer, layer->ctx, path) &&
        inventory_begin(inventory, &writer->header, layer, options) &&
        require_no_waiting_gradients(inventory) &&
        writer_add_metadata(writer, inventory->options.metadata,
                            inventory->options.metadata_count) &&
        add_base(&saving) && inventory_visit(inventory, &saver))
        settings_add(&writer->header, layer);
    if (has_int8_state(&inventory->options))
        writer_set_version(writer, SHIFTED_MOMENTS_VERSION);
    enum link_rule rule = inventory->options.replace_link ? REPLACE_LINK : FOLLOW_LINK;
    return only_checks ? writer_check(writer, rule) : writer_finish(writer, rule);
}

neap_status neap_save_checkpoint_with(neap_layer *layer, const char *path,
                                      const neap_checkpoint_options *options) {
    return save_or_check(layer, path, options, false);
}

neap_status neap_check_checkpoint_with(neap_layer *layer, const char *path,
                                       const neap_checkpoint_options *options) {
    return save_or_check(layer, path, options, true);
}
