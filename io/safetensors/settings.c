/* Moves layers' settings into a header, and out of one. */
#include "io/safetensors/settings.h"

#include "layers/tree/layer.h"

#define SETTING_KEY_PREFIX OWN_KEY_PREFIX "setting."

static void add_setting(const char *name, struct setting *setting, void *header) {
    header_add_note(
        header, SETTING_KEY_PREFIX, name,
        integer_note(tracked_get(((struct header *)header)->ctx, &setting->value)).text);
}

void settings_add(struct header *header, neap_layer *layer) {
    layer_visit_settings(layer, add_setting, header);
}

static void set_setting(const struct change *change) {
    ((struct setting *)change->subject)->value = (struct tracked){change->count};
}

static void read_setting(const char *name, struct setting *setting, void *user) {
    struct changes *changes = user;
    const struct header *header = &changes->reader->header;
    const char *text = header_note(header, SETTING_KEY_PREFIX, name);
    int64_t value = 0;
    if (!text)
        return;
    if (parse_note_integer(text, &value) && value >= setting->low && value <= setting->high)
        changes_add(changes,
                    (struct change){.make = set_setting, .subject = setting, .count = value});
    else
        FAIL_FILE(header, "the setting %s is %s, but the model takes %d to %d", name, text,
                  setting->low, setting->high);
}

void settings_read(struct changes *changes, neap_layer *layer) {
    layer_visit_settings(layer, read_setting, changes);
}
