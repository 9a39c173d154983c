/* In a file of its own, since the library's private names clash with the tests'. */
#include "tests/backends/cpu/pretend.h"

#include "runtime/context.h"

void pretend_bf16_instructions(neap_ctx *ctx, bool are_present) {
    ctx->device->fast_precisions = are_present ? NEAP_BIT(NEAP_PRECISION_BF16) : 0;
}
