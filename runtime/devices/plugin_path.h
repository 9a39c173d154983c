/* Where a plug-in's file is. */
#ifndef NEAP_RUNTIME_DEVICES_PLUGIN_PATH_H
#define NEAP_RUNTIME_DEVICES_PLUGIN_PATH_H

#include <limits.h>
#include <stdbool.h>

/* Looks beside libneap.so, wherever that has been moved to. A program or library that has libneap.a
 * inside it looks beside itself, and then in the folder that libneap.a was installed to. */
bool plugin_locate(const char *file, char path[PATH_MAX]);

#endif
