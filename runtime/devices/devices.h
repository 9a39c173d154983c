/* Opens devices by name. */
#ifndef NEAP_RUNTIME_DEVICES_DEVICES_H
#define NEAP_RUNTIME_DEVICES_DEVICES_H

#include "backends/backend.h"

/* NULL on failure, with the cause in `why`. The name's variant replaces the request's. */
struct device *device_open(const char *name, struct device_request request, void **plugin,
                           char why[DEVICE_TEXT_BYTES]);

/* The dry device that stands in for it, or for a GPU that does not open. */
struct device *device_open_dry(const char *name, struct device_request request, void **plugin,
                               char why[DEVICE_TEXT_BYTES]);

/* Accepts NULL for either. */
void device_close(struct device *device, void *plugin);

#endif
