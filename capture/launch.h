/* Plays graphs back. */
#ifndef NEAP_CAPTURE_LAUNCH_H
#define NEAP_CAPTURE_LAUNCH_H

#include "capture/graph.h"

/* Whether the host would now decide as it did. Only for a graph whose footprint is intact. */
bool graph_applies(const neap_ctx *ctx, const struct captured_graph *graph);

/* Makes the calls and runs the effects as one transaction, in memory that is reserved for the
 * footprint. Returns false if an error or a stream's overflow stopped it. */
bool graph_launch(neap_ctx *ctx, struct captured_graph *graph,
                  const struct transaction *transaction);

#endif
