/* neap devices: lists what --device takes, and says why a device cannot be used. */
#include "command.h"
#include "output/output.h"

#include <inttypes.h>
#include <string.h>

/* Each name stands between two quotes, and the first after `opening`. */
static void print_fast_precisions(const neap_device_info *device, const char *opening,
                                  const char *quote) {
    const char *before = opening;
    for (neap_precision each = NEAP_PRECISION_F32; each <= NEAP_PRECISION_BF16; each++) {
        if (device->fast_precisions & NEAP_BIT(each)) {
            printf("%s%s%s%s", before, quote, neap_precision_name(each), quote);
            before = ", ";
        }
    }
}

static void print_as_json(const neap_device_info *device) {
    printf("{\"name\": ");
    neap_print_json_string(stdout, device->name, strlen(device->name));
    printf(", \"available\": %s, \"description\": ", device->available ? "true" : "false");
    neap_print_json_string(stdout, device->description, strlen(device->description));
    printf(", \"memory_bytes\": %" PRId64 ", \"threads\": %d, \"fast_precisions\": [",
           device->memory_bytes, device->threads);
    print_fast_precisions(device, "", "\"");
    printf("]}\n");
}

static void print_as_text(const neap_device_info *device) {
    printf("%-13s %s%s", device->name,
           device->available ? "" : "not available: ", device->description);
    if (device->available)
        printf("; %s", bytes_figure((double)device->memory_bytes).text);
    print_fast_precisions(device, "; faster in ", "");
    putchar('\n');
}

static int run_devices(neap_ctx *ctx, struct settings *settings) {
    neap_device_info device = {.size = sizeof device};
    for (int i = 0; neap_list_device(i, &device); i++) {
        if (settings->json)
            print_as_json(&device);
        else
            print_as_text(&device);
    }
    return 0;
}

const struct command devices_command = {
    .verb = "devices",
    .summary = "list the devices to compute on",
    .description = "Lists the names that --device takes. For a device that this machine cannot "
                   "use, it says what is missing.",
    .audience = FOR_DEVICES,
    .run = run_devices,
};
