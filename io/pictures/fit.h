/* Fits a picture to a size as its rows arrive: scales it to cover the size, cuts out the centre,
 * and turns it upright. The filter is a triangle as wide as the scale, as in Pillow's BILINEAR. */
#ifndef NEAP_IO_PICTURES_FIT_H
#define NEAP_IO_PICTURES_FIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct picture_shape {
    int channels, height, width;
};

static inline size_t picture_bytes(struct picture_shape shape) {
    return (size_t)shape.channels * (size_t)shape.height * (size_t)shape.width;
}

/* EXIF numbers its orientations from 1 to 8. */
enum { UPRIGHT = 1, LAST_ORIENTATION = 8 };

static inline bool swaps_sides(int orientation) {
    return orientation > LAST_ORIENTATION / 2;
}

/* Along one axis of the picture as it is stored. */
struct filter {
    int length, widest;
    struct taps {
        int first, count;
    } * taps;
    float *weights;   /* [length, widest] */
    ptrdiff_t stride; /* in a plane of the result */
};

struct fit {
    struct filter rows, columns;
    int channels;
    uint8_t
        *origin;    /* of the result [channels, height, width], where the first stored pixel goes */
    int next_row;   /* of the stored picture */
    int first_open; /* the first row of the result that still waits for some */
    int most_open;
    size_t span; /* the elements of a stored row that the crop reaches */
    float *sums; /* [most_open, span] */
};

/* False if the host has no memory. End it either way. A zeroed one may be ended too. */
bool fit_begin(struct fit *fit, int height, int width, int orientation, struct picture_shape shape,
               uint8_t *result);
void fit_end(struct fit *fit);

/* Takes the next row, [width, channels]. */
void fit_row(struct fit *fit, const uint8_t *row);

/* Converts a row in place between 1 channel and 3. It must have room for both. */
void convert_channels(uint8_t *row, int width, int from, int to);

#endif
