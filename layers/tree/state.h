/* The journal: old values of layers' state, kept while the work that changed them may yet be
 * undone. */
#ifndef NEAP_LAYERS_TREE_STATE_H
#define NEAP_LAYERS_TREE_STATE_H

#include "layers/tree/layer.h"

/* Either a tensor with a copy of what it held, or a setting with its old value. */
struct journal_entry {
    struct tensor *state, *old_state;
    bool outlives_capture; /* the state was there before the running recording */
    struct setting *setting;
    int old_setting;
    size_t copied_at; /* in the transcript that is being written */
};

struct journal {
    struct journal_entry *entries;
    size_t count;
    int depth;
};

/* Spans nest. Opening one returns its mark. What an inner span keeps, an outer one may still undo,
 * and undoing works while an error sticks. */
size_t journal_open(neap_ctx *ctx);
void journal_close(neap_ctx *ctx, size_t mark, bool keep_changes);

void journal_set(neap_ctx *ctx, struct setting *setting, int value);

#endif
