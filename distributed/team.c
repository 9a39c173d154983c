/* Joins and leaves teams, and divides batches and machines among their ranks. */
#include "distributed/team.h"

#include "backends/cpu/device/parallel.h"
#include "distributed/mpi_launcher.h"
#include "distributed/status.h"

#include <sched.h>
#include <stdlib.h>

/* NULL would stand for a team of one, and each process would train by itself. */
static const neap_team unallocated = {.size = 1, .failure = "the host is out of memory"};

neap_team *neap_join(void) {
    neap_team *team = calloc(1, sizeof *team);
    if (!team)
        return (neap_team *)&unallocated;
    struct launch launch = find_launch();
    char why[TRANSPORT_TEXT_BYTES] = "";
    if (launch.size != 1)
        team->transport = open_transport(launch, &team->calls, why);
    if (launch.size != 1 && !team->transport)
        (void)snprintf(team->failure, sizeof team->failure,
                       "this is one of several processes, but cannot join the others: %s", why);
    team->rank = team->transport ? team->transport->rank : 0;
    team->size = team->transport ? team->transport->size : 1;
    return team;
}

void neap_leave(neap_team *team) {
    if (team && team->transport)
        team->calls->close(team->transport, status_all_reduce_until(team, STAGE_LEAVING));
    if (team != &unallocated)
        free(team);
}

const char *neap_team_message(const neap_team *team) {
    return team ? team->failure : "";
}

neap_team *neap_context_team(const neap_ctx *ctx) {
    return ctx ? team_of(ctx) : NULL;
}

int neap_team_rank(const neap_team *team) {
    return team ? team->rank : 0;
}

int neap_team_size(const neap_team *team) {
    return team ? team->size : 1;
}

neap_share neap_team_share(const neap_team *team, int64_t total) {
    if (total < 0)
        return (neap_share){0, 0};
    int64_t rank = neap_team_rank(team), size = neap_team_size(team);
    int64_t each = total / size, spare = total % size;
    return (neap_share){rank * each + (rank < spare ? rank : spare), each + (rank < spare)};
}

/* Cores are shared with the ranks that are bound to them, and a container's quota with all. */
static int share_of_threads(const struct transport *transport) {
    int threads = threads_to_use(0);
    if (getenv("OMP_NUM_THREADS"))
        return threads;
    cpu_set_t cores;
    bool has_quota = sched_getaffinity(0, sizeof cores, &cores) == 0 && threads < CPU_COUNT(&cores);
    threads /= has_quota ? transport->local_size : transport->core_sharers;
    return threads > 0 ? threads : 1;
}

bool team_admit(neap_ctx *ctx, struct device_request *request) {
    const neap_team *team = team_of(ctx);
    if (team && team->failure[0] != '\0')
        return fail(ctx, NEAP_ERROR_DEVICE, "%s", team->failure);
    if (!has_peers(ctx))
        return true;
    ctx->top_frame.window.first = team->rank;
    request->local_rank = team->transport->local_rank;
    if (request->threads == 0)
        request->threads = share_of_threads(team->transport);
    return true;
}
