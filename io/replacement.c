/* Replaces a file by writing another beside it, syncing that, and renaming it. */
#include "io/replacement.h"

#include "io/header.h"
#include "tensor/context.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_ATTEMPTS = 1000, PERMISSION_BITS = 0777, NEW_FILE_PERMISSIONS = 0666 };

static bool fail_to_write(const struct replacement *file) {
    return fail_errno(file->ctx, file->path, "write");
}

/* The length of the path's directory, with its last slash. */
static int directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Fills in the target and its mode, which is 0 if there is no such file yet. */
static bool find_target(struct replacement *file, mode_t *mode) {
    struct stat status;
    *mode = 0;
    if (stat(file->path, &status) != 0) {
        if (errno != ENOENT)
            return fail_to_write(file);
        if (lstat(file->path, &status) == 0)
            return fail_at(file->ctx, file->path, NEAP_ERROR_FILE, "is a link that leads nowhere");
        (void)snprintf(file->target, sizeof file->target, "%s", file->path);
        return true;
    }
    *mode = status.st_mode;
    if (S_ISDIR(*mode))
        return fail_at(file->ctx, file->path, NEAP_ERROR_FILE, "is a directory, not a file");
    /* A rename would pass over the protection of a read-only file. */
    if (faccessat(AT_FDCWD, file->path, W_OK, AT_EACCESS) != 0)
        return fail_to_write(file);
    return !S_ISREG(*mode) || realpath(file->path, file->target) || fail_to_write(file);
}

/* A pipe or a device, such as /dev/null, must not be renamed over. */
static bool is_stream(mode_t mode) {
    return mode != 0 && !S_ISREG(mode);
}

/* Not mkstemp, whose permissions ignore the umask. */
static bool create_temporary(struct replacement *file, mode_t mode) {
    mode_t permissions = mode ? mode & PERMISSION_BITS : NEW_FILE_PERMISSIONS;
    for (int attempt = 0; file->descriptor < 0; attempt++) {
        int length =
            snprintf(file->temporary, sizeof file->temporary, "%.*s.neap-%ld-%d.partial",
                     directory_length(file->target), file->target, (long)getpid(), attempt);
        errno = ENAMETOOLONG;
        if (length < (int)sizeof file->temporary)
            file->descriptor =
                open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
        if (file->descriptor < 0 && (errno != EEXIST || attempt == NAME_ATTEMPTS))
            return fail_to_write(file);
    }
    if (mode)
        (void)fchmod(file->descriptor, permissions); /* some file systems have no modes */
    return true;
}

bool replacement_begin(struct replacement *file, neap_ctx *ctx, const char *path) {
    *file = (struct replacement){.ctx = ctx, .path = path, .descriptor = -1};
    mode_t mode = 0;
    if (!find_target(file, &mode))
        return false;
    if (!is_stream(mode))
        return create_temporary(file, mode);
    file->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    return file->descriptor >= 0 || fail_to_write(file);
}

bool replacement_write(struct replacement *file, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        ssize_t written = write(file->descriptor, (const char *)bytes + done, count - done);
        if (written < 0 && errno != EINTR)
            return fail_to_write(file);
        done += written < 0 ? 0 : (size_t)written;
    }
    return true;
}

/* Makes the rename last. Either file is whole, so a directory that will not sync is no error. */
static void sync_directory(const char *path) {
    char directory[PATH_MAX];
    (void)snprintf(directory, sizeof directory, "%.*s.", directory_length(path), path);
    int descriptor = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
}

void replacement_finish(struct replacement *file) {
    bool is_direct = file->temporary[0] == '\0';
    if (!is_direct && is_healthy(file->ctx) && fsync(file->descriptor) != 0)
        fail_to_write(file);
    if (close(file->descriptor) != 0)
        fail_to_write(file);
    if (is_direct)
        return;
    if (is_healthy(file->ctx) && rename(file->temporary, file->target) != 0)
        fail_to_write(file);
    if (is_healthy(file->ctx))
        sync_directory(file->target);
    else
        unlink(file->temporary);
}

void replacement_rehearse(neap_ctx *ctx, const char *path) {
    struct replacement file = {.ctx = ctx, .path = path, .descriptor = -1};
    mode_t mode = 0;
    /* Opening and closing a pipe would end its reader's input. */
    if (find_target(&file, &mode) && !is_stream(mode) && create_temporary(&file, mode)) {
        close(file.descriptor);
        unlink(file.temporary);
    }
}
