/* Reaches into a context, to send it down a path that this CPU would not take. */
#ifndef NEAP_TESTS_BACKENDS_CPU_PRETEND_H
#define NEAP_TESTS_BACKENDS_CPU_PRETEND_H

#include <neap.h>

void pretend_bf16_instructions(neap_ctx *ctx, bool are_present);

#endif
