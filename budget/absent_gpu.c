/* A GPU that cannot be asked. Its scratch is what the kernels' rows state, for the most demanding
 * GPU. Scratch is freed before anything else is placed, so more of it can only raise the peak. */
#include "budget/absent_gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GRANULE = 2 << 20 };

static const struct gpu_traits most_demanding = {
    .most_blocks = GPU_MOST_BLOCKS, .multiplies_bf16 = true, .library_bytes = SIZE_MAX};

#define DEFINE_NO_SCRATCH(name, arguments)
#define DEFINE_SCRATCH(name, arguments)                                                     \
    static size_t name##_bound(const struct device *device, const struct arguments *args) { \
        return name##_gpu_scratch(args, most_demanding);                                    \
    }
#define DEFINE_LIBRARY_SCRATCH DEFINE_SCRATCH
#define DEFINE_ROW(name, arguments, cost, cpu, gpu, traits) DEFINE_##gpu(name, arguments)
FOR_EACH_KERNEL(DEFINE_ROW)

#define OF_NO_SCRATCH(name) NULL
#define OF_SCRATCH(name) name##_bound
#define OF_LIBRARY_SCRATCH OF_SCRATCH
#define ENTRY(name, arguments, cost, cpu, gpu, traits) .name.scratch = OF_##gpu(name),

static size_t recurrent_reserve_bound(const struct device *device,
                                      const struct recurrent_args *args) {
    return most_recurrent_reserve(args);
}

static void close_absent(struct device *device) {
    free(device);
}

static struct device *open_absent(const struct device_request *request,
                                  char why[DEVICE_TEXT_BYTES]) {
    const char *number = request->variant ? request->variant : "0";
    bool is_number = *number && number[strspn(number, "0123456789")] == '\0';
    struct device *device = is_number ? malloc(sizeof *device) : NULL;
    if (!device) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "%s",
                       is_number ? "the host is out of memory"
                                 : "cuda takes a GPU's number after the colon, as in cuda:0");
        return NULL;
    }
    *device = (struct device){.backend = &absent_gpu_backend,
                              .kernels = {FOR_EACH_KERNEL(ENTRY)},
                              .recurrent_reserve = recurrent_reserve_bound,
                              .description = "absent, so planned from upper bounds",
                              .chunk_rows = GPU_CHUNK_ROWS,
                              .alignment = GPU_ALIGNMENT,
                              .granule = GRANULE,
                              .threads = 1,
                              .keeps_bf16 = true,
                              .queued = true};
    (void)snprintf(device->name, sizeof device->name, "cuda:%.9s", number);
    return device;
}

const struct backend absent_gpu_backend = {.open = open_absent, .close = close_absent};
