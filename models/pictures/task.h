/* What the tasks on pictures share. */
#ifndef NEAP_MODELS_PICTURES_TASK_H
#define NEAP_MODELS_PICTURES_TASK_H

#include "models/model.h"

enum { PIXELS, LABELS };
enum { MOST_PICTURE_NOTES = 4 };

struct pictures_task {
    neap_task task;
    const neap_pictures *pictures;
    neap_task_options options;
    neap_metadata kind, notes[MOST_PICTURE_NOTES];
};

/* All of a task but its loss and its score, for a model of that kind. NULL on failure. */
struct pictures_task *pictures_task_new(neap_layer *model, const neap_pictures *pictures,
                                        const neap_task_options *given, const char *kind,
                                        bool has_labels);

/* A training batch's bytes, with the crops and flips of the options. */
neap_tensor augmented(const struct pictures_task *own, neap_tensor pixels);

/* What a classifier makes of bytes. */
neap_tensor picture_logits(neap_layer *model, neap_tensor pixels);

/* Gives the task notes of its pictures, for neap_read_pictures_options. */
void note_pictures(struct pictures_task *own);

#endif
