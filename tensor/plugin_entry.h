/* What a plug-in exports: one constant of this type, named by PLUGIN_ENTRY. */
#ifndef NEAP_TENSOR_PLUGIN_ENTRY_H
#define NEAP_TENSOR_PLUGIN_ENTRY_H

#include "tensor/backend.h"

#define PLUGIN_ENTRY neap_plugin_entry
#define PLUGIN_ENTRY_NAME "neap_plugin_entry"

/* The back-end interface is private and changes freely, so a plug-in serves only the library that
 * it was built with. `version` stays first for ever, so that any library can refuse any plug-in. */
struct plugin_entry {
    const char *version;
    size_t device_bytes; /* sizeof(struct device), which catches most stale builds of one version */
    const struct backend *backend;
};

#endif
