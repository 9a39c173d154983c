/* Finds and loads plug-ins, which spare a run the libraries that it does not use. */
#ifndef NEAP_RUNTIME_DEVICES_PLUGIN_H
#define NEAP_RUNTIME_DEVICES_PLUGIN_H

#include "backends/backend.h"

struct plugin_kind {
    const char *title, *file;
    const char *variable; /* in the environment, that may name another file */
    const char *symbol;   /* of its entry, which starts with a struct plugin_stamp */
    const char *remedy;   /* for its absence */
    size_t interface_bytes;
};

/* The plug-in's entry, or NULL with the cause in `why`. *plugin must outlive any use of it. */
const void *plugin_load(const struct plugin_kind *kind, void **plugin, char why[DEVICE_TEXT_BYTES]);
void plugin_unload(void *plugin);

#endif
