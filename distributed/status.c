/* Meetings, and the errors that come of them. */
#include "distributed/status.h"

static const char *const occasion_names[] = {
    [OCCASION_SUM] = "neap_meet or neap_team_sum", [OCCASION_OPTIMIZER] = "a new optimizer",
    [OCCASION_STEP_START] = "the start of a step", [OCCASION_BUCKET] = "a bucket of gradients",
    [OCCASION_ROWS] = "a sparse gradient",         [OCCASION_STEP_END] = "the end of a step",
};

/* Under one maximum, a value and its complement give the largest and the smallest of the ranks'. */
struct spread {
    int64_t most, least_complement;
};

/* Combined as int64 by maximum. */
struct minutes {
    struct spread occasion, terms[MOST_TERMS];
    struct spread failed, leaving; /* the ranks that are, or NOBODY */
};

#define NOBODY ((struct spread){-1, INT64_MIN})

/* Combined as bytes by sum, with zeros from all but one rank. */
struct news {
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

/* `news` is this rank's error on the way in, and that of the first to have one on the way out. */
static bool attend(neap_team *team, const struct agenda *agenda, struct minutes *minutes,
                   struct news *news) {
    struct spread own = spread_of(team->rank);
    minutes->occasion = spread_of(agenda->occasion);
    minutes->failed = news->status != NEAP_OK ? own : NOBODY;
    minutes->leaving = agenda->occasion >= OCCASION_CLOSING ? own : NOBODY;
    for (int i = 0; i < MOST_TERMS; i++)
        minutes->terms[i] = spread_of((int64_t)agenda->terms[i].value);
    struct combination all = {COMBINE_MAX, NEAP_I64, minutes, sizeof *minutes / sizeof(int64_t)};
    if (!SEND(team, combine, team->transport, all))
        return false;
    if (minutes->failed.most < 0)
        return true;
    if (least_of(minutes->failed) != team->rank)
        memset(news, 0, sizeof *news);
    return SEND(team, combine, team->transport,
                (struct combination){COMBINE_SUM, NEAP_U8, news, sizeof *news});
}

static bool require_contact(neap_ctx *ctx, bool has_succeeded) {
    return has_succeeded ||
           fail_at(ctx, "", NEAP_ERROR_DEVICE, "the other ranks are lost: %s", ctx->team->failure);
}

static void judge(neap_ctx *ctx, const struct agenda *agenda, const struct minutes *minutes,
                  const struct news *news) {
    if (minutes->failed.most >= 0)
        fail_at(ctx, "", news->status, "rank %d: %s", (int)least_of(minutes->failed),
                news->message);
    else if (minutes->leaving.most >= 0)
        fail_at(ctx, "", NEAP_ERROR_ARGUMENT, "rank %d has ended, and this one is at %s",
                (int)least_of(minutes->leaving), occasion_names[agenda->occasion]);
    else if (minutes->occasion.most != least_of(minutes->occasion))
        fail_at(ctx, "", NEAP_ERROR_ARGUMENT,
                "the ranks must make the same calls, but one is at %s and another at %s",
                occasion_names[least_of(minutes->occasion)],
                occasion_names[minutes->occasion.most]);
    for (int i = 0; i < MOST_TERMS && is_healthy(ctx); i++)
        if (minutes->terms[i].most != least_of(minutes->terms[i]))
            fail_at(ctx, "", NEAP_ERROR_ARGUMENT, "the ranks differ in %s",
                    agenda->terms[i].subject);
}

bool meet(neap_ctx *ctx, const struct agenda *agenda) {
    if (!has_peers(ctx) || is_dry(ctx) || (!is_healthy(ctx) && ctx->is_error_shared))
        return is_healthy(ctx);
    struct minutes minutes;
    struct news news = {.status = ctx->status};
    memcpy(news.message, ctx->message, sizeof news.message);
    if (require_contact(ctx, attend(ctx->team, agenda, &minutes, &news)) && is_healthy(ctx))
        judge(ctx, agenda, &minutes, &news);
    ctx->is_error_shared = !is_healthy(ctx);
    if (ctx->is_error_shared) /* some may be sums, and the ranks be at different parts of a batch */
        discard_gradients(ctx);
    return is_healthy(ctx);
}

void share_error(neap_ctx *ctx) {
    if (ctx && !is_healthy(ctx) && ctx->frame == &ctx->top_frame)
        meet(ctx, &(struct agenda){.occasion = OCCASION_FAILURE});
}

/* Staying to the end also keeps the launcher from ending ranks that have yet to print an error. */
bool meet_to_part(neap_team *team, enum occasion occasion) {
    const struct agenda agenda = {.occasion = occasion};
    struct minutes minutes;
    while (attend(team, &agenda, &minutes, &(struct news){NEAP_OK, ""}))
        if (least_of(minutes.occasion) >= occasion)
            return true;
    return false;
}

#define SEND_FOR(ctx, call, ...) \
    (is_dry(ctx) || require_contact(ctx, SEND((ctx)->team, call, __VA_ARGS__)))

bool combine(neap_ctx *ctx, struct combination combination) {
    return combination.count == 0 || SEND_FOR(ctx, combine, ctx->team->transport, combination);
}

bool combine_start(neap_ctx *ctx, struct combination combination) {
    return SEND_FOR(ctx, start, ctx->team->transport, combination);
}

bool combine_advance(neap_ctx *ctx) {
    return SEND_FOR(ctx, advance, ctx->team->transport);
}

bool combine_finish(neap_ctx *ctx) {
    return SEND_FOR(ctx, finish, ctx->team->transport);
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
    struct agenda agenda = {OCCASION_SUM, {{"the number of values to sum", (uint64_t)count}}};
    if (meet(ctx, &agenda) && has_peers(ctx))
        combine(ctx, (struct combination){COMBINE_SUM, NEAP_F64, values, count});
    return neap_error(ctx);
}

neap_status neap_meet(neap_ctx *ctx) {
    return neap_team_sum(ctx, NULL, 0);
}
