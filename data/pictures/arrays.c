/* Pictures and labels in NPY and IDX files. Plain bytes are read where they lie. Anything else is
 * read whole, and kept as bytes. */
#include "data/pictures/set.h"
#include "io/arrays/array.h"
#include "runtime/hash.h"
#include "tensor/shape.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MNIST_CLASSES = 10, MOST_STORED_SIDE = 65535, PIECE_BYTES = 1 << 16 };

static bool is_npy(const char *path) {
    return fnmatch("*npy?(.gz)", path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static const neap_array *read_whole(neap_ctx *ctx, const char *path) {
    return is_npy(path) ? neap_read_npy(ctx, path) : neap_read_idx(ctx, path);
}

static double element_at(const neap_array *array, int64_t i) {
    switch (array->dtype) {
    case NEAP_F32: return ((const float *)array->elements)[i];
    case NEAP_F64: return ((const double *)array->elements)[i];
    case NEAP_I32: return ((const int32_t *)array->elements)[i];
    case NEAP_I64: return (double)((const int64_t *)array->elements)[i];
    default: return ((const uint8_t *)array->elements)[i];
    }
}

/* In place. Values that end at 1 are shares of 255. */
static bool make_bytes(const struct picture_set *set, neap_array *array) {
    int64_t count = shape_count(array->shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = element_at(array, i);
        if (!(value >= 0 && value <= UINT8_MAX))
            return FAIL_FILE(set,
                             "has the value %g at element %" PRId64
                             ", but pixels are from 0 to 1, or from 0 to 255",
                             value, i);
        largest = fmax(largest, value);
    }
    double scale = largest <= 1 + 0.5 / UINT8_MAX ? UINT8_MAX : 1;
    for (int64_t i = 0; i < count; i++)
        ((uint8_t *)array->elements)[i] = (uint8_t)fmin(rint(element_at(array, i) * scale), 255);
    void *shrunk = realloc(array->elements, (size_t)count);
    *array = (neap_array){NEAP_U8, array->shape, shrunk ? shrunk : array->elements};
    return true;
}

/* Of [count, a, b, c]. Two equal sides are the picture's, and otherwise the shorter end has the
 * channels. */
static bool has_channels_last(const int64_t *dims) {
    bool ends_in_colours = dims[3] == 1 || dims[3] == 3;
    if (dims[1] != dims[3] && !ends_in_colours && dims[1] != 1 && dims[1] != 3 &&
        (dims[1] == dims[2] || dims[2] == dims[3]))
        return dims[1] == dims[2];
    return dims[3] <= dims[1];
}

static bool read_shape(struct picture_set *set, neap_shape shape) {
    if (shape.rank != 3 && shape.rank != 4)
        return FAIL_FILE(set,
                         "holds an array of rank %d, but pictures are [count, height, width], with "
                         "any channels last or second",
                         shape.rank);
    const int64_t *dims = shape.dims;
    bool is_last = shape.rank == 3 || has_channels_last(dims);
    int64_t channels = shape.rank == 3 ? 1 : dims[is_last ? 3 : 1];
    int64_t height = dims[is_last ? 1 : 2], width = dims[is_last ? 2 : 3];
    if (shape_count(shape) == 0)
        return FAIL_FILE(set, "has no images");
    if (channels > NEAP_MAX_CHANNELS || height > MOST_STORED_SIDE || width > MOST_STORED_SIDE)
        return FAIL_FILE(set, "has the shape %s, and the limits are %d channels and %d on a side",
                         SHAPE_TEXT(shape), NEAP_MAX_CHANNELS, MOST_STORED_SIDE);
    set->shown.count = dims[0];
    set->array.stored = (struct picture_shape){(int)channels, (int)height, (int)width};
    set->array.has_channels_last = is_last && channels > 1;
    return true;
}

static bool open_pixels(struct picture_set *set) {
    struct array_file file = {.ctx = set->ctx, .path = set->path};
    bool is_plain = false;
    if (!peek_at_array(&file, is_npy(set->path) ? read_npy_header : read_idx_header, &is_plain) ||
        !read_shape(set, file.shape))
        return false;
    if (is_plain && file.type->dtype == NEAP_U8) {
        set->array.offset = file.header_bytes;
        set->array.descriptor = open_regular_file(set->ctx, set->path, "a file", NULL);
        return set->array.descriptor >= 0;
    }
    neap_array *array = (neap_array *)read_whole(set->ctx, set->path);
    if (!array || !read_shape(set, array->shape) ||
        (array->dtype != NEAP_U8 && !make_bytes(set, array)))
        return false;
    set->array.pixels = array->elements;
    return true;
}

/* As int32, unless they are bytes. `largest` gets the place of the first of the largest. */
static const neap_array *read_labels(const struct picture_set *set, int64_t *largest) {
    const char *path = set->shown.labels_path;
    const neap_array *given = read_whole(set->ctx, path);
    int64_t count = set->shown.count;
    if (given && (given->shape.rank == 0 || shape_count(given->shape) != given->shape.dims[0]))
        fail_at(set->ctx, path, NEAP_ERROR_FILE,
                "has the shape %s, but labels are one whole number for each picture",
                SHAPE_TEXT(given->shape));
    else if (given && given->shape.dims[0] != count)
        fail_at(set->ctx, path, NEAP_ERROR_FILE,
                "has %" PRId64 " labels, but %s has %" PRId64 " images", given->shape.dims[0],
                set->path, count);
    int32_t *labels = given && is_healthy(set->ctx)
                          ? host_allocate(set->ctx, (size_t)count, sizeof *labels)
                          : NULL;
    for (int64_t i = 0; labels && i < count && is_healthy(set->ctx); i++) {
        double label = element_at(given, i);
        if (!(label >= 0 && label < NEAP_MAX_CLASSES) || label != floor(label))
            fail_at(set->ctx, path, NEAP_ERROR_FILE,
                    "has the label %g at index %" PRId64 ", but labels are whole numbers below %d",
                    label, i, NEAP_MAX_CLASSES);
        else if ((labels[i] = (int32_t)label) > labels[*largest])
            *largest = i;
    }
    if (labels && is_healthy(set->ctx) && given->dtype == NEAP_U8) {
        free(labels);
        return given;
    }
    neap_array_release(given);
    return array_adopt(set->ctx, (neap_array){NEAP_I32, NEAP_SHAPE(count), labels});
}

static bool number_classes(struct picture_set *set, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        char name[sizeof "-9223372036854775808"];
        (void)snprintf(name, sizeof name, "%" PRId64, i);
        if (!set_add_class(set, name))
            return false;
    }
    return true;
}

static bool open_labels(struct picture_set *set, const char *path,
                        const neap_pictures_options *options) {
    if (!*path)
        return FAIL_FILE(set,
                         "has no labels beside it: name the two images and labels, or x and y");
    if (!path_exists(path) && errno == ENOENT)
        return fail_at(set->ctx, path, NEAP_ERROR_FILE, "is missing, with or without .gz");
    int64_t place = 0;
    set->shown.labels_path = host_duplicate(set->ctx, path);
    const neap_array *labels = set->shown.labels_path ? read_labels(set, &place) : NULL;
    if (!labels)
        return false;
    set->array.labels = *labels;
    int64_t count = neap_picture_label(&set->shown, place) + 1;
    if (count <= options->class_count)
        return set_adopt_classes(set, options);
    if (options->classes && !options->new_classes)
        return fail_at(set->ctx, path, NEAP_ERROR_FILE,
                       "has the label %" PRId64 " at index %" PRId64
                       ", out of the range 0 to %" PRId64,
                       count - 1, place, options->class_count - 1);
    bool is_like_mnist = !is_npy(set->path) && set->array.stored.channels == 1;
    return number_classes(set, is_like_mnist && count < MNIST_CLASSES ? MNIST_CLASSES : count);
}

static bool is_as_stored(const struct picture_set *set) {
    struct picture_shape shape = shape_of_set(set);
    return !set->array.has_channels_last && memcmp(&shape, &set->array.stored, sizeof shape) == 0;
}

static uint64_t hash_pixels(const struct picture_set *set, uint64_t seed) {
    const struct picture_array *array = &set->array;
    size_t bytes = (size_t)set->shown.count * picture_bytes(array->stored);
    if (array->pixels)
        return hash_bytes(seed, array->pixels, bytes);
    uint8_t piece[PIECE_BYTES];
    XXH64_state_t state;
    (void)XXH64_reset(&state, seed);
    for (size_t done = 0; done < bytes && is_healthy(set->ctx); done += PIECE_BYTES) {
        size_t size = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        if (read_at(array->descriptor, piece, size, array->offset + (int64_t)done))
            (void)XXH64_update(&state, piece, size);
        else
            fail_errno(set->ctx, set->path, "read");
    }
    return XXH64_digest(&state);
}

/* Checkpoints of format 1 hold this hash, for bytes that are used as they are stored. */
uint64_t pictures_fingerprint(const neap_pictures *pictures) {
    const struct picture_set *set = set_of(pictures);
    const neap_array *labels = &set->array.labels;
    if (set->files || pictures->fingerprint)
        return pictures->fingerprint;
    struct picture_shape shape = shape_of_set(set);
    uint64_t hash = hash_pixels(set, hash_bytes(0, &pictures->width, sizeof pictures->width));
    if (labels->elements)
        hash = hash_bytes(hash, labels->elements,
                          (size_t)pictures->count * neap_dtype_size(labels->dtype));
    return is_as_stored(set) ? hash : hash_bytes(hash, &shape, sizeof shape);
}

bool open_arrays(struct picture_set *set, const char *labels_path,
                 const neap_pictures_options *options) {
    if (open_pixels(set) && set_settle_shape(set, options, set->array.stored) &&
        (options->unlabelled || open_labels(set, labels_path, options)) && !options->unchecked)
        set->shown.fingerprint = pictures_fingerprint(&set->shown);
    return is_healthy(set->ctx);
}

const neap_pictures *pictures_in_memory(neap_ctx *ctx, const neap_array *pixels,
                                        const neap_array *labels) {
    struct picture_set *set = set_new(ctx, "the array of pictures");
    if (!set || !read_shape(set, pixels->shape) ||
        !set_settle_shape(set, NEAP_PICTURES_OPTIONS(), set->array.stored))
        return NULL;
    set->array.pixels = pixels->elements;
    set->array.labels = *labels;
    return &set->shown;
}

static bool fit_stored(const struct picture_set *set, const uint8_t *stored, uint8_t *result) {
    struct picture_shape from = set->array.stored, to = shape_of_set(set);
    ptrdiff_t channels = from.channels, area = (ptrdiff_t)from.height * from.width;
    ptrdiff_t step = set->array.has_channels_last ? channels : 1;
    ptrdiff_t plane = set->array.has_channels_last ? 1 : area;
    struct fit fit;
    uint8_t *row = calloc((size_t)from.width, (size_t)channels + 2);
    bool is_begun = fit_begin(&fit, from.height, from.width, UPRIGHT, to, result) && row;
    for (ptrdiff_t y = 0; is_begun && y < from.height; y++) {
        for (ptrdiff_t x = 0; x < from.width; x++)
            for (ptrdiff_t channel = 0; channel < channels; channel++)
                row[x * channels + channel] = stored[(y * from.width + x) * step + channel * plane];
        convert_channels(row, from.width, from.channels, to.channels);
        fit_row(&fit, row);
    }
    fit_end(&fit);
    free(row);
    return is_begun;
}

bool read_from_array(const void *user, int64_t index, void *result, char why[PICTURE_WHY_BYTES]) {
    const struct picture_set *set = user;
    const struct picture_array *array = &set->array;
    size_t bytes = picture_bytes(array->stored), offset = (size_t)index * bytes;
    uint8_t *stored = is_as_stored(set) ? result : malloc(bytes);
    if (stored && array->pixels)
        memcpy(stored, array->pixels + offset, bytes);
    bool is_read = stored &&
                   (array->pixels ||
                    read_at(array->descriptor, stored, bytes, array->offset + (int64_t)offset)) &&
                   (stored == result || fit_stored(set, stored, result));
    if (!is_read)
        (void)snprintf(why, PICTURE_WHY_BYTES, "cannot read: %s", strerror(errno));
    if (stored != result)
        free(stored);
    return is_read;
}
