/* What the emulator counts, for tests. They find the function in the plug-in with dlsym. */
#ifndef NEAP_TESTS_EMULATOR_COUNTS_H
#define NEAP_TESTS_EMULATOR_COUNTS_H

#include <stdint.h>

struct emulator_counts {
    /* Since the process began. */
    int64_t synchronizations;
    int64_t kernels;         /* the back end's own, and memsets */
    int64_t library_calls;   /* to cuBLAS, cuDNN and CUB, each of which launches a few more */
    int64_t recurrent_calls; /* cuDNN's RNN calls that have run, in a graph's replays too */
    int64_t allocations;     /* of device or pinned memory */
    int64_t uploaded_bytes, downloaded_bytes;
    /* The counts above are of the host's calls, so work in a graph counts when it is captured. */
    int64_t graphs, graph_launches;
    int64_t graph_nodes;   /* kernels, library calls and copies that the launches ran */
    int64_t graph_updates; /* of one kernel's arguments each */
    /* Each 32-byte sector of device memory that a launch reads counts once, and so does each that
     * it writes. -1 in a sanitized build, which cannot count. */
    int64_t device_bytes;

    /* Held now. */
    int64_t mapped_bytes, pinned_bytes;
    int64_t objects; /* streams, graphs, handles and address ranges */
};

typedef struct emulator_counts emulator_counts_function(void);
#define EMULATOR_COUNTS_NAME "emulator_read_counts"

#endif
