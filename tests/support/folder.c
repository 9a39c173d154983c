/* Makes and removes the tests' folders and files. */
#include "tests/support/folder.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Each test has a process of its own. */
static char folder[PATH_MAX];

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

void remove_folder(void) {
    if (folder[0])
        nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

const char *path_of(const char *name) {
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(folder, sizeof folder, "%s/neap-test-XXXXXX", parent ? parent : "/tmp");
        cr_assert(mkdtemp(folder));
    }
    return text("%s/%s", folder, name);
}

int count_files(void) {
    DIR *directory = opendir(path_of(""));
    cr_assert(directory);
    int count = 0;
    while (directory && readdir(directory))
        count++;
    if (directory)
        closedir(directory);
    return count - 2;
}

struct bytes read_bytes(const char *path) {
    struct stat status = {0};
    cr_assert(stat(path, &status) == 0, "%s is missing", path);
    char *bytes = scratch((size_t)status.st_size + 1);
    FILE *file = fopen(path, "rb");
    cr_assert(file);
    size_t length = fread(bytes, 1, (size_t)status.st_size, file);
    cr_assert(fclose(file) == 0);
    return (struct bytes){bytes, length};
}

bool same_bytes(struct bytes a, struct bytes b) {
    return a.length == b.length && memcmp(a.at, b.at, a.length) == 0;
}

bool same_files(const char *first, const char *second) {
    return same_bytes(read_bytes(path_of(first)), read_bytes(path_of(second)));
}

const char *write_bytes(const char *name, struct bytes bytes) {
    const char *path = path_of(name);
    FILE *file = fopen(path, "wb");
    cr_assert(file);
    cr_assert(fwrite(bytes.at, 1, bytes.length, file) == bytes.length);
    cr_assert(fclose(file) == 0);
    return path;
}

const char *write_safetensors(const char *name, const char *header, struct bytes data) {
    uint64_t length = strlen(header);
    char *bytes = scratch(sizeof length + length + data.length);
    memcpy(bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++)
        bytes[sizeof length + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    memcpy(bytes + sizeof length + length, data.at, data.length);
    return write_bytes(name, (struct bytes){bytes, sizeof length + length + data.length});
}

const char *write_idx(const char *name, neap_shape shape, const uint8_t *elements) {
    size_t header = 4 + 4 * (size_t)shape.rank, count = (size_t)elements_in(shape);
    uint8_t *file = scratch(header + count);
    file[2] = 0x08;
    file[3] = (uint8_t)shape.rank;
    for (int axis = 0; axis < shape.rank; axis++)
        file[4 + 4 * axis + 3] = (uint8_t)shape.dims[axis];
    memcpy(file + header, elements, count);
    return write_bytes(name, (struct bytes){(const char *)file, header + count});
}

struct named_tensors read_tensors(neap_ctx *ctx, const char *name) {
    neap_file *file = neap_file_open(ctx, path_of(name));
    int count = 0;
    while (neap_file_list(file, count, NULL))
        count++;
    neap_named_tensor *tensors = scratch((size_t)count * sizeof *tensors);
    neap_file_entry entry = {.size = sizeof entry};
    for (int i = 0; neap_file_list(file, i, &entry); i++)
        tensors[i] = (neap_named_tensor){entry.name, neap_file_read(file, entry.name)};
    REQUIRE_OK(ctx);
    return (struct named_tensors){tensors, count};
}
