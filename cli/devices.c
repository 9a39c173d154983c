/* neap devices: lists what --device takes, and says why a device cannot be used. */
#include "command.h"
#include "output.h"
#include "text.h"

#include <inttypes.h>
#include <string.h>

static void print_as_json(const neap_device_info *device) {
    printf("{\"name\": ");
    print_json_string(stdout, device->name, strlen(device->name));
    printf(", \"available\": %s, \"description\": ", device->available ? "true" : "false");
    print_json_string(stdout, device->description, strlen(device->description));
    printf(", \"memory_bytes\": %" PRId64 ", \"threads\": %d}\n", device->memory_bytes,
           device->threads);
}

static void print_as_text(const neap_device_info *device) {
    printf("%-13s %s%s", device->name,
           device->available ? "" : "not available: ", device->description);
    if (device->available)
        printf("; %s", bytes_figure((double)device->memory_bytes).text);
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
