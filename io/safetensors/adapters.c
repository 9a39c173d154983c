/* Moves adapters' scales into a header, and out of one. Each is under the name of its B matrix. */
#include "io/safetensors/adapters.h"

#include "layers/linear.h"
#include "layers/tree/pattern.h"
#include "layers/tree/tree.h"

#include <stdlib.h>

#define SCALE_KEY_PREFIX OWN_KEY_PREFIX "lora_scale."

/* The caller frees it. NULL for a layer without an adapter. */
static char *name_of_up(const neap_layer *top, const neap_layer *layer) {
    const struct linear *linear = linear_of(layer);
    return linear && linear->adapter.up ? layer_dotted_name(top, linear->adapter.up, "weight")
                                        : NULL;
}

struct adding {
    struct header *header;
    const neap_layer *top;
    const char *only;
};

static void add_scale(neap_layer *layer, void *user) {
    const struct adding *adding = user;
    char *name = name_of_up(adding->top, layer);
    if (name && (!adding->only || pattern_matches(adding->only, name)))
        header_add_note(adding->header, SCALE_KEY_PREFIX, name,
                        number_note(linear_of(layer)->adapter.scale).text);
    free(name);
}

void adapter_scales_add(struct header *header, neap_layer *top, const char *only) {
    layer_walk(top, add_scale, &(struct adding){header, top, only});
}

struct reading {
    struct changes *changes;
    const neap_layer *top;
    source_finder *find;
    void *user;
};

static void set_scale(const struct change *change) {
    neap_layer *layer = change->subject;
    linear_of(layer)->adapter.scale = change->number;
}

static void adopt_scale(struct changes *changes, neap_layer *layer, const char *name,
                        const char *text) {
    const struct header *header = &changes->reader->header;
    const struct adapter *adapter = &linear_of(layer)->adapter;
    double rank = (double)linear_of(adapter->down)->out, scale = 0;
    if (!parse_note_number(text, &scale) || !(scale > 0 && isfinite(scale)))
        FAIL_FILE(header, "has the senseless scale %s for %s", text, name);
    else if (scale != adapter->scale && !adapter->has_default_scale)
        FAIL_FILE(header, "%s was saved with alpha %g, but the model has %g: leave .alpha out",
                  name, scale * rank, adapter->scale * rank);
    else
        changes_add(changes, (struct change){.make = set_scale, .subject = layer, .number = scale});
}

static void read_scale(neap_layer *layer, void *user) {
    const struct reading *reading = user;
    char *name = name_of_up(reading->top, layer);
    const struct entry *entry = name ? reading->find(name, reading->user) : NULL;
    const char *text =
        entry ? header_note(&reading->changes->reader->header, SCALE_KEY_PREFIX, entry->name)
              : NULL;
    if (text)
        adopt_scale(reading->changes, layer, name, text);
    free(name);
}

void adapter_scales_read(struct changes *changes, neap_layer *top, source_finder *find,
                         void *user) {
    layer_walk(top, read_scale, &(struct reading){changes, top, find, user});
}
