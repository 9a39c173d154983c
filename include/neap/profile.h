/* Profiles: where the time goes, with the arithmetic and the bytes of every kernel that ran. */
#ifndef NEAP_PROFILE_H
#define NEAP_PROFILE_H

#include "base.h"

#include <stdio.h>

NEAP_BEGIN_DECLARATIONS

/* While this is on, each kernel call is added to the context's profile, and a GPU is waited for
 * around it. No result changes. A first step also warms caches up, so leave it out. */
NEAP_API void neap_set_profiling(neap_ctx *ctx, bool is_on);

/* Empties the profile. */
NEAP_API void neap_clear_profile(neap_ctx *ctx);

/* What a profile's rows tell apart. */
typedef enum neap_profile_view {
    NEAP_PROFILE_TOTAL,    /* nothing: there is one row, unless the profile is empty */
    NEAP_PROFILE_BY_PHASE, /* phases */
    NEAP_PROFILE_BY_OP,    /* phases, ops and their kernels */
    /* Phases and layers, each without its children. Layers that did the same work, and whose paths
     * differ only in numbers, share a row such as "body/0-95/f/up". */
    NEAP_PROFILE_BY_LAYER,
    NEAP_PROFILE_IN_FULL,   /* phases, layers, ops and kernels */
    NEAP_PROFILE_BY_LIBRARY /* kernels, the libraries that served them, and what was passed over */
} neap_profile_view;

/* A text is NULL where the view does not tell it apart. Fields may be added at the end. */
typedef struct neap_profile_row {
    const char *phase; /* "forward", "replay", "backward" or "update" */
    const char *layer; /* a path, which is "" outside of every layer */
    const char *op, *kernel;
    int64_t calls;
    double seconds;      /* inside the kernels */
    double host_seconds; /* that led up to them, without the profiler's own */
    double flops;        /* by each op's formula, whatever algorithm ran */
    double bytes;        /* as if each operand were read once and each result written once */
    const char *library; /* such as "cuBLAS on tensor cores", or "neap" for its own kernels */
    /* A faster way and why it was not taken, such as "cuDNN: this build lacks it", or else "". */
    const char *passed_over;
    /* The pieces of a call that a CPU's threads could take at once, as a mean over the time. It is
     * 0 on a GPU. Few kernels make more than there are threads. */
    double tasks;
} neap_profile_row;

/* A view's rows, slowest first. NULL past the last and on failure. The context owns them, until
 * the profile next changes. */
NEAP_API const neap_profile_row *neap_profile_row_at(neap_ctx *ctx, neap_profile_view view,
                                                     int64_t index);

typedef struct neap_print_profile_options {
    size_t size;
    int64_t steps; /* that the profile covers, for times and calls per step; 1 by default */
    int64_t rows;  /* the most in a table, beyond which the rest are summed; 30 by default */
} neap_print_profile_options;
#define NEAP_PRINT_PROFILE_OPTIONS(...) \
    NEAP_OPTIONS_(neap_print_profile_options, .steps = 1, .rows = 30, __VA_ARGS__)
NEAP_API void neap_print_profile_defaults(neap_print_profile_options *options, size_t size);

/* neap_print_profile(ctx, stream, options...) prints tables by phase, op, layer and library. */
#define neap_print_profile(...) \
    NEAP_CALL2_(neap_print_profile_with, NEAP_PRINT_PROFILE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_print_profile_with(neap_ctx *ctx, FILE *stream,
                                             const neap_print_profile_options *options);

NEAP_END_DECLARATIONS
#endif
