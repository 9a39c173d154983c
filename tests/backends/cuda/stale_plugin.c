/* A plug-in from another version of neap. */
#include "backends/plugin_entry.h"

NEAP_API const struct plugin_entry PLUGIN_ENTRY = {.stamp.version = "0.0.0"};
