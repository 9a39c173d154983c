/* Reads names: of folders such as train and val, of pictures, and of arrays such as x_train.npy. */
#include "data/pictures/layout.h"

#include "io/pictures/picture.h"
#include "runtime/context.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ARRAY_ENDING "[-_.]@(npy|idx[0-9][-_.]@(ubyte|byte|short|int|float|double))?(.gz)"

/* In order of preference. Each ends with NULL. */
static const char *const training_names[] = {"train", "training", NULL};
static const char *const validation_names[] = {"val", "valid", "validation", "test", "t10k", NULL};
static const char *const whole_names[] = {"", NULL};

static const struct {
    const char *pictures, *labels;
} roles[] = {{"images", "labels"}, {"x", "y"}, {"X", "y"}, {"X", "Y"}};

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static int is_listed(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] != '.' && strcmp(name, "__MACOSX") != 0 && strcmp(name, "@eaDir") != 0 &&
           strcmp(name, "$RECYCLE.BIN") != 0 && strcmp(name, "lost+found") != 0 &&
           strcmp(name, "System Volume Information") != 0;
}

bool listing_open(neap_ctx *ctx, const char *folder, struct listing *listing) {
    listing->count = scandir(folder, &listing->entries, is_listed, versionsort);
    return listing->count >= 0 || fail_errno(ctx, folder, "open");
}

