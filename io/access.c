/* Opens files, and words the system's errors. */
#include "io/access.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool fail_errno(neap_ctx *ctx, const char *path, const char *action) {
    char reason[128];
    neap_status status = errno == ENOMEM ? NEAP_ERROR_MEMORY : NEAP_ERROR_FILE;
    return fail_at(ctx, path, status, "cannot %s: %s", action,
                   strerror_r(errno, reason, sizeof reason));
}

int open_regular_file(neap_ctx *ctx, const char *path, const char *wanted, int64_t *bytes) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fail_errno(ctx, path, "open");
    } else if (!S_ISREG(status.st_mode)) {
        fail_at(ctx, path, NEAP_ERROR_FILE, "is a %s, not %s",
                S_ISDIR(status.st_mode) ? "directory" : "pipe or a device", wanted);
    } else {
        if (bytes)
            *bytes = status.st_size;
        return descriptor;
    }
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

bool read_at(int descriptor, void *to, size_t bytes, int64_t offset) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(descriptor, (char *)to + done, bytes - done, offset + (int64_t)done));
        if (got == 0)
            errno = ENODATA;
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

const char *name_of_input(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

int open_file_or_pipe(neap_ctx *ctx, const char *path, int64_t *bytes) {
    const char *name = name_of_input(path);
    int descriptor =
        name != path ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fail_errno(ctx, name, "open");
    } else if (S_ISDIR(status.st_mode)) {
        fail_at(ctx, name, NEAP_ERROR_FILE, "is a directory, not a file: join its files with cat");
    } else if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
        fail_at(ctx, name, NEAP_ERROR_FILE, "is a terminal or a device, not a file or a pipe");
    } else {
        *bytes = S_ISREG(status.st_mode) ? status.st_size : *bytes;
        return descriptor;
    }
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

struct file_path path_within(const char *folder, const char *name) {
    struct file_path path;
    size_t length = strlen(folder);
    (void)snprintf(path.text, sizeof path.text, "%s%s%s", folder,
                   length && folder[length - 1] == '/' ? "" : "/", name);
    return path;
}

struct file_path folder_of(const char *path) {
    struct file_path folder = {"."};
    const char *slash = strrchr(path, '/');
    if (slash)
        (void)snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash + 1 - path), path);
    return folder;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool make_folder(neap_ctx *ctx, const char *folder) {
    enum { FOLDER_PERMISSIONS = 0777 };
    if (!folder)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a folder's path cannot be NULL");
    return mkdir(folder, FOLDER_PERMISSIONS) == 0 || errno == EEXIST ||
           fail_errno(ctx, folder, "make the folder");
}
