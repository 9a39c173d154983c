/* The `reference` device. */
#include "backends/host/host.h"
#include "backends/reference/reference.h"

#define REFERENCE_ENTRY(name, arguments, ...) .name = {.run = reference_##name},
const struct kernels reference_kernels = {FOR_EACH_KERNEL(REFERENCE_ENTRY)};

static struct device *reference_open(const struct device_request *request,
                                     char why[DEVICE_TEXT_BYTES]) {
    if (request->variant) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "reference takes nothing after a colon");
        return NULL;
    }
    struct device *device = host_open(&reference_backend, why);
    if (device) {
        (void)snprintf(device->name, sizeof device->name, "reference");
        (void)snprintf(device->description, sizeof device->description,
                       "plain loops in double precision, for checking the others");
    }
    return device;
}

const struct backend reference_backend = {.open = reference_open, HOST_BACKEND_CALLS};
