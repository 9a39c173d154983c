/* neap sample, for a flow. */
#ifndef NEAP_CLI_IMAGES_FLOW_H
#define NEAP_CLI_IMAGES_FLOW_H

#include "command.h"

bool holds_flow(const char *path);

/* Returns the exit status. */
int sample_flow(neap_ctx *ctx, struct settings *settings);

#endif
