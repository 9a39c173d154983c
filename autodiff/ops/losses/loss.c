/* How losses reduce their terms. */
#include "autodiff/ops/losses/loss.h"

#include "autodiff/denominators.h"
#include "neap/ops.h"

bool check_reduction(neap_ctx *ctx, neap_reduction reduction) {
    return (unsigned)reduction <= NEAP_REDUCE_NONE ||
           fail_op(ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a reduction", (int)reduction);
}

neap_tensor weighted_mean(neap_tensor sum, neap_tensor weight) {
    neap_tensor zero = neap_scalar_like(sum, 0), is_empty = neap_equal(weight, zero);
    neap_tensor divisor = neap_where(is_empty, neap_scalar_like(sum, 1), weight);
    return neap_where(is_empty, zero, neap_div(sum, divisor));
}

neap_tensor mean_of_batch(neap_tensor sum, neap_tensor weight, int64_t terms) {
    neap_tensor mean = weighted_mean(sum, weight);
    if (is_healthy(mean.ctx))
        denominators_add(resolve(mean, "mean"), resolve(weight, "mean"), terms);
    return mean;
}

neap_tensor terms_or_sum(neap_tensor terms, neap_reduction reduction) {
    return reduction == NEAP_REDUCE_NONE ? terms : neap_sum(terms);
}
