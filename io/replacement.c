/* Replaces a file by writing another beside it, syncing that, and renaming it. */
#include "io/replacement.h"

#include "io/access.h"
#include "runtime/context.h"
#include "tensor/random.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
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

/* Fills in the target, and what is there now. The mode is 0 if nothing is to be kept of that. */
static bool find_target(struct replacement *file, enum link_rule rule, struct stat *old) {
    bool is_link = lstat(file->path, old) == 0 && S_ISLNK(old->st_mode);
    bool exists = stat(file->path, old) == 0;
    if (!exists && errno != ENOENT)
        return fail_to_write(file);
    if (!exists && is_link && rule == FOLLOW_LINK)
        return fail_at(file->ctx, file->path, NEAP_ERROR_FILE, "is a link that leads nowhere");
    if (!exists || (is_link && rule == REPLACE_LINK && S_ISREG(old->st_mode))) {
        old->st_mode = 0;
        (void)snprintf(file->target, sizeof file->target, "%s", file->path);
        return true;
    }
    if (S_ISDIR(old->st_mode))
        return fail_at(file->ctx, file->path, NEAP_ERROR_FILE, "is a directory, not a file");
    /* A rename would pass over the protection of a read-only file. */
    if (faccessat(AT_FDCWD, file->path, W_OK, AT_EACCESS) != 0)
        return fail_to_write(file);
    return !S_ISREG(old->st_mode) || realpath(file->path, file->target) || fail_to_write(file);
}

/* A pipe or a device, such as /dev/null, must not be renamed over. */
static bool is_stream(mode_t mode) {
    return mode != 0 && !S_ISREG(mode);
}

/* Whether the temporary name still leads to the open file. */
static bool is_named(const struct replacement *file, int descriptor) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && lstat(file->temporary, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/* A writer holds a lock on its temporary file, which a kill releases. On a file system without
 * locks every claim succeeds, and replacement_finish finds out if it was a false one. */
static bool claim(const struct replacement *file, int descriptor) {
    return (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           is_named(file, descriptor);
}

static void remove_if_abandoned(const struct replacement *file) {
    int descriptor = open(file->temporary, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (claim(file, descriptor))
        unlink(file->temporary);
    close(descriptor);
}

/* As far as this user and the file system allow. */
static void keep_ownership(int descriptor, const struct stat *old) {
    (void)!fchown(descriptor, (uid_t)-1, old->st_gid);
    (void)fchmod(descriptor, old->st_mode & PERMISSION_BITS);
    (void)!fchown(descriptor, old->st_uid, (gid_t)-1);
}

/* The name depends only on the target, so that each save clears away what a killed one left. Not
 * mkstemp, which also ignores the umask. */
static bool create_temporary(struct replacement *file, const struct stat *old) {
    mode_t permissions = old->st_mode ? old->st_mode & PERMISSION_BITS : NEW_FILE_PERMISSIONS;
    int directory = directory_length(file->target);
    uint32_t hash = (uint32_t)hash_text(0, file->target + directory);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        errno = ENAMETOOLONG;
        if (snprintf(file->temporary, sizeof file->temporary, "%.*s.neap-%08" PRIx32 "-%d.partial",
                     directory, file->target, hash, attempt) >= (int)sizeof file->temporary)
            break;
        remove_if_abandoned(file);
        int descriptor =
            open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
        if (descriptor < 0 && errno != EEXIST)
            break;
        if (descriptor >= 0 && claim(file, descriptor)) {
            if (old->st_mode)
                keep_ownership(descriptor, old);
            file->descriptor = descriptor;
            return true;
        }
        if (descriptor >= 0)
            close(descriptor);
    }
    return fail_to_write(file);
}

bool replacement_begin(struct replacement *file, neap_ctx *ctx, const char *path,
                       enum link_rule rule) {
    *file = (struct replacement){.ctx = ctx, .path = path, .descriptor = -1};
    struct stat old;
    if (!find_target(file, rule, &old))
        return false;
    if (!is_stream(old.st_mode))
        return create_temporary(file, &old);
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

bool replacement_is_direct(const struct replacement *file) {
    return file->temporary[0] == '\0';
}

bool replacement_overwrite(struct replacement *file, int64_t offset, const void *bytes,
                           size_t count) {
    return (lseek(file->descriptor, offset, SEEK_SET) >= 0 || fail_to_write(file)) &&
           replacement_write(file, bytes, count);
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

/* The lock must outlast the temporary name, so the file is closed last. By then fsync has told of
 * any write that failed. */
void replacement_finish(struct replacement *file) {
    if (replacement_is_direct(file)) {
        if (close(file->descriptor) != 0)
            fail_to_write(file);
        return;
    }
    if (is_healthy(file->ctx) && fsync(file->descriptor) != 0)
        fail_to_write(file);
    bool is_ours = is_named(file, file->descriptor) ||
                   fail_at(file->ctx, file->path, NEAP_ERROR_FILE,
                           "was not written, since another program removed %s", file->temporary);
    if (is_healthy(file->ctx) && rename(file->temporary, file->target) != 0)
        fail_to_write(file);
    if (is_healthy(file->ctx))
        sync_directory(file->target);
    else if (is_ours)
        unlink(file->temporary);
    close(file->descriptor);
}

/* Some file systems that are mounted over a network claim no size at all. */
static void require_room(const struct replacement *file, int64_t bytes) {
    struct statvfs disk;
    if (fstatvfs(file->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return;
    double room = (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;
    if (room < (double)bytes)
        FAIL_FILE(file, "will take %" PRId64 " bytes, but its disk has room for %.0f", bytes, room);
}

void replacement_check(neap_ctx *ctx, const char *path, enum link_rule rule, int64_t bytes) {
    struct replacement file = {.ctx = ctx, .path = path, .descriptor = -1};
    struct stat old;
    /* Opening and closing a pipe would end its reader's input. */
    if (find_target(&file, rule, &old) && !is_stream(old.st_mode) &&
        create_temporary(&file, &old)) {
        require_room(&file, bytes);
        unlink(file.temporary);
        close(file.descriptor);
    }
}
