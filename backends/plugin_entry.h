/* What a back end's plug-in exports: one constant of this type, named by PLUGIN_ENTRY. */
#ifndef NEAP_BACKENDS_PLUGIN_ENTRY_H
#define NEAP_BACKENDS_PLUGIN_ENTRY_H

#include "backends/backend.h"
#include "backends/plugin_stamp.h"

#define PLUGIN_ENTRY neap_plugin_entry
#define PLUGIN_ENTRY_NAME "neap_plugin_entry"

struct plugin_entry {
    struct plugin_stamp stamp; /* with the size of struct device */
    const struct backend *backend;
};

#endif
