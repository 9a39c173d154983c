/* Reads without stdio, so that a lack of memory cannot pass for a lack of limits. */
#include "backends/host/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Leaves the text empty if there is no such file. */
static void read_file(const char *folder, const char *name, char *text, size_t room) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    int descriptor = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t length = descriptor < 0 ? 0 : read(descriptor, text, room - 1);
    text[length > 0 ? length : 0] = '\0';
    if (descriptor >= 0)
        close(descriptor);
}

/* The index-th word of the file as a number, or 0 if there is none. */
static int64_t number_in(const char *folder, const char *name, int index) {
    char text[64], *next = text;
    read_file(folder, name, text, sizeof text);
    int64_t number = 0;
    for (int i = 0; i <= index; i++)
        number = strtoll(next, &next, 10);
    return number;
}

/* One group's own limit, or 0 or less for none. */
typedef int64_t limit_reader(const char *folder);

static int64_t memory_limit(const char *folder) {
    int64_t bytes = number_in(folder, "memory.max", 0);
    return bytes > 0 ? bytes : number_in(folder, "memory.limit_in_bytes", 0);
}

static int64_t core_limit(const char *folder) {
    int64_t quota = number_in(folder, "cpu.max", 0), period = number_in(folder, "cpu.max", 1);
    if (quota <= 0) {
        quota = number_in(folder, "cpu.cfs_quota_us", 0);
        period = number_in(folder, "cpu.cfs_period_us", 0);
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

/* `controller` names a hierarchy of version 1, or is "" for version 2. In a container the group's
 * own folder may be mounted at the top, which the walk reaches all the same. */
static int64_t least_above(const char *root, const char *controller, const char *group,
                           limit_reader *read_limit) {
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, controller);
    size_t top = strlen(folder);
    (void)snprintf(folder + top, sizeof folder - top, "%s", group);
    for (int64_t least = INT64_MAX;;) {
        int64_t limit = read_limit(folder);
        least = limit > 0 && limit < least ? limit : least;
        char *slash = strrchr(folder + top, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static bool lists(char *controllers, const char *controller) {
    for (const char *each; (each = strsep(&controllers, ","));)
        if (strcmp(each, controller) == 0)
            return true;
    return false;
}

/* Each line is "number:controllers:group". */
static int64_t least_limit(const char *root, const char *controller, limit_reader *read_limit) {
    char text[4 * PATH_MAX], *rest = text;
    const char *unified = "", *own = "";
    read_file(root, "proc/self/cgroup", text, sizeof text);
    for (char *line; (line = strsep(&rest, "\n"));) {
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && *controllers == '\0')
            unified = line;
        else if (line && lists(controllers, controller))
            own = line;
    }
    int64_t first = least_above(root, controller, own, read_limit);
    int64_t second = least_above(root, "", unified, read_limit);
    return first < second ? first : second;
}

int64_t cgroup_memory_bytes(const char *root) {
    return least_limit(root, "memory", memory_limit);
}

int64_t cgroup_cores(const char *root) {
    return least_limit(root, "cpu", core_limit);
}
