/* The dry device. */
#include "backends/dry/dry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Scratch can depend on an operand's alignment, so the arena starts as aligned as a real one. */
#define NOWHERE ((uintptr_t)1 << 56)

/* A back end that could not answer has left the reason on the real device. */
static size_t relay(const struct device *device, size_t bytes) {
    struct dry_device *dry = (struct dry_device *)device;
    if (dry->real->failure[0] != '\0')
        memcpy(dry->device.failure, dry->real->failure, sizeof device->failure);
    dry->real->failure[0] = '\0';
    return bytes;
}

struct device *real_device_of(const struct device *device) {
    return device->stand_in ? ((const struct dry_device *)device)->real : (struct device *)device;
}

static size_t recurrent_reserve(const struct device *device, const struct recurrent_args *args) {
    const struct device *real = real_device_of(device);
    return relay(device, real->recurrent_reserve(real, args));
}

static void count_kernel(struct device *device, struct cost cost) {
    struct dry_device *dry = (struct dry_device *)device;
    dry->flops += cost.flops;
    dry->bytes += cost.bytes;
    if (++dry->kernel_calls > dry->most_kernel_calls)
        (void)snprintf(device->failure, sizeof device->failure,
                       "a step of more than %" PRId64 " kernel calls is too long to plan: use a "
                       "smaller batch or larger chunks",
                       dry->most_kernel_calls);
}

#define DEFINE_DRY_KERNEL(name, arguments, cost, ...)                                            \
    static size_t name##_scratch(const struct device *device, const struct arguments *args) {    \
        const struct device *real = real_device_of(device);                                      \
        return relay(device, real->kernels.name.scratch(real, args));                            \
    }                                                                                            \
    static void name##_run(struct device *device, const struct arguments *args, void *scratch) { \
        count_kernel(device, cost(args));                                                        \
    }
FOR_EACH_KERNEL(DEFINE_DRY_KERNEL)

static void dry_close(struct device *device) {
    struct dry_device *dry = (struct dry_device *)device;
    dry->real->backend->close(dry->real);
    free(dry);
}

static void *dry_reserve(struct device *device, size_t *bytes) {
    return (void *)NOWHERE; /* NOLINT(performance-no-int-to-ptr) */
}

static bool dry_commit(struct device *device, size_t bytes) {
    return true;
}

static void dry_upload(struct device *device, void *to, const void *host, size_t bytes) {
}

static void dry_download(struct device *device, void *host, const void *from, size_t bytes) {
    memset(host, 0, bytes);
}

static void dry_synchronize(struct device *device) {
}

static const struct backend dry_backend = {.close = dry_close,
                                           .reserve = dry_reserve,
                                           .commit = dry_commit,
                                           .upload = dry_upload,
                                           .download = dry_download,
                                           .synchronize = dry_synchronize};

void dry_device_init(struct dry_device *dry, struct device *real) {
    *dry = (struct dry_device){.device = *real, .real = real, .most_kernel_calls = INT64_MAX};
    dry->device.backend = &dry_backend;
    dry->device.stand_in = "a dry run";
    dry->device.recurrent_reserve = real->recurrent_reserve ? recurrent_reserve : NULL;
    struct kernels *kernels = &dry->device.kernels;
#define SET_DRY_KERNEL(name, arguments, ...)                               \
    kernels->name.scratch = kernels->name.scratch ? name##_scratch : NULL; \
    kernels->name.run = name##_run;
    FOR_EACH_KERNEL(SET_DRY_KERNEL)
}

struct device *dry_device_open(struct device *real, char why[DEVICE_TEXT_BYTES]) {
    struct dry_device *dry = malloc(sizeof *dry);
    if (!dry) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the host is out of memory");
        real->backend->close(real);
        return NULL;
    }
    dry_device_init(dry, real);
    return &dry->device;
}
