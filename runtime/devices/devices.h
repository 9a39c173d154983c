/* Opens devices by name. */
#ifndef NEAP_RUNTIME_DEVICES_DEVICES_H
#define NEAP_RUNTIME_DEVICES_DEVICES_H

#include "backends/backend.h"

/* NULL on failure, with the cause in `why`. The name's variant replaces the request's. */
struct device *device_open(const char *name, struct device_request request, void **plugin,
                           char why[DEVICE_TEXT_BYTES]);

/* The same on a given back end, which may be NULL. */
struct device *device_open_on(const struct backend *backend, const char *name,
                              struct device_request request, char why[DEVICE_TEXT_BYTES]);

/* Whether a device's name, such as "cuda:1", is one of that back end's. */
bool names_backend(const char *name, const char *backend);

/* Accepts NULL for either. */
void device_close(struct device *device, void *plugin);

#endif
