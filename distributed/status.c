/* Status exchanges, and the errors that come of them. */
#include "distributed/status.h"

static const char *const stage_names[] = {
    [STAGE_SUM] = "neap_meet or neap_team_sum",   [STAGE_OPTIMIZER] = "a new optimizer",
    [STAGE_STEP_START] = "the start of a step",   [STAGE_BUCKET] = "a bucket of gradients",
    [STAGE_WEIGHTS] = "the first rank's weights", [STAGE_ROWS] = "a sparse gradient",
    [STAGE_STEP_END] = "the end of a step",
};

/* Under one maximum, a value and its complement give the largest and the smallest of the ranks'. */
struct spread {
    int64_t most, least_complement;
};

/* Combined as int64 by maximum. */
struct statuses {
    struct spread stage, terms[MOST_TERMS];
    struct spread failed, leaving; /* the ranks that are, or NOBODY */
};

#define NOBODY ((struct spread){-1, INT64_MIN})

/* Combined as bytes by sum, with zeros from all but one rank. */
struct rank_error {
    neap_status status;
    char message[MESSAGE_BYTES];
};

static struct spread spread_of(int64_t value) {
    return (struct spread){value, ~value};
}

static int64_t least_of(struct spread spread) {
    return ~spread.least_complement;
}

static bool is_working(const neap_team *team) {
    return team->failure[0] == '\0';
}

static bool note_outcome(neap_team *team, bool has_succeeded) {
    if (!has_succeeded && is_working(team))
        memcpy(team->failure, team->transport->failure, sizeof team->transport->failure);
    return has_succeeded;
}

/* Makes one of the transport's calls, unless it has broken. */
#define SEND(team, call, ...) \
    note_outcome(team, is_working(team) && (team)->calls->call(__VA_ARGS__))

/* `error` is this rank's error on the way in, and that of the first to have one on the way out. */
static bool exchange_status(neap_team *team, const struct rank_status *status,
                            struct statuses *statuses, struct rank_error *error) {
    struct spread own = spread_of(team->rank);
    statuses->stage = spread_of(status->stage);
    statuses->failed = error->status != NEAP_OK ? own : NOBODY;
    statuses->leaving = status->stage >= STAGE_CLOSING ? own : NOBODY;
    for (int i = 0; i < MOST_TERMS; i++)
        statuses->terms[i] = spread_of((int64_t)status->terms[i].value);
    struct combination all = {COMBINE_MAX, NEAP_I64, statuses, sizeof *statuses / sizeof(int64_t)};
    if (!SEND(team, combine, team->transport, all))
        return false;
    if (statuses->failed.most < 0)
        return true;
    if (least_of(statuses->failed) != team->rank)
        memset(error, 0, sizeof *error);
    return SEND(team, combine, team->transport,
                (struct combination){COMBINE_SUM, NEAP_U8, error, sizeof *error});
}

static bool require_contact(neap_ctx *ctx, bool has_succeeded) {
    return has_succeeded || fail_at(ctx, "", NEAP_ERROR_DEVICE, "the other ranks are lost: %s",
                                    team_of(ctx)->failure);
}

static void judge(neap_ctx *ctx, const struct rank_status *status, const struct statuses *statuses,
                  const struct rank_error *error) {
    if (statuses->failed.most >= 0)
        fail_at(ctx, "", error->status, "rank %d: %s", (int)least_of(statuses->failed),
                error->message);
    else if (statuses->leaving.most >= 0)
        fail_at(ctx, "", NEAP_ERROR_ARGUMENT, "rank %d has ended, and this one is at %s",
                (int)least_of(statuses->leaving), stage_names[status->stage]);
    else if (statuses->stage.most != least_of(statuses->stage))
        fail_at(ctx, "", NEAP_ERROR_ARGUMENT,
                "the ranks must make the same calls, but one is at %s and another at %s",
                stage_names[least_of(statuses->stage)], stage_names[statuses->stage.most]);
    for (int i = 0; i < MOST_TERMS && is_healthy(ctx); i++)
        if (statuses->terms[i].most != least_of(statuses->terms[i]))
            fail_at(ctx, "", NEAP_ERROR_ARGUMENT, "the ranks differ in %s",
                    status->terms[i].subject);
}

bool status_all_reduce(neap_ctx *ctx, const struct rank_status *status) {
    uint64_t *shared_error = &team_context_of(ctx)->shared_error;
    if (!has_peers(ctx) || lacks_values(ctx) ||
        (!is_healthy(ctx) && *shared_error == ctx->error_count))
        return is_healthy(ctx);
    NOTIFY(ctx, host_access, team_of(ctx));
    struct statuses statuses;
    struct rank_error error = {.status = ctx->status};
    memcpy(error.message, ctx->message, sizeof error.message);
    if (require_contact(ctx, exchange_status(team_of(ctx), status, &statuses, &error)) &&
        is_healthy(ctx))
        judge(ctx, status, &statuses, &error);
    *shared_error = ctx->error_count;
    if (!is_healthy(ctx)) /* some may be sums, and the ranks be at different parts of a batch */
        discard_gradients(ctx);
    return is_healthy(ctx);
}

void share_error(neap_ctx *ctx) {
    if (ctx && !is_healthy(ctx) && ctx->frame == &ctx->top_frame)
        status_all_reduce(ctx, &(struct rank_status){.stage = STAGE_FAILURE});
}

/* Staying to the end also keeps the launcher from ending ranks that have yet to print an error. */
bool status_all_reduce_until(neap_team *team, enum stage stage) {
    const struct rank_status status = {.stage = stage};
    struct statuses statuses;
    while (exchange_status(team, &status, &statuses, &(struct rank_error){NEAP_OK, ""}))
        if (least_of(statuses.stage) >= stage)
            return true;
    return false;
}

#define SEND_FOR(ctx, call, ...) \
    (lacks_values(ctx) || require_contact(ctx, SEND(team_of(ctx), call, __VA_ARGS__)))

bool combine(neap_ctx *ctx, struct combination combination) {
    return combination.count == 0 || SEND_FOR(ctx, combine, team_of(ctx)->transport, combination);
}

bool combine_start(neap_ctx *ctx, struct combination combination) {
    return SEND_FOR(ctx, start, team_of(ctx)->transport, combination);
}

bool combine_advance(neap_ctx *ctx) {
    return SEND_FOR(ctx, advance, team_of(ctx)->transport);
}

bool combine_finish(neap_ctx *ctx) {
    return SEND_FOR(ctx, finish, team_of(ctx)->transport);
}

neap_status neap_team_sum(neap_ctx *ctx, double *values, int count) {
    if (!ctx)
        return neap_error(ctx);
    if (ctx->frame != &ctx->top_frame) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "ranks cannot meet while a layer or a loss is running");
        return neap_error(ctx);
    }
    if (count < 0 || (count > 0 && !values))
        fail(ctx, NEAP_ERROR_ARGUMENT, "neap_team_sum wants 0 or more values, got %d%s", count,
             values ? "" : " at NULL");
    if (is_healthy(ctx) && has_peers(ctx))
        context_synchronize(ctx); /* a GPU may hold an error back */
    struct rank_status status = {STAGE_SUM, {{"the number of values to sum", (uint64_t)count}}};
    if (status_all_reduce(ctx, &status) && has_peers(ctx))
        combine(ctx, (struct combination){COMBINE_SUM, NEAP_F64, values, count});
    return neap_error(ctx);
}

neap_status neap_meet(neap_ctx *ctx) {
    return neap_team_sum(ctx, NULL, 0);
}
