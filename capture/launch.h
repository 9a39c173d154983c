/* Plays transcripts back. */
#ifndef NEAP_CAPTURE_LAUNCH_H
#define NEAP_CAPTURE_LAUNCH_H

#include "capture/graph.h"

/* Whether the host would now decide as it did. Only for a transcript whose footprint is intact. */
bool playback_applies(const neap_ctx *ctx, const struct transcript *transcript);

/* Makes the calls and runs the cues, within a claim on the footprint. Returns false if an error or
 * a stream's overflow stopped it. *made is the number of calls that were made. */
bool playback_run(neap_ctx *ctx, struct transcript *transcript, size_t *made);

/* Gives layers the state that they had before those calls, even while an error sticks. */
void playback_undo(neap_ctx *ctx, const struct transcript *transcript, size_t made);

#endif
