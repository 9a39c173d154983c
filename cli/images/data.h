/* The pictures that a run trains and validates on. Each function that returns an int returns the
 * exit status. */
#ifndef NEAP_CLI_IMAGES_DATA_H
#define NEAP_CLI_IMAGES_DATA_H

#include "training/workload.h"

/* The context owns the sets. */
struct picture_data {
    const neap_pictures *training;
    const neap_pictures *validation; /* or NULL */
    int64_t held_out;
};

/* How the pictures of a saved model were opened, if `path` is not NULL, and then --size. */
int read_picture_options(neap_ctx *ctx, const char *path, const struct settings *settings,
                         neap_pictures_options *options);

int check_picture_size(const neap_pictures *pictures);

/* A plan without --data imagines them. */
int read_picture_data(neap_ctx *ctx, struct settings *settings, neap_pictures_options options,
                      struct picture_data *data);

typedef const neap_task *picture_task_maker(neap_layer *model, const neap_pictures *pictures,
                                            const neap_task_options *options);

/* The workload of a model on that data, whose description starts with `model_text`. */
struct workload picture_workload(neap_layer *model, picture_task_maker *make_task,
                                 const struct picture_data *data, const struct settings *settings,
                                 const char *model_text);

#endif
