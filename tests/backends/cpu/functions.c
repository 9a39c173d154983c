/* The vectorised elementary functions, against libm in double precision. */
#include "tests/backends/cpu/sets.h"

#include <float.h>

enum { SPREAD = 1 << 17, DENSE = 1 << 16, MOST_ULPS = 3 };

/* Floats of every exponent and sign, a fine grid where the functions bend, and the special ones. */
static struct values arguments(void) {
    struct values all = new_values(SPREAD + DENSE);
    for (uint32_t i = 0; i < SPREAD; i++) {
        uint32_t bits = i * 0x9E3779B1U;
        float value;
        memcpy(&value, &bits, sizeof value);
        all.at[i] = value;
    }
    for (int i = 0; i < DENSE; i++)
        all.at[SPREAD + i] = (float)(110 * pow(2.0 * i / DENSE - 1, 3));
    return join_values(all,
                       LIST(0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, FLT_MIN,
                            0x1p-149, -0x1p-149, 0x1.62e42ep6, 0x1.62e43p6, 0.625, 4));
}

static bool is_accurate(double actual, double exact) {
    float rounded = (float)exact, size = fabsf(rounded);
    if (isnan(exact))
        return isnan(actual);
    if (isinf(rounded) || exact == 0)
        return actual == rounded && !signbit(actual) == !signbit(rounded);
    return fabs(actual - exact) <= MOST_ULPS * (double)(nextafterf(size, INFINITY) - size);
}

static void expect_accuracy(const char *device, neap_tensor (*op)(neap_tensor),
                            double (*exact)(double)) {
    neap_ctx *ctx = open_with_threads(device, 0);
    struct values x = arguments(), y = values_of(op(vector_of(ctx, NEAP_F32, x)));
    int64_t i = 0;
    while (i < x.count - 1 && is_accurate(y.at[i], exact(x.at[i])))
        i++;
    cr_expect(is_accurate(y.at[i], exact(x.at[i])), "at %a: got %a, want %a", x.at[i], y.at[i],
              exact(x.at[i]));
    close_context(ctx);
}

TEST_ON_EACH_SET(functions, exp_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_exp, exp);
}

TEST_ON_EACH_SET(functions, log_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_log, log);
}

TEST_ON_EACH_SET(functions, sin_and_cos_are_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_sin, sin);
    expect_accuracy(device, neap_cos, cos);
}

TEST_ON_EACH_SET(functions, tanh_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_tanh, tanh);
}

TEST_ON_EACH_SET(functions, expm1_log1p_and_erf_are_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_expm1, expm1);
    expect_accuracy(device, neap_log1p, log1p);
    expect_accuracy(device, neap_erf, erf);
}

/* GELU halves 1 + erf, and so makes erf's error an absolute one. */
TEST_ON_EACH_SET(functions, gelu_is_as_accurate_as_erf_allows) {
    neap_ctx *ctx = open_with_threads(device, 0);
    struct values x = arguments(), y = values_of(neap_gelu(vector_of(ctx, NEAP_F32, x)));
    double worst = 0;
    for (int64_t i = 0; i < x.count; i++) {
        if (!isnormal((float)x.at[i] / 2))
            continue;
        double error = fabs(y.at[i] / x.at[i] - erfc(-x.at[i] * M_SQRT1_2) / 2);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    cr_expect_leq(worst, 1.5 * FLT_EPSILON);
    close_context(ctx);
}

TEST_ON_EACH_SET(functions, an_element_has_the_same_bits_in_any_lane_or_tail) {
    neap_ctx *ctx = open_with_threads(device, 0);
    neap_tensor x = neap_mul_scalar(noise(ctx, NEAP_F32, NEAP_SHAPE(150), 1), 5);
    struct values whole = values_of(neap_gelu_tanh(x));
    for (int first = 1; first < 150; first++) {
        struct values part = values_of(neap_gelu_tanh(neap_slice(x, 0, first, NEAP_TO_END)));
        EXPECT_SAME_BITS(part, ((struct values){whole.at + first, 150 - first}));
    }
    close_context(ctx);
}
