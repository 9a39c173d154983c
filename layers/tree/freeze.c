/* Freezes and thaws a layer's parameters: all of them, or those that match a pattern. */
#include "layers/tree/pattern.h"
#include "neap/autodiff.h"
#include "neap/fine_tuning.h"

static void set_trainable(const char *name, neap_tensor weight, bool is_parameter,
                          void *trainable) {
    neap_set_trainable(weight, *(const bool *)trainable);
}

void neap_freeze(neap_layer *layer) {
    visit_parameters(layer, set_trainable, &(bool){false});
}

void neap_unfreeze(neap_layer *layer) {
    visit_parameters(layer, set_trainable, &(bool){true});
}

struct change {
    const char *pattern;
    bool trainable;
    int count;
};

static void change_if_matched(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct change *change = user;
    if (pattern_matches(change->pattern, name)) {
        neap_set_trainable(weight, change->trainable);
        change->count++;
    }
}

static int change_matching(const neap_layer *layer, const char *pattern, bool trainable) {
    struct change change = {pattern, trainable, 0};
    if (check_pattern(layer, pattern, visit_parameters, "parameter"))
        visit_parameters(layer, change_if_matched, &change);
    return change.count;
}

int neap_freeze_matching(neap_layer *layer, const char *pattern) {
    return change_matching(layer, pattern, false);
}

int neap_unfreeze_matching(neap_layer *layer, const char *pattern) {
    return change_matching(layer, pattern, true);
}

static void count_trainable(const char *name, neap_tensor weight, bool is_parameter, void *total) {
    *(int64_t *)total += neap_needs_grad(weight) ? neap_count(weight) : 0;
}

int64_t neap_trainable_count(const neap_layer *layer) {
    int64_t total = 0;
    visit_parameters(layer, count_trainable, &total);
    return total;
}
