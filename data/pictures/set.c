/* Opens a set of pictures, and answers for it. */
#include "data/pictures/set.h"

#include "data/pictures/layout.h"
#include "io/text/utf8.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

DEFINE_OPTIONS(pictures, NEAP_PICTURES_OPTIONS)

enum { MOST_PICTURE_BYTES = 1 << 26 };

static void destroy_set(struct resource *resource) {
    struct picture_set *set = CONTAINER_OF(resource, struct picture_set, resource);
    ahead_close(set->ahead);
    for (int64_t i = 0; i < set->shown.class_count; i++)
        free(set->classes[i]);
    if (set->array.descriptor >= 0)
        close(set->array.descriptor);
    free(set->classes);
    free(set->files);
    free(set->names.at);
    free((char *)set->path);
    free((char *)set->shown.labels_path);
    free(set);
}

struct picture_set *set_new(neap_ctx *ctx, const char *path) {
    struct picture_set *set = host_allocate(ctx, 1, sizeof *set);
    if (!set)
        return NULL;
    set->ctx = ctx;
    set->array.descriptor = -1;
    context_own(ctx, &set->resource, destroy_set);
    set->shown.path = set->path = host_duplicate(ctx, path);
    return set->path ? set : NULL;
}

bool set_add_class(struct picture_set *set, const char *name) {
    size_t count = (size_t)set->shown.class_count;
    if (count == NEAP_MAX_CLASSES)
        return FAIL_FILE(set, "has more classes than the limit of %d", NEAP_MAX_CLASSES);
    if (utf8_valid_length(name, strlen(name)) < strlen(name))
        return FAIL_FILE(set, "has a class whose name is not UTF-8: %s", name);
    char **classes = host_grow(set->ctx, set->classes, count, sizeof *classes);
    if (!classes)
        return false;
    set->classes = classes;
    set->shown.classes = (const char *const *)classes;
    classes[count] = host_duplicate(set->ctx, name);
    set->shown.class_count += classes[count] != NULL;
    return classes[count] != NULL;
}

bool set_adopt_classes(struct picture_set *set, const neap_pictures_options *options) {
    while (set->shown.class_count > 0)
        free(set->classes[--set->shown.class_count]);
    free(set->classes);
    set->classes = NULL;
    for (int64_t i = 0; i < options->class_count; i++)
        if (!set_add_class(set, options->classes[i]))
            return false;
    return true;
}

static bool is_grey_or_colour(int64_t channels) {
    return channels == 1 || channels == 3;
}

bool set_settle_shape(struct picture_set *set, const neap_pictures_options *options,
                      struct picture_shape own) {
    neap_pictures *shown = &set->shown;
    shown->channels = options->channels ? options->channels : own.channels;
    shown->height = options->height ? options->height : own.height;
    shown->width = options->width ? options->width : own.width;
    if (shown->channels != own.channels &&
        !(is_grey_or_colour(shown->channels) && is_grey_or_colour(own.channels)))
        return FAIL_FILE(set, "has pictures of %d channel%s, which cannot become %" PRId64,
                         own.channels, own.channels == 1 ? "" : "s", shown->channels);
    return picture_bytes(shape_of_set(set)) <= MOST_PICTURE_BYTES ||
           FAIL_FILE(set,
                     "would give pictures of [%" PRId64 ", %" PRId64 ", %" PRId64
                     "], and the limit is %d elements",
                     shown->channels, shown->height, shown->width, MOST_PICTURE_BYTES);
}

static bool check_options(neap_ctx *ctx, const neap_pictures_options *options) {
    if (options->height < 0 || options->height > NEAP_MAX_PICTURE_SIDE || options->width < 0 ||
        options->width > NEAP_MAX_PICTURE_SIDE || !options->height != !options->width)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "pictures want a .height and a .width from 1 to %d, or neither, got %" PRId64
                    " and %" PRId64,
                    NEAP_MAX_PICTURE_SIDE, options->height, options->width);
    if (options->channels < 0 || options->channels > NEAP_MAX_CHANNELS)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "pictures want .channels from 0 to %d, got %" PRId64,
                    NEAP_MAX_CHANNELS, options->channels);
    if (options->unchecked && (!options->height || !options->channels))
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "pictures that are .unchecked need a .height, a .width and .channels");
    bool has_classes = options->class_count >= 0 && !options->classes == !options->class_count;
    for (int64_t i = 0; has_classes && i < options->class_count; i++)
        has_classes = options->classes[i] != NULL;
    return has_classes ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "the pictures' .classes do not match their count");
}

