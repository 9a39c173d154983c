/* Says what a refused step's bytes are for, and what would save them. */
#include "budget/refusal.h"

#include "budget/dry_run.h"
#include "layers/tree/tree.h"

#include <inttypes.h>

static double in_mib(int64_t bytes) {
    return (double)bytes / (double)NEAP_MIB(1);
}

/* Auto never reverses a block whose inverse rounds, but the user may. 0 if that cannot run. */
static int64_t peak_when_reversed(const struct planned_work *work) {
    neap_ctx *ctx = work->ctx;
    struct measurement found;
    tree_of(ctx)->forced_policy = NEAP_POLICY_REVERSE;
    int64_t peak = measure(work, NEAP_MAX_BUDGET, &found) ? found.plan.peak_bytes : 0;
    tree_of(ctx)->forced_policy = NEAP_POLICY_INHERIT;
    dry_run_clear_error(ctx);
    measure(work, NEAP_MAX_BUDGET, &found); /* puts back the layers' surveys */
    return peak;
}

/* The kinds peak at different times, so activations are given what the others leave. */
static void list_parts(const neap_plan *plan, char *text, size_t room) {
    int64_t rest =
        plan->min_budget_bytes - plan->weight_bytes - plan->gradient_bytes - plan->optimizer_bytes;
    const struct {
        int64_t bytes;
        const char *name, *advice;
    } parts[] = {
        {plan->weight_bytes, "weights", ""},
        {plan->gradient_bytes, "gradients", ", most of which .update_in_backward saves"},
        {plan->optimizer_bytes, "optimizer state",
         ", of which .state saves a half in bf16 or three quarters in int8"},
        {rest, "activations with workspace", ", which fall with the batch and .chunk_rows"}};
    size_t length = 0;
    for (int i = 0; i < COUNT_OF(parts) && length < room; i++) {
        bool is_worth_saving = parts[i].bytes > plan->min_budget_bytes / 20;
        length += (size_t)snprintf(text + length, room - length, "%s%s %.2f MiB%s", i ? "; " : "",
                                   parts[i].name, in_mib(parts[i].bytes),
                                   is_worth_saving ? parts[i].advice : "");
    }
}

void refuse_step(const struct planned_work *work, const neap_plan *plan, int64_t room) {
    char parts[MESSAGE_BYTES / 2], reversal[MESSAGE_BYTES / 4] = "";
    list_parts(plan, parts, sizeof parts);
    int64_t reversed = peak_when_reversed(work);
    if (reversed > 0 && reversed < plan->min_budget_bytes)
        (void)snprintf(reversal, sizeof reversal,
                       ". The policy reverse would take %.2f MiB (%" PRId64
                       " bytes), though an inexact inverse then changes the last bits",
                       in_mib(reversed), reversed);
    fail(work->ctx, NEAP_ERROR_MEMORY,
         "the step needs a budget of at least %" PRId64 " bytes, but %s %" PRId64 ": %s%s%s",
         plan->min_budget_bytes, room == work->ctx->budget ? "has" : "the device has", room, parts,
         pager_has_store(&work->ctx->pager)
             ? ""
             : ". With .offload, what is trained can leave the arena",
         reversal);
}
