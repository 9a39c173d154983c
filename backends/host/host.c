/* The host's memory as a device's: reserved with mmap, and made writable as the arena grows. */
#include "backends/host/host.h"

#include "backends/host/cgroup.h"
#include "backends/reference/reference.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HOST_ALIGNMENT = 64, HOST_GRANULE = 4096, HOST_CHUNK_ROWS = 512, HUGE_PAGE = 2 << 20 };

struct host_device {
    struct device device;
    char *mapping, *base;
    size_t mapped, writable;
    struct host_attachment *attachments[ATTACHMENT_KINDS];
};

static size_t round_to_huge_pages(size_t bytes) {
    return (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

/* Past this the kernel would kill the process, where the arena can still return an error. */
int64_t host_memory_bytes(void) {
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t limit = cgroup_memory_bytes("");
    return limit < bytes ? limit : bytes;
}

struct device *host_open(const struct backend *backend, char why[DEVICE_TEXT_BYTES]) {
    struct host_device *host = calloc(1, sizeof *host);
    if (!host) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the host is out of memory");
        return NULL;
    }
    host->device = (struct device){.backend = backend,
                                   .kernels = reference_kernels,
                                   .memory_bytes = host_memory_bytes(),
                                   .chunk_rows = HOST_CHUNK_ROWS,
                                   .alignment = HOST_ALIGNMENT,
                                   .granule = HOST_GRANULE,
                                   .threads = 1};
    return &host->device;
}

struct host_attachment **host_attachment_of(const struct device *device,
                                            enum attachment_kind kind) {
    return &((struct host_device *)device)->attachments[kind];
}

void host_close(struct device *device) {
    struct host_device *host = (struct host_device *)device;
    for (int kind = 0; kind < ATTACHMENT_KINDS; kind++)
        if (host->attachments[kind])
            host->attachments[kind]->destroy(host->attachments[kind]);
    if (host->mapping)
        munmap(host->mapping, host->mapped);
    free(host);
}

static char *map_addresses(size_t bytes) {
    void *range = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return range == MAP_FAILED ? NULL : range;
}

/* Under `ulimit -v`, leaves addresses for threads and libraries, which abort when they get none,
 * and for the host's records of a model that fills the arena. */
static bool leaves_room(size_t bytes) {
    const size_t room = (size_t)NEAP_MIB(128) + bytes / 6;
    char *probe = map_addresses(bytes + room);
    return probe && munmap(probe, bytes + room) == 0;
}

void *host_reserve(struct device *device, size_t *bytes) {
    struct host_device *host = (struct host_device *)device;
    size_t size = round_to_huge_pages(*bytes);
    while (size > 0 && !leaves_room(size + HUGE_PAGE))
        size = (size - size / 8 - 1) / HUGE_PAGE * HUGE_PAGE;
    host->mapped = size + HUGE_PAGE;
    host->mapping = size > 0 ? map_addresses(host->mapped) : NULL;
    if (!host->mapping)
        return NULL;
    host->base = host->mapping + (-(uintptr_t)host->mapping & (HUGE_PAGE - 1));
    /* Matrix products stride across many pages. A small arena is spared the cost of zeroing one. */
    if (size > HUGE_PAGE)
        madvise(host->base + HUGE_PAGE, size - HUGE_PAGE, MADV_HUGEPAGE);
    if (size < *bytes)
        *bytes = size;
    return host->base;
}

bool host_commit(struct device *device, size_t bytes) {
    struct host_device *host = (struct host_device *)device;
    size_t end = round_to_huge_pages(bytes);
    if (end <= host->writable)
        return true;
    if (mprotect(host->base + host->writable, end - host->writable, PROT_READ | PROT_WRITE) != 0)
        return false;
    host->writable = end;
    return true;
}

void host_transfer(struct device *device, void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

void host_synchronize(struct device *device) {
}
