/* Reads a PNG or JPEG file. It has no context, so any thread may call it. */
#ifndef NEAP_IO_PICTURES_PICTURE_H
#define NEAP_IO_PICTURES_PICTURE_H

#include "io/pictures/fit.h"

enum { PICTURE_WHY_BYTES = 256 };

struct picture_survey {
    struct picture_shape shape; /* upright, with 1 channel or 3 */
    uint64_t hash;              /* of the file */
};

/* Both give the cause of a failure in `why`. The first decodes the file only to check it. */
bool picture_survey(const char *path, struct picture_survey *survey, char why[PICTURE_WHY_BYTES]);
bool picture_read(const char *path, struct picture_shape shape, uint8_t *pixels,
                  char why[PICTURE_WHY_BYTES]);

/* Whether the file starts as one of those formats does. */
bool starts_as_picture(const char *path);

#endif