void listing_close(struct listing *listing) {
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

bool is_subfolder(const char *folder, const struct dirent *entry) {
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return is_directory(path_within(folder, entry->d_name).text);
}

enum file_kind kind_of_file(const char *folder, const char *name) {
    const char *extension = strrchr(name, '.');
    if (!extension)
        return starts_as_picture(path_within(folder, name).text) ? FILE_PICTURE : FILE_LITTER;
    if (matches(".@(png|jpg|jpeg|jpe|jfif)", extension))
        return FILE_PICTURE;
    if (!matches(".@(avif|bmp|gif|heic|heif|jp2|jxl|pbm|pgm|ppm|tif|tiff|webp)", extension))
        return FILE_LITTER;
    return starts_as_picture(path_within(folder, name).text) ? FILE_PICTURE : FILE_FOREIGN_PICTURE;
}

/* Where a name has that word between separators, or NULL. */
static const char *find_word(const char *name, const char *word) {
    for (const char *at = name; (at = strstr(at, word)); at++)
        if ((at == name || strchr("-_. ", at[-1])) && strchr("-_. ", at[strlen(word)]))
            return at;
    return NULL;
}

static bool is_file(const char *path) {
    return path_exists(path) && !is_directory(path);
}

/* They have the pictures' name with one word changed, and perhaps another ending. */
static bool find_labels(neap_ctx *ctx, struct layout *layout) {
    struct file_path folder = folder_of(layout->pictures.text);
    const char *slash = strrchr(layout->pictures.text, '/');
    const char *name = slash ? slash + 1 : layout->pictures.text;
    const char *idx = strstr(name, "idx"), *end = idx ? idx : strstr(name, ".npy");
    struct listing listing;
    layout->is_array = true;
    if (!end || !listing_open(ctx, folder.text, &listing))
        return !end;
    for (int role = 0; role < COUNT_OF(roles) && !is_file(layout->labels.text); role++) {
        const char *word = find_word(name, roles[role].pictures);
        const char *rest = word ? word + strlen(roles[role].pictures) : end + 1;
        char stem[NAME_MAX + 1];
        if (rest > end - (idx != NULL))
            continue;
        int length = snprintf(stem, sizeof stem, "%.*s%s%.*s", (int)(word - name), name,
                              roles[role].labels, (int)(end - rest) - (idx != NULL), rest);
        layout->labels = path_within(folder.text, stem);
        size_t used = strlen(layout->labels.text);
        (void)snprintf(layout->labels.text + used, sizeof layout->labels.text - used, "%s",
                       idx ? "-idx1-ubyte" : ".npy");
        for (int i = listing.count - 1; i >= 0; i--) {
            const char *other = listing.entries[i]->d_name;
            if (strncmp(other, stem, (size_t)length) == 0 &&
                matches(ARRAY_ENDING, other + length) &&
                !is_subfolder(folder.text, listing.entries[i]))
                layout->labels = path_within(folder.text, other);
        }
    }
    listing_close(&listing);
    return true;
}

static const char *find_array(const char *folder, const struct listing *listing,
                              const char *const *parts) {
    for (; *parts; parts++) {
        char pattern[NAME_MAX];
        const char *gap = **parts ? "[-_.]" : "";
        (void)snprintf(pattern, sizeof pattern, "@(%s%s@(images|x)|@(images|x)%s%s)%s", *parts, gap,
                       gap, *parts, ARRAY_ENDING);
        for (int i = 0; i < listing->count; i++)
            if (matches(pattern, listing->entries[i]->d_name) &&
                !is_subfolder(folder, listing->entries[i]))
                return listing->entries[i]->d_name;
    }
    return NULL;
}

static const char *find_subfolder(const char *folder, const struct listing *listing,
                                  const char *const *names) {
    for (; *names; names++)
        for (int i = 0; i < listing->count; i++)
            if (strcasecmp(*names, listing->entries[i]->d_name) == 0 &&
                is_subfolder(folder, listing->entries[i]))
                return listing->entries[i]->d_name;
    return NULL;
}

static bool has_pictures_of_its_own(neap_ctx *ctx, const char *folder) {
    struct listing listing;
    if (!listing_open(ctx, folder, &listing))
        return false;
    int i = 0;
    while (i < listing.count && kind_of_file(folder, listing.entries[i]->d_name) != FILE_PICTURE)
        i++;
    listing_close(&listing);
    return i < listing.count;
}

/* The part's folder, or NULL. "train" may also be a class, beside "bus". And a test folder often
 * has pictures without classes, which cannot validate those that have some. */
static const char *choose_subfolder(neap_ctx *ctx, const char *folder,
                                    const struct listing *listing, bool wants_validation,
                                    struct layout *layout) {
    const char *training = find_subfolder(folder, listing, training_names);
    const char *validation = find_subfolder(folder, listing, validation_names);
    bool is_flat = training && has_pictures_of_its_own(ctx, path_within(folder, training).text);
    if (!training || (is_flat && !validation))
        return NULL;
    layout->is_validation = wants_validation && validation &&
                            (is_flat || strcasecmp(validation, "test") != 0 ||
                             !has_pictures_of_its_own(ctx, path_within(folder, validation).text));
    return layout->is_validation ? validation : training;
}

static void look_in(neap_ctx *ctx, bool wants_validation, bool may_descend, struct layout *layout) {
    struct file_path folder = layout->pictures;
    struct listing listing;
    if (!listing_open(ctx, folder.text, &listing))
        return;
    const char *array =
        wants_validation ? find_array(folder.text, &listing, validation_names) : NULL;
    layout->is_validation |= array != NULL;
    array = array ? array : find_array(folder.text, &listing, training_names);
    array = array ? array : find_array(folder.text, &listing, whole_names);
    const char *name = array || !may_descend
                           ? array
                           : choose_subfolder(ctx, folder.text, &listing, wants_validation, layout);
    if (name)
        layout->pictures = path_within(folder.text, name);
    listing_close(&listing);
    if (array)
        find_labels(ctx, layout);
    else if (name)
        look_in(ctx, layout->is_validation, false, layout);
}

bool find_part(neap_ctx *ctx, const char *path, bool wants_validation, struct layout *layout) {
    struct stat status;
    *layout = (struct layout){0};
    if (stat(path, &status) != 0)
        return fail_errno(ctx, path, "open");
    (void)snprintf(layout->pictures.text, sizeof layout->pictures.text, "%s", path);
    if (S_ISDIR(status.st_mode))
        look_in(ctx, wants_validation, true, layout);
    else if (matches("*" ARRAY_ENDING, path))
        find_labels(ctx, layout);
    else
        fail_at(ctx, path, NEAP_ERROR_FILE,
                "is not a folder of pictures, nor named as an NPY or IDX file is%s",
                matches("*.@(npz|zip|tar|tgz|tar.gz)", path) ? ": unpack it first" : "");
    return is_healthy(ctx);
}
