/* Finds the emulator in the plug-in that the library has loaded. */
#include "tests/backends/cuda/emulated.h"

#include <dlfcn.h>
#include <stdlib.h>

static emulator_counts_function *find_counts(void) {
    const char *path = getenv("NEAP_CUDA_PLUGIN");
    void *plugin = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    emulator_counts_function *function = NULL;
    if (plugin) {
        void *address = dlsym(plugin, EMULATOR_COUNTS_NAME);
        memcpy(&function, &address, sizeof function);
        dlclose(plugin);
    }
    return function;
}

bool is_emulated(void) {
    return find_counts() != NULL;
}

struct emulator_counts read_counts(void) {
    emulator_counts_function *function = find_counts();
    if (!function)
        abort();
    return function();
}

void require_emulator(void) {
    if (!is_emulated())
        skip_test("it needs the emulator");
}

static neap_device_info device_of(const neap_ctx *ctx) {
    neap_device_info device = {.size = sizeof device};
    cr_assert(neap_context_device(ctx, &device));
    return device;
}

bool has_cudnn(const neap_ctx *ctx) {
    neap_device_info device = device_of(ctx);
    return !strstr(device.description, "without cuDNN");
}

void require_tensor_cores(const neap_ctx *ctx) {
    if (!(device_of(ctx).fast_precisions & NEAP_BIT(NEAP_PRECISION_BF16)))
        skip_test("this GPU has no tensor cores for bf16 and tf32");
}

void require_emulated_cudnn(const neap_ctx *ctx) {
    require_emulator();
    if (!has_cudnn(ctx))
        skip_test("this build has no cuDNN");
}

void set_emulator(const char *name, const char *value) {
    cr_assert(setenv(text("NEAP_EMULATOR_%s", name), value, 1) == 0);
}
