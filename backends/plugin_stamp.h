/* What every plug-in's entry starts with. */
#ifndef NEAP_BACKENDS_PLUGIN_STAMP_H
#define NEAP_BACKENDS_PLUGIN_STAMP_H

#include <stddef.h>

/* Plug-ins' interfaces are private and change freely, so one serves only the library that it was
 * built with. `version` stays first for ever, so that any library can refuse any plug-in. */
struct plugin_stamp {
    const char *version;
    size_t interface_bytes; /* the size of its main struct, which catches most stale builds */
};

#endif
