/* Fills in what a file from PyTorch, or one of format 1, does not record. */
#include "images/classifier.h"

#include "images/data.h"
#include "output/output.h"

#include <inttypes.h>
#include <stdlib.h>

static int number_classes(struct classifier *classifier) {
    enum { NAME_BYTES = 24 };
    size_t count = (size_t)classifier->sizes.classes;
    const char **names = classifier->numbers = calloc(count, sizeof *names + NAME_BYTES);
    if (!names)
        return failure("the host has no memory");
    for (size_t i = 0; i < count; i++) {
        char *name = (char *)(names + count) + i * NAME_BYTES;
        (void)snprintf(name, NAME_BYTES, "%zu", i);
        names[i] = name;
    }
    classifier->pictures.classes = names;
    classifier->pictures.class_count = classifier->sizes.classes;
    return 0;
}

int read_classifier(neap_ctx *ctx, const char *path, const struct settings *settings,
                    struct classifier *classifier) {
    *classifier = (struct classifier){.sizes.size = sizeof classifier->sizes};
    if (neap_read_revnet_options(ctx, path, &classifier->sizes) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    if (read_picture_options(ctx, path, settings, &classifier->pictures) != 0)
        return STATUS_FAILURE;
    int64_t classes = classifier->sizes.classes, names = classifier->pictures.class_count;
    classifier->pictures.channels = classifier->sizes.channels;
    if (classes < 1 || classes > NEAP_MAX_CLASSES || (names && names != classes))
        return failure("%s: is damaged: it has %" PRId64 " classes, and names for %" PRId64, path,
                       classes, names);
    return names ? 0 : number_classes(classifier);
}
