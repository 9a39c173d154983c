/* Compares results, and puts the first difference into words. */
#include "selftest/verdict.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

void numbers_append(struct numbers *numbers, neap_tensor x) {
    if (neap_error(x.ctx))
        return;
    int64_t count = neap_count(x);
    double *grown = realloc(numbers->at, (size_t)(numbers->count + count + 1) * sizeof *grown);
    if (!grown) {
        neap_fail(x.ctx, "the host is out of memory");
        return;
    }
    numbers->at = grown;
    if (neap_to_array(x, NEAP_F64, grown + numbers->count, count) == NEAP_OK)
        numbers->count += count;
}

static void append_weight(const char *name, neap_tensor weight, bool is_parameter, void *numbers) {
    numbers_append(numbers, weight);
}

void numbers_append_weights(struct numbers *numbers, const neap_layer *layer) {
    neap_visit(layer, append_weight, numbers);
}

void numbers_free(struct numbers *numbers) {
    free(numbers->at);
    *numbers = (struct numbers){0};
}

void verdict_fail(struct verdict *verdict, const char *format, ...) {
    if (verdict->failed)
        return;
    verdict->failed = true;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(verdict->text, sizeof verdict->text, format, arguments);
    va_end(arguments);
}

bool expect_healthy(struct verdict *verdict, const char *what, neap_ctx *ctx) {
    if (neap_synchronize(ctx) != NEAP_OK)
        verdict_fail(verdict, "%s: %s", what, neap_message(ctx));
    return !verdict->failed;
}

/* Results that are all about 0 are what is left of terms that were not. */
static double scale_of(struct numbers numbers) {
    double largest = 0;
    for (int64_t i = 0; i < numbers.count; i++)
        if (isfinite(numbers.at[i]) && fabs(numbers.at[i]) > largest)
            largest = fabs(numbers.at[i]);
    return largest + 0.1;
}

static bool is_close(double actual, double expected, double tolerance, double scale) {
    if (isnan(expected))
        return isnan(actual);
    if (tolerance == 0 || isinf(expected))
        return actual == expected && !signbit(actual) == !signbit(expected);
    return fabs(actual - expected) <= tolerance * (fabs(expected) + scale);
}

bool expect_agreement(struct verdict *verdict, const char *what, struct numbers actual,
                      struct numbers expected, double tolerance) {
    if (actual.count != expected.count)
        verdict_fail(verdict, "%s has %" PRId64 " elements, not %" PRId64, what, actual.count,
                     expected.count);
    double scale = scale_of(expected);
    for (int64_t i = 0; !verdict->failed && i < actual.count; i++)
        if (!is_close(actual.at[i], expected.at[i], tolerance, scale))
            verdict_fail(verdict, "%s has %.*g at element %" PRId64 ", not %.*g", what,
                         tolerance < 1e-9 ? 17 : 8, actual.at[i], i, tolerance < 1e-9 ? 17 : 8,
                         expected.at[i]);
    return !verdict->failed;
}
