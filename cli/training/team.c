/* Joins a team, and ends with it. */
#include "training/team.h"

#include "output/output.h"
#include "training/interrupt.h"
#include "training/record.h"

#include <float.h>
#include <string.h>

int join_team(neap_team **team) {
    *team = neap_join();
    if (*neap_team_message(*team))
        return failure("%s", neap_team_message(*team));
    if (neap_team_rank(*team) != 0)
        mute_output();
    return 0;
}

void settle_rank(struct settings *settings, neap_team *team) {
    settings->team = team;
    if (is_first_rank(settings))
        return;
    settings->trace = NULL;
    settings->profile = false;
}

/* As much of a fingerprint as a double holds exactly. */
static double mark_of(uint64_t fingerprint) {
    return (double)(fingerprint % (UINT64_C(1) << DBL_MANT_DIG));
}

/* What may not change on resuming may not differ between ranks either. */
static double option_mark(const struct option *option, const struct settings *settings) {
    char text[RECORD_TEXT_BYTES];
    const char *value =
        option->on_resume == RESUME_FIXES ? value_text(option, settings, text) : NULL;
    return value ? mark_of(neap_fingerprint(0, value, strlen(value))) : 0;
}

/* Rank 0's marks reach the others as a sum with zeros. That of the data comes last. */
int check_same_run(neap_ctx *ctx, const struct settings *settings) {
    double own[MAX_OPTIONS + 1], firsts[MAX_OPTIONS + 1] = {0};
    for (int i = 0; i < option_count; i++)
        own[i] = option_mark(&option_table[i], settings);
    own[option_count] = mark_of(settings->fingerprint);
    if (is_first_rank(settings))
        memcpy(firsts, own, (size_t)(option_count + 1) * sizeof *own);
    if (neap_team_sum(ctx, firsts, option_count + 1) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    for (int i = 0; i < option_count; i++)
        if (own[i] != firsts[i])
            return failure("--%s is not the same as rank 0's", option_table[i].name);
    if (own[option_count] != firsts[option_count])
        return failure("%s: holds other data than rank 0's --data", settings->data);
    return 0;
}

int signal_on_any_rank(neap_ctx *ctx, int own) {
    double counts[STOP_SIGNAL_COUNT];
    for (int i = 0; i < STOP_SIGNAL_COUNT; i++)
        counts[i] = own == stop_signals[i].number;
    bool is_summed = neap_team_sum(ctx, counts, STOP_SIGNAL_COUNT) == NEAP_OK;
    for (int i = 0; is_summed && i < STOP_SIGNAL_COUNT; i++)
        if (counts[i] > 0)
            return stop_signals[i].number;
    return 0;
}

void conclude_with_team(neap_ctx *ctx, int status) {
    if (neap_team_size(neap_context_team(ctx)) == 1)
        return;
    if (status != 0)
        neap_fail(ctx, "%s", first_failure());
    neap_meet(ctx);
}

int abandon_team(neap_team *team, int status) {
    neap_ctx *ctx = neap_open(.device = "reference", .budget = NEAP_MIN_BUDGET, .team = team);
    conclude_with_team(ctx, status);
    neap_close(ctx);
    return status;
}
