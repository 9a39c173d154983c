/* The command under mpirun. Rank 0 speaks for all, so the others hand their failures to it. */
#ifndef NEAP_CLI_TRAINING_TEAM_H
#define NEAP_CLI_TRAINING_TEAM_H

#include "options/options.h"

#include <neap.h>

/* Joins the other processes, if there are any, and mutes this one unless it is rank 0. Returns the
 * exit status. neap_leave must follow either way. */
int join_team(neap_team **team);

static inline bool is_first_rank(const struct settings *settings) {
    return neap_team_rank(settings->team) == 0;
}

/* Gives the settings their team, and leaves rank 0 alone with the options that only report. */
void settle_rank(struct settings *settings, neap_team *team);

/* Refuses data, or an option that shapes the run, that is not rank 0's. Every rank must call it.
 * Returns the exit status. */
int check_same_run(neap_ctx *ctx, const struct settings *settings);

/* The signal that stops the run, from each rank's own or 0. Every rank must call it. */
int signal_on_any_rank(neap_ctx *ctx, int own);

/* The ranks' last exchange of statuses, from which rank 0's context gets any other's failure. */
void conclude_with_team(neap_ctx *ctx, int status);

/* The same for a rank that has failed before it has a context. Returns `status`. */
int abandon_team(neap_team *team, int status);

#endif
