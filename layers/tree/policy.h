/* Which policy a layer follows. */
#ifndef NEAP_LAYERS_TREE_POLICY_H
#define NEAP_LAYERS_TREE_POLICY_H

#include "layers/tree/layer.h"

/* Decides for the layers whose policy is auto. Without one, none of them is stored. */
struct policy_chooser {
    bool (*stores)(const struct policy_chooser *self, const neap_layer *layer);
};

/* Told of each call of a layer, and of what each block does. A block's stack has the last word. */
struct call_listener {
    void (*begin)(struct call_listener *self, const neap_layer *layer);
    void (*end)(struct call_listener *self, const neap_layer *layer, struct tensor *const *outputs,
                int count);
    void (*decided)(struct call_listener *self, const neap_layer *layer, neap_policy policy,
                    bool is_final);
};

/* What a layer that can recompute is to do now. NEAP_POLICY_INHERIT if nobody has chosen, and
 * NEAP_POLICY_AUTO if it is to be rebuilt by whichever exact way keeps the least. Asking tells the
 * listener that the layer is a block. */
neap_policy layer_policy(const neap_layer *layer);

/* What the user chose for the layer, which may be to leave it to the chooser. */
neap_policy layer_chosen_policy(const neap_layer *layer);

#endif
