/* Compares one trial across devices, within what the arithmetic allows. */
#include "selftest/compare.h"

#include <math.h>
#include <string.h>

/* The output, and then the gradient of each float input. */
struct results {
    struct numbers of[1 + MAX_INPUTS];
    int rank;
    neap_dtype dtype;
    int64_t largest_input; /* in elements, which no sum has more of */
};

static void free_results(struct results *results) {
    for (int i = 0; i <= MAX_INPUTS; i++)
        numbers_free(&results->of[i]);
}

static struct results run(const struct trial *trial, neap_ctx *ctx, struct verdict *verdict) {
    struct results results = {0};
    neap_scope scope = neap_scope_open(ctx);
    neap_set_precision(ctx, trial->precision);
    struct storage storage = make_storage(ctx, trial);
    for (int i = 0; i < storage.count; i++) {
        if (holds_floats(storage.tensors[i]))
            storage.tensors[i] = neap_variable(storage.tensors[i]);
        if (elements_in(storage.shapes[i]) > results.largest_input)
            results.largest_input = elements_in(storage.shapes[i]);
    }
    neap_tensor output = call_case(storage.tensors, &storage);
    results.rank = neap_shape_of(output).rank;
    results.dtype = neap_dtype_of(output);
    numbers_append(&results.of[0], output);
    if (expect_healthy(verdict, describe_trial(trial).text, ctx)) {
        if (neap_needs_grad(output))
            neap_backward_from(output, make_gradient(trial, output));
        for (int i = 0; i < storage.count; i++)
            if (holds_floats(storage.tensors[i]))
                numbers_append(&results.of[1 + i], neap_grad(storage.tensors[i]));
        verdict->in_backward = !expect_healthy(verdict, describe_trial(trial).text, ctx);
    }
    neap_set_precision(ctx, NEAP_PRECISION_F32);
    neap_scope_close(scope);
    return results;
}

static bool is_gpu(const neap_ctx *ctx) {
    neap_device_info device = {.size = sizeof device};
    return neap_context_device(ctx, &device) && strncmp(device.name, "cuda", strlen("cuda")) == 0;
}

/* With u the unit roundoff:
 * - Our own kernels add pairwise or in f64, so they stay within a fixed multiple of u.
 * - A GPU's library adds n terms in any order. That errs by about u sqrt(n), and tensor cores,
 * which truncate, by a few times more. FFT and Winograd magnify it tenfold again.
 * - Where a product's operands are results, one that lies near a tie may round to either side,
 * which moves it by twice the operands' own u. The transforms' operands are results too. */
static double tolerance_of(const struct trial *trial, int64_t terms, bool on_gpu) {
    int kinds = trial->op->dtypes;
    double roundoff = trial->dtype == NEAP_F32 ? 0x1p-24 : 0x1p-53;
    double tolerance = trial->dtype == NEAP_F32 ? 1e-5 : 1e-12;
    if (on_gpu && (kinds & (PRODUCT | CONVOLUTION | CHAIN)))
        tolerance += (kinds & CONVOLUTION ? 64 : 8) * roundoff * sqrt((double)terms);
    if (trial->precision != NEAP_PRECISION_F32 && (kinds & (on_gpu ? CHAIN | CONVOLUTION : CHAIN)))
        tolerance += 4 * (trial->precision == NEAP_PRECISION_BF16 ? 0x1p-8 : 0x1p-11);
    return tolerance;
}

static void compare_results(const struct trial *trial, const char *occasion,
                            const struct results *actual, const struct results *expected,
                            double tolerance, struct verdict *verdict) {
    struct trial_text name = describe_trial(trial);
    if (actual->dtype != expected->dtype || actual->rank != expected->rank)
        verdict_fail(verdict, "%s%s: the dtype or the rank differs", name.text, occasion);
    for (int i = 0; i <= MAX_INPUTS && !verdict->failed; i++) {
        char what[2 * sizeof name];
        (void)snprintf(what, sizeof what, i ? "%s%s: the gradient of input %d" : "%s%s: the output",
                       name.text, occasion, i - 1);
        bool is_exact = i == 0 && !(1 << expected->dtype & FLOATS);
        if (!expect_agreement(verdict, what, actual->of[i], expected->of[i],
                              is_exact ? 0 : tolerance))
            verdict->in_backward = i > 0;
    }
}

struct verdict compare_trial(const struct trial *trial, const struct contenders *contenders) {
    struct verdict verdict = {0};
    struct results expected = run(trial, contenders->reference, &verdict);
    for (int i = 0; i < contenders->count && !verdict.failed; i++) {
        neap_ctx *ctx = contenders->contexts[i];
        struct results first = run(trial, ctx, &verdict);
        compare_results(trial, "", &first, &expected,
                        tolerance_of(trial, expected.largest_input, is_gpu(ctx)), &verdict);
        if (contenders->repeats && i == contenders->count - 1 && !verdict.failed) {
            struct results second = run(trial, ctx, &verdict);
            compare_results(trial, ", run again", &second, &first, 0, &verdict);
            free_results(&second);
        }
        free_results(&first);
    }
    free_results(&expected);
    return verdict;
}
