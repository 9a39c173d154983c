/* What a saved model records of its pictures: their size, and their classes as a JSON list. */
#include "io/access.h"
#include "io/json.h"
#include "layers/tree/layer.h"
#include "models/pictures/task.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>

#define CLASSES_KEY "classes"

static const char *classes_text(neap_ctx *ctx, const neap_pictures *pictures) {
    json_t *list = json_array();
    for (int64_t i = 0; i < pictures->class_count && is_healthy(ctx); i++)
        json_add(ctx, list, json_string(pictures->classes[i]));
    char *text = is_healthy(ctx) ? json_text(ctx, list, false) : NULL;
    const char *kept = text ? model_format(ctx, "%s", text) : NULL;
    json_decref(list);
    free(text);
    return kept;
}

void note_pictures(struct pictures_task *own) {
    neap_ctx *ctx = own->task.model->ctx;
    const neap_pictures *pictures = own->pictures;
    neap_metadata *note = own->notes;
    *note++ = (neap_metadata){"channels", model_format(ctx, "%" PRId64, pictures->channels)};
    *note++ = (neap_metadata){"height", model_format(ctx, "%" PRId64, pictures->height)};
    *note++ = (neap_metadata){"width", model_format(ctx, "%" PRId64, pictures->width)};
    if (pictures->class_count > 0)
        *note++ = (neap_metadata){CLASSES_KEY, classes_text(ctx, pictures)};
    own->task.notes = own->notes;
    own->task.note_count = note - own->notes;
}

static bool read_size(const struct saved_model *saved, const char *key, int64_t *size) {
    const char *text = neap_file_metadata(saved->file, key);
    char *end = NULL;
    *size = text ? strtoll(text, &end, 10) : 0;
    return !text || (*size > 0 && *end == '\0') ||
           FAIL_FILE(saved, "is damaged: its %s is '%.40s'", key, text);
}

static bool read_classes(const struct saved_model *saved, neap_pictures_options *options) {
    const char *text = neap_file_metadata(saved->file, CLASSES_KEY);
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    size_t count = json_array_size(list), done = 0;
    const char **classes = count ? model_allocate(saved->ctx, count * sizeof *classes) : NULL;
    for (; classes && done < count && json_is_string(json_array_get(list, done)); done++)
        classes[done] =
            model_format(saved->ctx, "%s", json_string_value(json_array_get(list, done)));
    json_decref(list);
    options->classes = classes;
    options->class_count = (int64_t)count;
    return !text || (count > 0 && done == count && is_healthy(saved->ctx)) ||
           FAIL_FILE(saved, "is damaged: its classes are no JSON list of names");
}

neap_status neap_read_pictures_options(neap_ctx *ctx, const char *path,
                                       neap_pictures_options *options) {
    neap_pictures_options found = *NEAP_PICTURES_OPTIONS();
    struct saved_model saved = {ctx, path, "a model of pictures", NULL};
    if (saved_open(&saved, "neap_pictures_options", &found, options) &&
        read_size(&saved, "channels", &found.channels) &&
        read_size(&saved, "height", &found.height) && read_size(&saved, "width", &found.width) &&
        read_classes(&saved, &found))
        options_export(options, options->size, &found);
    return saved_close(&saved);
}
