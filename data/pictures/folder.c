/* Lists the picture files below a folder, and their classes. */
#include "data/pictures/layout.h"
#include "data/pictures/set.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MOST_FILES = 1 << 26 };

/* The folders that a walk is in, so that a link back to one of them is passed over. */
struct descent {
    const struct descent *outer;
    struct stat status;
};

struct file_path path_of_file(const struct picture_set *set, int64_t index) {
    struct picture_file file = set->files[index];
    const char *folder = set->names.at + file.folder, *name = set->names.at + file.name;
    struct file_path path;
    if (*folder)
        return path_within(folder, name);
    (void)snprintf(path.text, sizeof path.text, "%s", name);
    return path;
}

static bool add_name(struct picture_set *set, const char *name, uint32_t *place) {
    *place = (uint32_t)set->names.length;
    if (set->shown.count == MOST_FILES || set->names.length > INT32_MAX)
        return FAIL_FILE(set, "passes the limits of %d pictures and 2 GiB of names", MOST_FILES);
    return bytes_append(set->ctx, &set->names, name, strlen(name) + 1);
}

static bool add_file(struct picture_set *set, struct picture_file file, const char *name) {
    struct picture_file *files =
        host_grow(set->ctx, set->files, (size_t)set->shown.count, sizeof *files);
    set->files = files ? files : set->files;
    if (!files || !add_name(set, name, &file.name))
        return false;
    files[set->shown.count++] = file;
    return true;
}

static bool is_within(const struct descent *walk) {
    for (const struct descent *outer = walk->outer; outer; outer = outer->outer)
        if (outer->status.st_dev == walk->status.st_dev &&
            outer->status.st_ino == walk->status.st_ino)
            return true;
    return false;
}

static bool walk_folder(struct picture_set *set, const char *folder, int32_t label,
                        const struct descent *outer) {
    struct descent walk = {.outer = outer};
    struct picture_file file = {.label = label};
    struct listing listing;
    if (stat(folder, &walk.status) == 0 && is_within(&walk))
        return true;
    if (!add_name(set, folder, &file.folder) || !listing_open(set->ctx, folder, &listing))
        return false;
    for (int i = 0; i < listing.count && is_healthy(set->ctx); i++) {
        const char *name = listing.entries[i]->d_name;
        if (is_subfolder(folder, listing.entries[i])) {
            char *inner = host_duplicate(set->ctx, path_within(folder, name).text);
            if (inner)
                walk_folder(set, inner, label, &walk);
            free(inner);
            continue;
        }
        enum file_kind kind = kind_of_file(folder, name);
        if (kind == FILE_PICTURE)
            add_file(set, file, name);
        else if (kind == FILE_FOREIGN_PICTURE)
            fail_at(set->ctx, path_within(folder, name).text, NEAP_ERROR_FILE,
                    "is a picture, but neap reads only PNG and JPEG: convert it, or move it away");
    }
    listing_close(&listing);
    return is_healthy(set->ctx);
}

bool list_files(struct picture_set *set, const char *path, int32_t label) {
    struct picture_file file = {.label = label};
    if (!path_exists(path))
        return fail_errno(set->ctx, path, "open");
    return is_directory(path) ? walk_folder(set, path, label, NULL)
                              : add_name(set, "", &file.folder) && add_file(set, file, path);
}

struct turn {
    double when;
    struct picture_file file;
};

static int compare_turns(const void *left, const void *right) {
    const struct turn *a = left, *b = right;
    return a->when != b->when ? (a->when > b->when) - (a->when < b->when)
                              : a->file.label - b->file.label;
}

/* Spreads each class's run of files evenly over the whole. */
static bool interleave(struct picture_set *set) {
    size_t count = (size_t)set->shown.count;
    struct turn *turns = host_allocate(set->ctx, count, sizeof *turns);
    if (!turns)
        return false;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && set->files[end].label == set->files[first].label)
            end++;
        for (size_t i = first; i < end; i++)
            turns[i] =
                (struct turn){((double)(i - first) + 0.5) / (double)(end - first), set->files[i]};
    }
    qsort(turns, count, sizeof *turns, compare_turns);
    for (size_t i = 0; i < count; i++)
        set->files[i] = turns[i].file;
    free(turns);
    return true;
}

/* Lists are mostly in one order, so the search goes on from the latest match. */
static int32_t find_class(const neap_pictures_options *options, const char *name, int32_t latest) {
    for (int64_t i = 0; i < options->class_count; i++) {
        int64_t place = (latest + i) % options->class_count;
        if (strcmp(options->classes[place], name) == 0)
            return (int32_t)place;
    }
    return -1;
}

static bool relabel(struct picture_set *set, const neap_pictures_options *options) {
    int32_t *labels = host_allocate(set->ctx, (size_t)set->shown.class_count, sizeof *labels);
    int64_t known = 0;
    for (int32_t label = 0; labels && known < set->shown.class_count; known++)
        if ((labels[known] = label = find_class(options, set->classes[known], label)) < 0)
            break;
    if (labels && known == set->shown.class_count) {
        for (int64_t i = 0; i < set->shown.count; i++)
            set->files[i].label = labels[set->files[i].label];
        set_adopt_classes(set, options);
    } else if (labels && !options->new_classes) {
        FAIL_FILE(set, "has the class '%s', which the model lacks; its first is '%s'",
                  set->classes[known], options->classes[0]);
    }
    free(labels);
    return is_healthy(set->ctx);
}

bool list_classes(struct picture_set *set, const neap_pictures_options *options) {
    struct descent walk = {0};
    struct listing listing;
    if (!listing_open(set->ctx, set->path, &listing))
        return false;
    (void)stat(set->path, &walk.status);
    for (int i = 0; i < listing.count && is_healthy(set->ctx); i++) {
        const char *name = listing.entries[i]->d_name;
        int64_t earlier = set->shown.count;
        if (is_subfolder(set->path, listing.entries[i]) &&
            walk_folder(set, path_within(set->path, name).text, (int32_t)set->shown.class_count,
                        &walk) &&
            set->shown.count > earlier)
            set_add_class(set, name);
    }
    listing_close(&listing);
    if (!is_healthy(set->ctx) || set->shown.count == 0)
        return is_healthy(set->ctx);
    return interleave(set) && (!options->classes || relabel(set, options));
}
