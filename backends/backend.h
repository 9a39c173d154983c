/* The back-end interface: what a device provides. A back end sees only this header and those that
 * it includes, so it can be built as a plug-in. */
#ifndef NEAP_BACKENDS_BACKEND_H
#define NEAP_BACKENDS_BACKEND_H

#include "backends/kernels/kernels.h"

enum { DEVICE_NAME_BYTES = 32, DEVICE_TEXT_BYTES = 256 };

struct device;

/* A kernel never allocates. `scratch`, which may be NULL, says how many bytes `run` needs, from the
 * arguments' sizes and alignment alone, so that a step can be measured without running it. The
 * bytes come from the arena, aligned and uninitialised, and later kernels reuse them. */
#define KERNEL_ENTRY(name, arguments, ...)                                                \
    struct {                                                                              \
        size_t (*scratch)(const struct device *device, const struct arguments *args);     \
        void (*run)(struct device * device, const struct arguments *args, void *scratch); \
    } name; /* NOLINT(bugprone-macro-parentheses) */
struct kernels {
    FOR_EACH_KERNEL(KERNEL_ENTRY)
};
#undef KERNEL_ENTRY

/* What did a kernel's work, for profiles and the self-test. Both texts are constants. */
struct provider {
    const char *library;
    const char *passed_over; /* a faster way and why it was not taken, or "" */
};

#define OWN_KERNELS "neap"

/* The end of the arena, past every buffer. A CPU's kernel may write there until it returns. */
struct idle_memory {
    char *end;
    size_t bytes;
};

enum { IDLE_BYTES_PER_THREAD = 320 << 10 };

/* A back end embeds this in its own struct. Calls take effect in the order they are made. One that
 * fails writes `failure`, and the context turns that into its sticky error and clears it. */
struct device {
    const struct backend *backend;
    struct kernels kernels;
    /* The bytes of a recurrent kernel's reserve, from the sizes and from whether there is a mask
     * and are biases. NULL for cell_reserve_bytes. */
    size_t (*recurrent_reserve)(const struct device *device, const struct recurrent_args *args);
    char name[DEVICE_NAME_BYTES];
    char description[DEVICE_TEXT_BYTES];
    char failure[DEVICE_TEXT_BYTES];
    struct provider provider; /* of the running kernel, if an observer has cleared it */
    int tasks;                /* likewise: the most that it has given a CPU's threads at once */
    struct idle_memory idle;  /* while a kernel that has scratch runs, or else empty */
    int64_t memory_bytes;
    int64_t chunk_rows; /* the default for reversible stacks */
    size_t alignment;   /* of every block in the arena; a power of two */
    size_t granule;     /* the arena grows by multiples of this; a power of two */
    int threads;
    uint32_t fast_precisions; /* as in neap_device_info */
    bool keeps_bf16;          /* its kernels take what kernels.h calls narrow and fused */
    /* Calls only queue work, and memory is not the host's. Otherwise every call has finished when
     * it returns, and the host may read and write the arena directly. */
    bool queued;
    /* NULL if its memory holds values. A device that only has sizes says here what it is for. */
    const char *stand_in;
};

/* For a kernel that has a choice. `passed_over` may be NULL. The first note counts, so a kernel
 * speaks for those that it calls. */
static inline void note_provider(struct device *device, const char *library,
                                 const char *passed_over) {
    if (device->provider.library)
        return;
    device->provider.library = library;
    device->provider.passed_over = passed_over ? passed_over : "";
}

struct device_request {
    const char *variant; /* what follows the colon in the device's name, or NULL */
    int threads;         /* 0 for every core */
    int local_rank;      /* picks among like devices, unless the variant does */
};

/* A kernel or a transfer with its arguments, to be made many times. */
struct device_call {
    void (*run)(struct device *device, const void *args, void *scratch);
    const void *args;
    void *scratch;
    bool varies; /* a random key in the arguments changes from one time to the next */
};

struct graph;

struct backend {
    /* NULL on failure, with the cause in `why`. */
    struct device *(*open)(const struct device_request *request, char why[DEVICE_TEXT_BYTES]);
    /* Also gives back the reserved range. */
    void (*close)(struct device *device);

    /* The arena is one range of addresses, reserved once and backed with memory as it grows, so
     * that any two free neighbours can merge. `reserve` may lower *bytes, and returns NULL if there
     * is nothing to be had. `commit` backs the first `bytes` of the range, a multiple of the
     * granule, and returns false if memory is short. Lack of memory is no `failure`. */
    void *(*reserve)(struct device *device, size_t *bytes);
    bool (*commit)(struct device *device, size_t bytes);

    /* The host's bytes may be reused as soon as `upload` returns. Those of `download` arrive by the
     * time `synchronize` returns, and must stay valid until then. */
    void (*upload)(struct device *device, void *to, const void *host, size_t bytes);
    void (*download)(struct device *device, void *host, const void *from, size_t bytes);
    void (*synchronize)(struct device *device);

    /* For users' own kernels: makes the device current, and returns the queue that its work runs
     * on. NULL in a back end without one. */
    void *(*stream)(struct device *device);

    /* A graph is a list of calls that the device takes at once. Each has been made before, and the
     * list outlives the graph. Opening one makes no call, and gives NULL on failure. These are NULL
     * in a back end that would gain nothing. */
    struct graph *(*open_graph)(struct device *device, const struct device_call *calls,
                                size_t count);
    void (*launch_graph)(struct device *device, struct graph *graph);
    void (*close_graph)(struct device *device, struct graph *graph);

    const struct interconnect *interconnect; /* or NULL */

    /* For bug reports: the versions that the description lacks. It may load libraries. Or NULL. */
    void (*describe_software)(struct device *device, char text[DEVICE_TEXT_BYTES]);

    const struct copier *copier; /* NULL unless the device is `queued` */
};

#endif
