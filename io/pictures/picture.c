/* Reads a picture's file, and hands it to the decoder that its first bytes name. */
#include "io/access.h"
#include "io/arrays/array.h"
#include "io/pictures/decoding.h"
#include "runtime/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libexif/exif-data.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OPENING_BYTES = 4,
    MOST_FILE_BYTES = 1 << 29,
    MOST_SIDE = 65535,
    MOST_PIXELS = 1 << 28,
    MOST_HELD_PIXELS = 1 << 26
};

typedef bool decoder(struct decoding *decoding);

bool decoding_fail(struct decoding *decoding, const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(decoding->why, PICTURE_WHY_BYTES, format, values);
    va_end(values);
    return false;
}

bool decoding_orient(struct decoding *decoding, const uint8_t *exif, size_t length) {
    static const char opening[] = {'E', 'x', 'i', 'f', 0, 0}; /* which libexif looks for */
    uint8_t *block = malloc(sizeof opening + length);
    ExifData *data = NULL;
    if (block) {
        memcpy(mempcpy(block, opening, sizeof opening), exif, length);
        data = exif_data_new_from_data(block, (unsigned)(sizeof opening + length));
    }
    free(block);
    if (!data)
        return decoding_fail(decoding, "the host has no memory for its EXIF");
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int value = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort)
                    ? exif_get_short(entry->data, exif_data_get_byte_order(data))
                    : UPRIGHT;
    decoding->orientation = value > UPRIGHT && value <= LAST_ORIENTATION ? value : UPRIGHT;
    exif_data_unref(data);
    return true;
}

bool decoding_admit(struct decoding *decoding, int64_t height, int64_t width, bool is_held) {
    int most = is_held ? MOST_HELD_PIXELS : MOST_PIXELS;
    if (height > MOST_SIDE || width > MOST_SIDE || height * width > most)
        return decoding_fail(decoding,
                             "claims to be %" PRId64 " by %" PRId64
                             ", and the limits are %d on a side and %d pixels%s",
                             height, width, MOST_SIDE, most,
                             is_held ? " for an interlaced or progressive file" : "");
    decoding->stored = (struct picture_shape){.height = (int)height, .width = (int)width};
    return true;
}

bool decoding_begin(struct decoding *decoding, bool is_grey) {
    decoding->stored.channels = is_grey ? 1 : 3;
    return !decoding->pixels ||
           fit_begin(&decoding->fit, decoding->stored.height, decoding->stored.width,
                     decoding->orientation, decoding->shape, decoding->pixels) ||
           decoding_fail(decoding, "the host has no memory to resize it");
}

void decoding_row(struct decoding *decoding, uint8_t *row, int channels) {
    if (!decoding->pixels)
        return;
    convert_channels(row, decoding->stored.width, channels, decoding->shape.channels);
    fit_row(&decoding->fit, row);
}

/* Names are often wrong, so they have no say. */
static decoder *decoder_for(const uint8_t opening[OPENING_BYTES]) {
    if (memcmp(opening, "\x89PNG", strlen("\x89PNG")) == 0)
        return decode_png;
    return memcmp(opening, "\xFF\xD8\xFF", strlen("\xFF\xD8\xFF")) == 0 ? decode_jpeg : NULL;
}

/* Without O_NONBLOCK a pipe would wait for a writer. */
static int open_to_read(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

bool starts_as_picture(const char *path) {
    uint8_t opening[OPENING_BYTES];
    int descriptor = open_to_read(path);
    if (descriptor < 0)
        return false;
    bool is_picture =
        pread(descriptor, opening, sizeof opening, 0) == OPENING_BYTES && decoder_for(opening);
    close(descriptor);
    return is_picture;
}

static bool load(struct decoding *decoding, int descriptor) {
    struct stat status;
    uint8_t opening[OPENING_BYTES] = {0};
    if (descriptor < 0 || fstat(descriptor, &status) != 0 ||
        pread(descriptor, opening, sizeof opening, 0) < 0)
        return decoding_fail(decoding, "cannot read: %s", strerror(errno));
    if (status.st_size == 0)
        return decoding_fail(decoding, "is empty");
    if (!decoder_for(opening))
        return decoding_fail(decoding,
                             "is no PNG or JPEG picture: it starts with %02X %02X %02X %02X%s",
                             opening[0], opening[1], opening[2], opening[3], guess_format(opening));
    if (status.st_size > MOST_FILE_BYTES)
        return decoding_fail(decoding, "has %jd bytes, and the limit is %d",
                             (intmax_t)status.st_size, MOST_FILE_BYTES);
    uint8_t *bytes = malloc((size_t)status.st_size + OPENING_BYTES);
    decoding->bytes = bytes;
    if (!bytes)
        return decoding_fail(decoding, "the host has no memory to read it");
    decoding->length = (size_t)status.st_size;
    bool is_read = read_at(descriptor, bytes, decoding->length, 0);
    memcpy(bytes, opening, sizeof opening); /* in case it has changed meanwhile */
    return is_read || decoding_fail(decoding, "cannot read: %s", strerror(errno));
}

static bool decode_file(struct decoding *decoding, const char *path) {
    int descriptor = open_to_read(path);
    bool is_loaded = load(decoding, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    bool is_decoded = is_loaded && decoder_for(decoding->bytes)(decoding);
    fit_end(&decoding->fit);
    return is_decoded;
}

bool picture_survey(const char *path, struct picture_survey *survey, char why[PICTURE_WHY_BYTES]) {
    struct decoding decoding = {.orientation = UPRIGHT};
    decoding.why = why;
    bool is_good = decode_file(&decoding, path);
    struct picture_shape shape = decoding.stored;
    if (swaps_sides(decoding.orientation))
        shape = (struct picture_shape){shape.channels, shape.width, shape.height};
    if (is_good)
        *survey = (struct picture_survey){shape, hash_bytes(0, decoding.bytes, decoding.length)};
    free((void *)decoding.bytes);
    return is_good;
}

bool picture_read(const char *path, struct picture_shape shape, uint8_t *pixels,
                  char why[PICTURE_WHY_BYTES]) {
    struct decoding decoding = {.orientation = UPRIGHT, .shape = shape};
    decoding.why = why;
    decoding.pixels = pixels;
    bool is_good = decode_file(&decoding, path);
    free((void *)decoding.bytes);
    return is_good;
}
