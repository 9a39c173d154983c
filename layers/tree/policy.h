/* Which policy a layer follows, and what the planner knows about it. */
#ifndef NEAP_LAYERS_TREE_POLICY_H
#define NEAP_LAYERS_TREE_POLICY_H

#include "layers/tree/layer.h"

/* What a layer that can replay is to do now. NEAP_POLICY_INHERIT if nobody has chosen, and
 * NEAP_POLICY_AUTO if the plan has it replayed, by whichever exact way keeps the least. Asking is
 * how the planner learns that the layer is a block. */
neap_policy layer_policy(neap_layer *layer);

/* What the user chose for the layer, which may be to leave it to the plan. */
neap_policy layer_chosen_policy(const neap_layer *layer);

/* These fill in the layer's survey during the planner's dry runs, and otherwise do nothing. */
void survey_policy(neap_layer *layer, neap_policy policy);
void survey_begin_call(neap_layer *layer);
void survey_end_call(neap_layer *layer, struct tensor *const *outputs, int count);

#endif
