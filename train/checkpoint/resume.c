/* Resumes from a checkpoint. A pass over the inventory checks, and gathers the changes. */
#include "io/safetensors/base.h"
#include "io/safetensors/reader.h"
#include "io/safetensors/settings.h"
#include "train/checkpoint/inventory.h"

#include <stdlib.h>
#include <string.h>

/* Past any real run, and small enough that counts can be added. */
#define MAX_COUNT (INT64_C(1) << 61)

struct resuming {
    struct inventory inventory;
    struct reader reader; /* with its notes in order of key */
    struct changes changes;
    bool *is_claimed; /* for each entry of the file: whether the run has a place for it */
};

static struct resuming *resuming_of(struct inventory *inventory) {
    return CONTAINER_OF(inventory, struct resuming, inventory);
}

static int compare_keys(const void *left, const void *right) {
    return strcmp(((const struct note *)left)->key, ((const struct note *)right)->key);
}

/* There can be several notes for each weight, too many for header_note. */
static const char *find_note(const struct header *header, const char *key) {
    const struct note *note = bsearch(&(struct note){.key = (char *)key}, header->notes,
                                      (size_t)header->note_count, sizeof *note, compare_keys);
    return note ? note->value : NULL;
}

static void check_term(struct inventory *inventory, const char *key, const char *value,
                       const char *usual) {
    const char *saved = find_note(inventory->header, key);
    const char *name = is_own_name(key) ? key + strlen(OWN_KEY_PREFIX) : key;
    saved = saved ? saved : usual;
    if (!saved)
        FAIL_FILE(inventory->header, "was saved without %s, but this run has %s", name, value);
    else if (strcmp(saved, value) != 0)
        FAIL_FILE(inventory->header, "was saved with %s %s, but this run has %s", name, saved,
                  value);
}

static bool parse_count(const char *text, int64_t *count) {
    return parse_note_integer(text, count) && *count >= 0 && *count <= MAX_COUNT;
}

static void read_count(struct inventory *inventory, const char *key, int64_t *value,
                       int64_t usual) {
    const char *text = find_note(inventory->header, key);
    int64_t saved = usual;
    if (text && !parse_count(text, &saved))
        FAIL_FILE(inventory->header, "has the senseless %s %s", key, text);
    else
        *value = saved;
}

static void read_at_least(struct inventory *inventory, const char *key, double *value, double usual,
                          double least) {
    const char *text = find_note(inventory->header, key);
    double saved = usual;
    if (text && (!parse_note_number(text, &saved) || !isfinite(saved) || saved < least))
        FAIL_FILE(inventory->header, "has the senseless %s %s", key, text);
    else
        *value = saved;
}

static void read_number(struct inventory *inventory, const char *key, double *value, double usual) {
    read_at_least(inventory, key, value, usual, 0);
}

static void read_loss(struct inventory *inventory, const char *key, double *value, double usual) {
    read_at_least(inventory, key, value, usual, -INFINITY);
}

/* The entry of that name, if it fits the tensor. */
static const struct entry *claim(struct inventory *inventory, const char *name,
                                 const struct tensor *tensor) {
    struct resuming *resuming = resuming_of(inventory);
    const struct header *header = inventory->header;
    const struct entry *entry = reader_find(&resuming->reader, name);
    const struct stored_type *type = stored_type_of(tensor->dtype);
    if (entry && entry->type->format && tensor->dtype == NEAP_F32) /* a frozen weight's 16 bits */
        type = entry->type;
    if (!entry)
        FAIL_FILE(header, "lacks %s, which this run needs", name);
    else if (entry->type != type || !shape_equal(entry->shape, tensor->shape))
        fail_at(header->ctx, header->path,
                entry->type != type ? NEAP_ERROR_DTYPE : NEAP_ERROR_SHAPE,
                "%s is %s %s, but this run wants %s %s", name, entry->type->name,
                SHAPE_TEXT(entry->shape), type->name, SHAPE_TEXT(tensor->shape));
    else
        resuming->is_claimed[entry - header->entries] = true;
    return is_healthy(header->ctx) ? entry : NULL;
}

static void read_tensor(struct inventory *inventory, const char *name, struct tensor *tensor) {
    const struct entry *entry = claim(inventory, name, tensor);
    if (entry)
        changes_add_copy(inventory->changes, tensor, entry);
}

static void read_weight(struct inventory *inventory, const char *name,
                        const struct member *member) {
    read_tensor(inventory, name, member->tensor);
}

static void claim_merged_weight(struct inventory *inventory, const char *name,
                                const struct linear *linear) {
    claim(inventory, name, resolve(linear->weight, "resume"));
}

static bool is_in_file(struct inventory *inventory, const char *name,
                       const struct parameter_state *parameter) {
    return reader_find(&resuming_of(inventory)->reader, name) != NULL;
}

static const struct clerk resumer = {.term = check_term,
                                     .count = read_count,
                                     .number = read_number,
                                     .loss = read_loss,
                                     .weight = read_weight,
                                     .merged_weight = claim_merged_weight,
                                     .has_state = is_in_file,
                                     .state = read_tensor};

static bool check_file(struct resuming *resuming) {
    struct header *header = &resuming->reader.header;
    if (!header_note(header, "", STEP_KEY) || !header_note(header, "", VERSION_KEY))
        return FAIL_FILE(header, "is no checkpoint: it holds only weights, for neap_load");
    qsort(header->notes, (size_t)header->note_count, sizeof *header->notes, compare_keys);
    resuming->is_claimed = host_allocate(header->ctx, (size_t)header->entry_count, sizeof(bool));
    resuming->inventory.changes = &resuming->changes;
    resuming->inventory.leaves_base_out = find_note(header, BASE_FINGERPRINT_KEY) != NULL;
    if (!resuming->is_claimed || !check_base(resuming->inventory.layer, &resuming->reader) ||
        !inventory_visit(&resuming->inventory, &resumer))
        return false;
    for (int64_t i = 0; i < header->entry_count; i++)
        if (!resuming->is_claimed[i])
            return FAIL_FILE(header, "holds %s, which this run has no place for",
                             header->entries[i].name);
    settings_read(&resuming->changes, resuming->inventory.layer);
    return neap_synchronize(header->ctx) == NEAP_OK;
}

neap_status neap_resume_with(neap_layer *layer, const char *path,
                             const neap_checkpoint_options *options) {
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    neap_ctx *ctx = layer->ctx;
    struct resuming resuming = {.changes = {.reader = &resuming.reader}};
    struct header *header = &resuming.reader.header;
    if (reader_open(&resuming.reader, ctx, path) &&
        inventory_begin(&resuming.inventory, header, layer, options) && check_file(&resuming)) {
        discard_gradients(ctx);
    }
    changes_finish(&resuming.changes);
    reader_close(&resuming.reader);
    free(resuming.is_claimed);
    return neap_error(ctx);
}

int64_t neap_checkpoint_step(const neap_file *file) {
    const char *text = neap_file_metadata(file, STEP_KEY);
    int64_t step = 0;
    return text && neap_file_metadata(file, VERSION_KEY) && parse_count(text, &step) ? step : -1;
}
