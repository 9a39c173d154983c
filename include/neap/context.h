/* Contexts: a device, an arena, a seed and the first error. A context owns everything made in it.
 * Use it from one thread at a time; separate contexts share nothing. */
#ifndef NEAP_CONTEXT_H
#define NEAP_CONTEXT_H

#include "base.h"
#include "team.h"
#include "tensor.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_NO_BUDGET INT64_MAX
#define NEAP_MIN_BUDGET NEAP_KIB(4)
#define NEAP_MAX_BUDGET NEAP_GIB(1 << 20)
#define NEAP_MAX_THREADS 256

typedef struct neap_open_options {
    size_t size;
    /* "cpu", "cpu:baseline", "cpu:avx2", "cpu:avx512", "reference", "cuda" or "cuda:N". */
    const char *device;
    int64_t budget; /* the most bytes that the arena may hold: 4 KiB to 1 PiB */
    uint64_t seed;
    int threads;              /* 0 for every core */
    neap_dtype dtype;         /* of parameters: NEAP_F32 or NEAP_F64 */
    neap_precision precision; /* of products, until neap_set_precision */
    /* For tests: fills new tensors with NaN, and fails if bytes next to one are overwritten. */
    bool guard_memory;
    /* For plans: tensors take no memory and have no values, and a GPU need not be present. */
    bool dry;
    /* From neap_join. The default threads are then this rank's share, and "cuda" its own GPU. */
    neap_team *team;

    /* An existing folder, in which what does not fit the budget may be kept. The file there has no
     * name, and ends with the context or the process. */
    const char *offload;
    /* The most of the host's memory that a GPU's context may pin for the same, or 0 for half.
     * Less than 4 KiB means none. */
    int64_t host_budget;
} neap_open_options;
#define NEAP_OPEN_OPTIONS(...)                                                                     \
    NEAP_OPTIONS_(neap_open_options, .device = "cpu", .budget = NEAP_NO_BUDGET, .dtype = NEAP_F32, \
                  __VA_ARGS__)
NEAP_API void neap_open_defaults(neap_open_options *options, size_t size);

/* neap_open(options...). A context that could not open carries the reason as its error, and must
 * still be closed. NULL means that the host is out of memory; every call accepts it. */
#define neap_open(...) NEAP_CALL0_(neap_open_with, NEAP_OPEN_OPTIONS, __VA_ARGS__)
NEAP_API neap_ctx *neap_open_with(const neap_open_options *options);

/* Frees the context with its tensors, layers and optimizers. Not from inside a callback. */
NEAP_API void neap_close(neap_ctx *ctx);

/* The first error sticks: until neap_recover, calls that compute or change anything do nothing,
 * and return a failed tensor, NULL or the status. A GPU reports what its kernels found (an index
 * out of range, say) at the next read, update or neap_synchronize. */
NEAP_API neap_status neap_error(const neap_ctx *ctx);

/* "path/of/layer: what went wrong", or "" without an error. Valid until neap_recover. */
NEAP_API const char *neap_message(const neap_ctx *ctx);

/* Raises NEAP_ERROR_USER with a printf-style message, after the path of the running layer. */
NEAP_API void neap_fail(neap_ctx *ctx, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Clears the error, and the gradients if the failure may have left them incomplete. The error
 * stays, and is returned, if the context never opened or if a layer or a step is still running. */
NEAP_API neap_status neap_recover(neap_ctx *ctx);

/* Waits for the device, and returns the context's status. */
NEAP_API neap_status neap_synchronize(neap_ctx *ctx);

/* Train mode (the default) or eval mode, for the layers called from now on. A change made inside
 * a layer's callback ends with that call. */
NEAP_API void neap_set_training(neap_ctx *ctx, bool training);
NEAP_API bool neap_is_training(const neap_ctx *ctx);

/* The precision of the products made from now on. Their derivatives and replays keep it, whatever
 * it is by then. A change made inside a layer's callback ends with that call. */
NEAP_API void neap_set_precision(neap_ctx *ctx, neap_precision precision);
NEAP_API neap_precision neap_current_precision(const neap_ctx *ctx);

/* The number of updates so far, which keys the random numbers. Optimizers advance it. */
NEAP_API int64_t neap_step(const neap_ctx *ctx);
NEAP_API void neap_set_step(neap_ctx *ctx, int64_t step);

typedef enum neap_memory_kind {
    NEAP_MEMORY_WEIGHTS,     /* parameters and layers' state */
    NEAP_MEMORY_GRADIENTS,   /* of parameters */
    NEAP_MEMORY_OPTIMIZER,   /* moments */
    NEAP_MEMORY_ACTIVATIONS, /* every other tensor */
    NEAP_MEMORY_WORKSPACE,   /* kernels' scratch */
    NEAP_MEMORY_WORKING,     /* activations and workspace together */
    NEAP_MEMORY_ARENA        /* all that the arena holds, gaps included: what the budget caps */
} neap_memory_kind;

/* Bytes in use now, and the most at any one time since the context opened or neap_reset_peaks.
 * The arena never shrinks, so its two figures are equal. */
NEAP_API int64_t neap_live_bytes(const neap_ctx *ctx, neap_memory_kind kind);
NEAP_API int64_t neap_peak_bytes(const neap_ctx *ctx, neap_memory_kind kind);
NEAP_API void neap_reset_peaks(neap_ctx *ctx);

typedef struct neap_device_info {
    size_t size;           /* set this to sizeof(neap_device_info) before the call */
    char name[32];         /* what .device takes */
    char description[256]; /* what it is, or why it is not available */
    int64_t memory_bytes;
    int threads; /* on the host */
    bool available;
    int64_t chunk_rows; /* the default for blocks */
    /* NEAP_BIT of each precision that it multiplies faster in than in f32. The others work too. */
    uint32_t fast_precisions;
} neap_device_info;

/* Describes the index-th device that this build knows, present or not. False past the last. */
NEAP_API bool neap_list_device(int index, neap_device_info *info);

/* Describes the context's own device. False if it did not open. */
NEAP_API bool neap_context_device(const neap_ctx *ctx, neap_device_info *info);

NEAP_END_DECLARATIONS
#endif