static bool check_path(neap_ctx *ctx, const char *path) {
    return (path && path[0]) || fail(ctx, NEAP_ERROR_ARGUMENT, "pictures want a path");
}

static bool read_options(neap_ctx *ctx, const neap_pictures_options *given,
                         neap_pictures_options *options) {
    return is_healthy(ctx) && read_pictures_options(ctx, given, options) &&
           check_options(ctx, options);
}

static bool open_folder(struct picture_set *set, const neap_pictures_options *options) {
    if (!(options->unlabelled ? list_files(set, set->path, -1) : list_classes(set, options)))
        return false;
    if (set->shown.count == 0)
        return FAIL_FILE(set,
                         "has no PNG or JPEG pictures%s, and no array such as "
                         "train-images-idx3-ubyte or x_train.npy",
                         options->unlabelled ? "" : " in a subfolder for each class");
    return survey_files(set, options);
}

const neap_pictures *neap_open_pictures_with(neap_ctx *ctx, const char *path,
                                             const neap_pictures_options *given) {
    neap_pictures_options options;
    struct layout layout;
    if (!read_options(ctx, given, &options) || !check_path(ctx, path) ||
        !find_part(ctx, path, options.validation, &layout))
        return NULL;
    struct picture_set *set = set_new(ctx, layout.pictures.text);
    bool is_open = set && (layout.is_array ? open_arrays(set, layout.labels.text, &options)
                                           : open_folder(set, &options));
    return is_open ? &set->shown : NULL;
}

const neap_pictures *neap_list_pictures_with(neap_ctx *ctx, const char *const *paths, int64_t count,
                                             const neap_pictures_options *given) {
    neap_pictures_options options;
    if (!read_options(ctx, given, &options) ||
        !check_path(ctx, paths && count > 0 ? *paths : NULL) || !paths)
        return NULL;
    struct picture_set *set = set_new(ctx, paths[0]);
    for (int64_t i = 0; set && i < count; i++) {
        int64_t earlier = set->shown.count;
        if (check_path(ctx, paths[i]) && list_files(set, paths[i], -1) &&
            set->shown.count == earlier)
            fail_at(ctx, paths[i], NEAP_ERROR_FILE, "has no PNG or JPEG pictures");
    }
    return set && is_healthy(ctx) && survey_files(set, &options) ? &set->shown : NULL;
}

const neap_pictures *neap_imagine_pictures_with(neap_ctx *ctx, int64_t count,
                                                const neap_pictures_options *given) {
    neap_pictures_options options;
    if (!read_options(ctx, given, &options))
        return NULL;
    if (count < 1 || !options.height || !options.channels)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "imagined pictures need a count, a .height, a .width and .channels");
    struct picture_set *set = is_healthy(ctx) ? set_new(ctx, "imagined pictures") : NULL;
    struct picture_shape shape = {.channels = (int)options.channels};
    if (!set || !set_settle_shape(set, &options, shape) || !set_adopt_classes(set, &options))
        return NULL;
    set->shown.count = count;
    return &set->shown;
}

bool neap_has_validation_part(neap_ctx *ctx, const char *path) {
    struct layout layout;
    return is_healthy(ctx) && check_path(ctx, path) && find_part(ctx, path, true, &layout) &&
           layout.is_validation;
}

static bool has_picture(const neap_pictures *pictures, int64_t index) {
    return pictures && index >= 0 && index < pictures->count;
}

const char *neap_picture_path(const neap_pictures *pictures, int64_t index) {
    if (!has_picture(pictures, index) || !set_of(pictures)->files)
        return NULL;
    struct picture_set *set = set_of(pictures);
    set->asked_path = path_of_file(set, index);
    return set->asked_path.text;
}

int64_t neap_picture_label(const neap_pictures *pictures, int64_t index) {
    if (!has_picture(pictures, index))
        return -1;
    const struct picture_set *set = set_of(pictures);
    const neap_array *labels = &set->array.labels;
    if (!labels->elements)
        return set->files ? set->files[index].label : -1;
    return labels->dtype == NEAP_U8 ? ((const uint8_t *)labels->elements)[index]
                                    : ((const int32_t *)labels->elements)[index];
}
