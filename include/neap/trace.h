/* Traces: each kernel call and the memory in use over time, as JSON for ui.perfetto.dev. */
#ifndef NEAP_TRACE_H
#define NEAP_TRACE_H

#include "base.h"

NEAP_BEGIN_DECLARATIONS

/* Starts a trace, which takes about 250 bytes for each kernel call. While it runs, a GPU is waited
 * for after every call, and captures run their functions in place of replaying. */
NEAP_API neap_status neap_trace_begin(neap_ctx *ctx, const char *path);

/* Puts the file in place, as closing the context also does. If an error sticks there is no file,
 * and whatever was at the path stays. Does nothing without a trace. */
NEAP_API neap_status neap_trace_end(neap_ctx *ctx);

NEAP_END_DECLARATIONS
#endif
