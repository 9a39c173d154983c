/* Reaches into a context, to send it down a path that this CPU would not take, or to watch it. */
#ifndef NEAP_TESTS_BACKENDS_CPU_PRETEND_H
#define NEAP_TESTS_BACKENDS_CPU_PRETEND_H

#include <neap.h>

void pretend_bf16_instructions(neap_ctx *ctx, bool are_present);

/* Bytes of the arena's idle end, in the latest product. */
struct idle_use {
    size_t lent, written;
};

/* From now on, all that is lent to a product is first overwritten. For one context at a time. */
const struct idle_use *watch_idle_memory(neap_ctx *ctx);

#endif
