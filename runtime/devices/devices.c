/* The list of back ends, and descriptions of their devices. */
#include "runtime/devices/devices.h"

#include "backends/host/host.h"
#include "backends/plugin_entry.h"
#include "runtime/context.h"
#include "runtime/devices/plugin.h"
#include "runtime/options.h"

static const struct plugin_kind cuda_plugin = {
    .title = "CUDA",
    .file = "libneap-cuda.so",
    .variable = "NEAP_CUDA_PLUGIN",
    .symbol = PLUGIN_ENTRY_NAME,
    .remedy = "build neap with the CUDA toolkit's nvcc on PATH",
    .interface_bytes = sizeof(struct device)};

bool names_backend(const char *name, const char *backend) {
    size_t length = strlen(backend);
    return strncmp(name, backend, length) == 0 && (name[length] == '\0' || name[length] == ':');
}

static const struct backend *find_backend(const char *name, void **plugin,
                                          char why[DEVICE_TEXT_BYTES]) {
    if (names_backend(name, "cpu"))
        return &cpu_backend;
    if (names_backend(name, "reference"))
        return &reference_backend;
    if (names_backend(name, "cuda")) {
        const struct plugin_entry *entry = plugin_load(&cuda_plugin, plugin, why);
        return entry ? entry->backend : NULL;
    }
    (void)snprintf(why, DEVICE_TEXT_BYTES, "there is no such device: try cpu, reference or cuda");
    return NULL;
}

struct device *device_open_on(const struct backend *backend, const char *name,
                              struct device_request request, char why[DEVICE_TEXT_BYTES]) {
    const char *colon = strchr(name, ':');
    request.variant = colon ? colon + 1 : NULL;
    return backend ? backend->open(&request, why) : NULL;
}

struct device *device_open(const char *name, struct device_request request, void **plugin,
                           char why[DEVICE_TEXT_BYTES]) {
    return device_open_on(find_backend(name, plugin, why), name, request, why);
}

void device_close(struct device *device, void *plugin) {
    if (device)
        device->backend->close(device);
    plugin_unload(plugin);
}

static neap_device_info describe(const char *name, const struct device *device, const char *why) {
    neap_device_info info = {.size = sizeof info, .available = device != NULL};
    (void)snprintf(info.name, sizeof info.name, "%s", name);
    (void)snprintf(info.description, sizeof info.description, "%s",
                   device ? device->description : why);
    info.memory_bytes = device ? device->memory_bytes : 0;
    info.chunk_rows = device ? device->chunk_rows : 0;
    info.threads = device ? device->threads : 0;
    info.fast_precisions = device ? device->fast_precisions : 0;
    return info;
}

static bool has_size(const neap_device_info *info) {
    return info && info->size >= sizeof info->size;
}

bool neap_list_device(int index, neap_device_info *info) {
    static const char *const always[] = {
        "cpu",
#ifdef __x86_64__
        "cpu:baseline", "cpu:avx2", "cpu:avx512",
#endif
        "reference",    "cuda",
    };
    if (index < 0 || !has_size(info))
        return false;
    char name[DEVICE_NAME_BYTES], why[DEVICE_TEXT_BYTES] = "";
    bool is_further_gpu = index >= COUNT_OF(always);
    if (is_further_gpu)
        (void)snprintf(name, sizeof name, "cuda:%d", index - COUNT_OF(always) + 1);
    else
        (void)snprintf(name, sizeof name, "%s", always[index]);

    void *plugin = NULL;
    struct device *device = device_open(name, (struct device_request){0}, &plugin, why);
    neap_device_info found = describe(name, device, why);
    device_close(device, plugin);
    if (is_further_gpu && !found.available)
        return false;
    options_export(info, info->size, &found);
    return true;
}

bool neap_context_device(const neap_ctx *ctx, neap_device_info *info) {
    if (!ctx || !ctx->opened || !has_size(info))
        return false;
    neap_device_info found = describe(ctx->device->name, ctx->device, "");
    options_export(info, info->size, &found);
    return true;
}
