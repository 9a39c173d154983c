/* An interconnect: how a back end sums memory across the ranks' devices without their hosts. */
#ifndef NEAP_BACKENDS_INTERCONNECT_H
#define NEAP_BACKENDS_INTERCONNECT_H

#include "backends/backend.h"

enum { LINK_TICKET_BYTES = 128 };

/* From best to worst. */
enum link_state { LINK_READY, LINK_BUSY, LINK_FAILED };

/* One device's end of it. */
struct device_link;

/* No call but `close` waits for another rank. One that fails writes the device's `failure`. */
struct interconnect {
    const char *name;

    /* NULL if there is none to be had, which is no failure, with the cause in `why`. Two ranks get
     * the same *identity if they have the same device, and must not connect then. */
    struct device_link *(*open)(struct device *device, uint64_t *identity,
                                char why[DEVICE_TEXT_BYTES]);
    /* Also gives up whatever is under way. */
    void (*close)(struct device_link *link);

    /* One rank issues a ticket, and all connect with it. */
    void (*issue_ticket)(struct device_link *link, char ticket[LINK_TICKET_BYTES]);
    void (*connect)(struct device_link *link, const char ticket[LINK_TICKET_BYTES], int rank,
                    int size);

    /* In place, beside the device's queue, whose work on `data` must have finished. */
    void (*sum)(struct device_link *link, neap_dtype dtype, void *data, size_t count);

    /* Whether the last connect or sum has been taken up, which every later call must wait for. With
     * `until_summed`, whether the sum is there too. */
    enum link_state (*poll)(struct device_link *link, bool until_summed);
};

#endif
