/* The limits of the process's control group, and of every group above it, in either version. A
 * container has them at the top, and Slurm and systemd further down. */
#ifndef NEAP_BACKENDS_HOST_CGROUP_H
#define NEAP_BACKENDS_HOST_CGROUP_H

#include <stdint.h>

/* Each is INT64_MAX without a limit. `root` is "", or a folder with a copy of /proc and /sys. */
int64_t cgroup_memory_bytes(const char *root);
int64_t cgroup_cores(const char *root);

#endif
