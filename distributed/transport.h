/* The transport: what carries bytes between the ranks' hosts. It is a plug-in, which sees only this
 * header, so that a process that runs alone loads none of it. */
#ifndef NEAP_DISTRIBUTED_TRANSPORT_H
#define NEAP_DISTRIBUTED_TRANSPORT_H

#include "backends/plugin_stamp.h"
#include "neap/tensor.h"

#define TRANSPORT_ENTRY neap_transport_entry
#define TRANSPORT_ENTRY_NAME "neap_transport_entry"

enum { TRANSPORT_TEXT_BYTES = 256 };

/* The plug-in embeds this in its own struct. */
struct transport {
    int rank, size;
    int local_rank, local_size; /* among the ranks on this machine */
    int core_sharers; /* those of them that may run on this one's cores, itself included */
    char failure[TRANSPORT_TEXT_BYTES]; /* of the last call that returned false */
};

/* Combines the ranks' values element by element, in place. Every rank gets the same bits. */
struct combination {
    enum { COMBINE_SUM, COMBINE_MAX } rule;
    neap_dtype dtype; /* f32, f64, i64 or u8 */
    void *values;
    int count;
};

/* What the plug-in exports, as TRANSPORT_ENTRY. */
struct transport_entry {
    struct plugin_stamp stamp; /* with the size of struct transport */

    /* NULL on failure, with the cause in `why`. */
    struct transport *(*open)(char why[TRANSPORT_TEXT_BYTES]);
    /* Unless all ranks close together, it leaves the launcher to end the others. */
    void (*close)(struct transport *transport, bool is_together);

    bool (*combine)(struct transport *transport, struct combination combination);

    /* The same in the background, one at a time. `advance` never waits, and `finish` does. */
    bool (*start)(struct transport *transport, struct combination combination);
    bool (*advance)(struct transport *transport);
    bool (*finish)(struct transport *transport);
};

#endif
