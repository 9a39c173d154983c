/* What a saved RevNet says of itself and of its pictures. */
#ifndef NEAP_CLI_IMAGES_CLASSIFIER_H
#define NEAP_CLI_IMAGES_CLASSIFIER_H

#include "command.h"

struct classifier {
    neap_revnet_options sizes;
    neap_pictures_options pictures;
    void *numbers; /* the classes' names if the file has none, to be given to free */
};

/* Returns the exit status. */
int read_classifier(neap_ctx *ctx, const char *path, const struct settings *settings,
                    struct classifier *classifier);

#endif
