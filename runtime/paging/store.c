/* Opens stores, and takes memory or disk space for them. */
#include "runtime/paging/store.h"

#include "backends/copier.h"
#include "runtime/context.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Places come from the arena's allocator, which takes every offset to be backed already. */
void store_open(struct store *store, size_t most_bytes) {
    static const struct device ruler = {
        .alignment = DISK_PAGE_BYTES, .granule = DISK_PAGE_BYTES, .queued = true};
    store->places = (struct arena){
        .device = (struct device *)&ruler, .capacity = SIZE_MAX / 2, .held = SIZE_MAX / 2};
    store->most_bytes = most_bytes;
}

/* It has no name, so no other user can open it, and it ends with the process. */
static int open_nameless(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor >= 0 || errno != EOPNOTSUPP)
        return descriptor;
    char name[PATH_MAX]; /* as on NFS and exFAT, where it has one for a moment */
    (void)snprintf(name, sizeof name, "%s/.neap-XXXXXX", folder);
    descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(name);
    return descriptor;
}

bool store_open_disk(neap_ctx *ctx, struct store *store, const char *folder) {
    store->folder = host_duplicate(ctx, folder);
    store->descriptor = store->folder ? open_nameless(folder) : -1;
    if (store->descriptor < 0)
        return fail_at(ctx, *folder ? folder : "''", NEAP_ERROR_FILE,
                       "cannot offload to this folder: %s", strerror(errno));
    posix_fadvise(store->descriptor, 0, 0, POSIX_FADV_RANDOM); /* the pager reads ahead itself */
    store_open(store, SIZE_MAX);
    return true;
}

void store_close(neap_ctx *ctx, struct store *store) {
    for (size_t i = 0; store->slabs && i * SLAB_BYTES < store->backed; i++)
        ctx->device->backend->copier->unpin(ctx->device, store->slabs[i]);
    if (store_is_open(store) && store->folder)
        close(store->descriptor);
    free(store->slabs);
    free(store->folder);
    *store = (struct store){0};
}

struct extent *store_place(neap_ctx *ctx, struct store *store, size_t bytes,
                           neap_memory_kind kind) {
    size_t needed;
    struct extent *place = arena_allocate(&store->places, bytes, kind, &needed);
    if (!place)
        fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    return place;
}

static bool pin_slabs(neap_ctx *ctx, struct store *store, size_t bytes) {
    if (bytes > store->most_bytes)
        return fail_at(ctx, "", NEAP_ERROR_MEMORY,
                       "what does not fit %s takes %zu bytes of the host's memory, and the host "
                       "budget is %zu: raise that, or give a folder to offload to",
                       ctx->device->name, bytes, store->most_bytes);
    if (!store->slabs)
        store->slabs = host_allocate(ctx, store->most_bytes / SLAB_BYTES + 1, sizeof(char *));
    while (store->slabs && store->backed < bytes) {
        size_t left = store->most_bytes - store->backed;
        size_t size = left < SLAB_BYTES ? left : SLAB_BYTES;
        char *slab = ctx->device->backend->copier->pin(ctx->device, size);
        device_check(ctx);
        if (!slab)
            return fail_at(ctx, "", NEAP_ERROR_MEMORY,
                           "what does not fit %s takes %zu bytes of the host's memory, which "
                           "could pin only %zu",
                           ctx->device->name, bytes, store->backed);
        store->slabs[store->backed / SLAB_BYTES] = slab;
        store->backed += size;
    }
    return store->slabs != NULL;
}

/* Asking first spares other programs a disk that is full for a moment. Some file systems that are
 * mounted over a network claim no size at all. */
static bool claim_blocks(neap_ctx *ctx, struct store *store, size_t bytes) {
    struct statvfs disk;
    size_t more = bytes - store->backed;
    if (fstatvfs(store->descriptor, &disk) == 0 && disk.f_blocks > 0 &&
        more / disk.f_frsize > disk.f_bavail)
        return fail_at(ctx, store->folder, NEAP_ERROR_FILE,
                       "offloading takes %zu bytes, but this disk has room for %zu", bytes,
                       store->backed + disk.f_bavail * disk.f_frsize);
    int error = EINTR;
    while (error == EINTR)
        error = posix_fallocate(store->descriptor, (off_t)store->backed, (off_t)more);
    if (error != 0)
        return fail_at(ctx, store->folder, NEAP_ERROR_FILE,
                       "offloading takes %zu bytes, which cannot be had here: %s", bytes,
                       strerror(error));
    store->backed = bytes;
    return true;
}

bool store_back(neap_ctx *ctx, struct store *store, size_t bytes) {
    return bytes <= store->backed || (store->folder ? claim_blocks : pin_slabs)(ctx, store, bytes);
}

/* Returns how many bytes moved before it failed, if it did. */
static size_t transfer(int descriptor, size_t offset, size_t bytes, char *host, bool is_read) {
    size_t done = 0;
    for (ssize_t moved = 1; done < bytes && moved > 0; done += moved > 0 ? (size_t)moved : 0) {
        off_t at = (off_t)(offset + done);
        errno = 0;
        moved = TEMP_FAILURE_RETRY(is_read ? pread(descriptor, host + done, bytes - done, at)
                                           : pwrite(descriptor, host + done, bytes - done, at));
    }
    return done;
}

/* What does not go directly goes through the cache, since not every file system can do both. */
bool store_transfer(const struct store *store, size_t offset, size_t bytes, char *host,
                    bool is_read, char why[MESSAGE_BYTES]) {
    size_t done = 0;
    if (bytes >= SMALLEST_DIRECT_BYTES && (uintptr_t)host % DISK_PAGE_BYTES == 0 &&
        fcntl(store->descriptor, F_SETFL, O_DIRECT) == 0) {
        done = transfer(store->descriptor, offset, bytes - bytes % DISK_PAGE_BYTES, host, is_read);
        fcntl(store->descriptor, F_SETFL, 0);
    }
    done += transfer(store->descriptor, offset + done, bytes - done, host + done, is_read);
    if (done < bytes)
        (void)snprintf(why, MESSAGE_BYTES, "%s: cannot %s the file that is offloaded here: %s",
                       store->folder, is_read ? "read" : "write",
                       errno ? strerror(errno) : "it was cut short");
    return done == bytes;
}
