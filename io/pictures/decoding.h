/* What the decoder of a format is given. It reports the size and any EXIF, and then each row. */
#ifndef NEAP_IO_PICTURES_DECODING_H
#define NEAP_IO_PICTURES_DECODING_H

#include "io/pictures/picture.h"

/* A decoder's rows have room for this many bytes in a pixel. */
enum { MOST_PIXEL_BYTES = 4 };

struct decoding {
    const uint8_t *bytes;
    size_t length;
    char *why;

    struct picture_shape stored;
    int orientation;

    struct picture_shape shape;
    uint8_t *pixels; /* NULL if the rows are not wanted */
    struct fit fit;
};

/* Sets `why`, and returns false. */
bool decoding_fail(struct decoding *decoding, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* From the contents of an EXIF block, which start with a TIFF header. */
bool decoding_orient(struct decoding *decoding, const uint8_t *exif, size_t length);

/* Refuses an absurd size. `is_held` is for a file that cannot be decoded row by row. */
bool decoding_admit(struct decoding *decoding, int64_t height, int64_t width, bool is_held);

/* After the size and the EXIF. */
bool decoding_begin(struct decoding *decoding, bool is_grey);

/* Takes the next row, of 1 channel or 3, and may change it. */
void decoding_row(struct decoding *decoding, uint8_t *row, int channels);

bool decode_png(struct decoding *decoding);
bool decode_jpeg(struct decoding *decoding);

#endif
