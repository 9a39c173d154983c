/* The list of observers, and the events that more than one place reports. */
#include "runtime/observer.h"

#include "runtime/context.h"

#include <time.h>

int64_t clock_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

void observer_add(neap_ctx *ctx, struct observer *observer, const struct observer_type *type) {
    *observer = (struct observer){type, ctx->observers, clock_nanoseconds()};
    ctx->observers = observer;
}

bool observer_remove(neap_ctx *ctx, const struct observer *observer) {
    struct observer **link = &ctx->observers;
    while (*link && *link != observer)
        link = &(*link)->next;
    if (!*link)
        return false;
    *link = observer->next;
    return true;
}

struct observer_needs observer_needs(const neap_ctx *ctx) {
    struct observer_needs needs = {0};
    for (const struct observer *each = ctx->observers; each; each = each->next) {
        needs.timing |= each->type->ran != NULL;
        needs.still_arena |= each->type->needs_still_arena;
        needs.host_code |= each->type->needs_host_code;
    }
    return needs;
}

void run_effect(neap_ctx *ctx, struct effect effect) {
    NOTIFY(ctx, effect, &effect);
    bool was_in_effect = ctx->is_in_effect;
    ctx->is_in_effect = true;
    effect.run(ctx, effect.data);
    ctx->is_in_effect = was_in_effect;
}

struct flag_setting {
    bool *flag, value;
};

static void store_flag(neap_ctx *ctx, void *data) {
    const struct flag_setting *setting = data;
    *setting->flag = setting->value;
}

void set_flag(neap_ctx *ctx, bool *flag, bool value) {
    struct flag_setting setting = {.value = value};
    setting.flag = flag;
    RUN_EFFECT(ctx, store_flag, setting);
}

void depend_on(neap_ctx *ctx, struct condition condition) {
    NOTIFY(ctx, condition, &condition);
}

bool may_cross(neap_ctx *ctx, enum crossing crossing) {
    NOTIFY(ctx, crossing, crossing);
    return !ctx->observers || is_healthy(ctx);
}

int64_t tracked_get(const neap_ctx *ctx, const struct tracked *number) {
    NOTIFY(ctx, host_access, number);
    return number->hidden;
}

void tracked_set(const neap_ctx *ctx, struct tracked *number, int64_t value) {
    NOTIFY(ctx, host_access, number);
    number->hidden = value;
}
