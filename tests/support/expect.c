/* Checks on values, shapes and errors, whose failures say what differed and where. */
#include "tests/support/support.h"

#include <inttypes.h>

static bool report(const char *where, const char *problem) {
    cr_expect_fail("%s: %s", where, problem);
    return false;
}

static bool counts_match(const char *where, struct values actual, struct values expected) {
    return actual.count == expected.count ||
           report(where, text("%" PRId64 " values, not %" PRId64, actual.count, expected.count));
}

static bool report_element(const char *where, struct values actual, struct values expected,
                           int64_t index) {
    return report(where, text("element %" PRId64 " of %" PRId64 " is %.17g, not %.17g", index,
                              actual.count, actual.at[index], expected.at[index]));
}

static bool is_close(double actual, double expected, double relative, double absolute) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= absolute + relative * fabs(expected);
}

bool expect_close(const char *where, struct values actual, struct values expected, double relative,
                  double absolute) {
    if (!counts_match(where, actual, expected))
        return false;
    for (int64_t i = 0; i < actual.count; i++)
        if (!is_close(actual.at[i], expected.at[i], relative, absolute))
            return report_element(where, actual, expected, i);
    return true;
}

bool expect_same_bits(const char *where, struct values actual, struct values expected) {
    if (same_bits(actual, expected))
        return true;
    if (!counts_match(where, actual, expected))
        return false;
    for (int64_t i = 0; i < actual.count; i++)
        if (!same_bits((struct values){actual.at + i, 1}, (struct values){expected.at + i, 1}))
            return report_element(where, actual, expected, i);
    return true;
}

static const char *shape_text(neap_shape shape) {
    const char *dims = "";
    for (int axis = 0; axis < shape.rank; axis++)
        dims = text("%s%s%" PRId64, dims, axis ? ", " : "", shape.dims[axis]);
    return text("[%s]", dims);
}

bool expect_shape(const char *where, neap_tensor x, neap_shape shape) {
    require_ok(where, x.ctx);
    const char *actual = shape_text(neap_shape_of(x)), *expected = shape_text(shape);
    return strcmp(actual, expected) == 0 ||
           report(where, text("the shape is %s, not %s", actual, expected));
}

bool expect_error(const char *where, neap_ctx *ctx, neap_status status,
                  const char *const *fragments) {
    neap_status actual = neap_synchronize(ctx);
    const char *message = neap_message(ctx);
    bool passed = actual == status ||
                  report(where, text("status %d, not %d: \"%s\"", actual, status, message));
    for (; passed && *fragments; fragments++)
        if (!strstr(message, *fragments))
            passed = report(where, text("\"%s\" does not mention \"%s\"", message, *fragments));
    neap_recover(ctx);
    return passed;
}

void require_ok(const char *where, neap_ctx *ctx) {
    neap_status status = neap_synchronize(ctx);
    cr_assert_eq(status, NEAP_OK, "%s: %s", where, neap_message(ctx));
}
