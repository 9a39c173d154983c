/* The two stacks, for what runs their layers in another way than by calling them. */
#ifndef NEAP_REVERSIBLE_LAYERS_STACK_H
#define NEAP_REVERSIBLE_LAYERS_STACK_H

#include "reversible/engine/pass.h"

/* What a call of the layer would run. False if it is no stack. */
bool stack_call_of(neap_layer *layer, struct stack_call *call);

#endif
