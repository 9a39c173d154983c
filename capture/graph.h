/* Captured graphs: what a stretch of host code asked of the device, written down by an observer, so
 * that it can be asked again without that code.
 *
 * A graph is a flat list of device calls with the host's effects between them, and the conditions
 * that the host's decisions rested on. If the code touches the host's state in any other way, the
 * graph cannot be launched. */
#ifndef NEAP_CAPTURE_GRAPH_H
#define NEAP_CAPTURE_GRAPH_H

#include "capture/footprint.h"

struct recorded_effect {
    size_t position; /* how many calls come before it */
    struct effect effect;
    struct graph *graph; /* for a barrier: the calls since the last one, once they are launched */
};

struct recorded_backup {
    size_t position; /* the calls before it made the copy */
    struct backup backup;
};

/* How often the outermost frame had called a layer before the run, and how often during it. */
struct call_tally {
    struct call_counter *counter;
    bool training;
    uint64_t before, during;
};

struct captured_graph {
    neap_ctx *ctx;
    struct observer observer;
    struct footprint footprint;
    struct device_call *calls;
    struct kernel_site *sites; /* of the calls; a transfer has no kind */
    struct recorded_effect *effects;
    struct condition *conditions;
    struct recorded_backup *backups;
    struct call_tally *tallies;
    size_t call_count, site_count, effect_count, condition_count, backup_count, tally_count;
    struct page *pages; /* hold what the others point at */
    size_t page_bytes;

    uint64_t step;
    bool has_keys;
    bool is_incomplete; /* the run did something that a launch would not */
};

/* Records from here to graph_end, in which the work must run in a frame of its own. `inputs`
 * and `outputs` are as for a footprint. Ending returns whether the graph can be launched. */
bool graph_begin(neap_ctx *ctx, struct captured_graph *graph, struct tensor *const *inputs,
                 int count);
bool graph_end(struct captured_graph *graph, struct tensor *const *outputs, int count);

/* Also for one that is all zeros. */
void graph_free(neap_ctx *ctx, struct captured_graph *graph);

/* What it takes of the host's memory, roughly. */
size_t graph_bytes(const struct captured_graph *graph);

#endif
