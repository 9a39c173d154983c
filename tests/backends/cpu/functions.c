/* The vectorised elementary functions, against libm in long double. */
#include "tests/backends/cpu/sets.h"

#include <float.h>

enum { SPREAD = 1 << 16, DENSE = 1 << 15, MOST_ULPS = 3 };

static double rounded_to(neap_dtype dtype, long double value) {
    return dtype == NEAP_F32 ? (float)value : (double)value;
}

/* Numbers of every exponent and sign, a fine grid where the functions bend, and the special ones.
 */
static struct values arguments(neap_dtype dtype) {
    struct values all = new_values(SPREAD + DENSE);
    for (uint64_t i = 0; i < SPREAD; i++) {
        uint64_t bits = i * 0x9E3779B97F4A7C15U;
        float narrow;
        memcpy(&narrow, &bits, sizeof narrow);
        memcpy(&all.at[i], &bits, sizeof bits);
        all.at[i] = dtype == NEAP_F32 ? narrow : all.at[i];
        all.at[i] = isnan(all.at[i]) ? NAN : all.at[i]; /* a quiet one */
    }
    for (int i = 0; i < DENSE; i++)
        all.at[SPREAD + i] =
            rounded_to(dtype, (dtype == NEAP_F32 ? 110 : 750) * pow(2.0 * i / DENSE - 1, 5));
    all = join_values(all, LIST(0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX,
                                FLT_MIN, 0x1p-149, -0x1p-149, 0x1.62e42ep6, 0x1.62e43p6, 0.625, 4));
    return dtype == NEAP_F32 ? all
                             : join_values(all, LIST(DBL_MAX, DBL_MIN, 0x1p-1074, M_PI, M_PI_2, 6,
                                                     0x1.62e42fefa39efp9));
}

static bool is_accurate(neap_dtype dtype, double actual, long double exact) {
    double rounded = rounded_to(dtype, exact), size = fabs(rounded);
    if (isnan(rounded))
        return isnan(actual);
    if (isinf(rounded) || exact == 0)
        return actual == rounded && !signbit(actual) == !signbit(rounded);
    double next = dtype == NEAP_F32 ? nextafterf((float)size, INFINITY) : nextafter(size, INFINITY);
    return fabsl(actual - exact) <= MOST_ULPS * (next - size);
}

static double power; /* for the three functions below */

static long double exact_power(long double x) {
    return powl(x, power);
}

static neap_tensor to_scalar_power(neap_tensor x) {
    return neap_pow_scalar(x, power);
}

static neap_tensor to_tensor_power(neap_tensor x) {
    return neap_pow(x, neap_scalar_like(x, power));
}

static void expect_accuracy(const char *device, neap_tensor (*op)(neap_tensor),
                            long double (*exact)(long double)) {
    neap_ctx *ctx = open_with_threads(device, 0);
    for (neap_dtype dtype = NEAP_F32; dtype <= NEAP_F64; dtype++) {
        struct values x = arguments(dtype), y = values_of(op(vector_of(ctx, dtype, x)));
        int64_t i = 0;
        while (i < x.count - 1 && is_accurate(dtype, y.at[i], exact(x.at[i])))
            i++;
        cr_expect(is_accurate(dtype, y.at[i], exact(x.at[i])),
                  "in %s at %a, with the power %g: got %a, want %La", neap_dtype_name(dtype),
                  x.at[i], power, y.at[i], exact(x.at[i]));
        free_scratch();
    }
    close_context(ctx);
}

TEST_ON_EACH_SET(functions, exp_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_exp, expl);
}

TEST_ON_EACH_SET(functions, log_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_log, logl);
}

TEST_ON_EACH_SET(functions, sin_and_cos_are_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_sin, sinl);
    expect_accuracy(device, neap_cos, cosl);
}

TEST_ON_EACH_SET(functions, tanh_is_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_tanh, tanhl);
}

TEST_ON_EACH_SET(functions, expm1_log1p_and_erf_are_within_three_ulps_everywhere) {
    expect_accuracy(device, neap_expm1, expm1l);
    expect_accuracy(device, neap_log1p, log1pl);
    expect_accuracy(device, neap_erf, erfl);
}

TEST_ON_EACH_SET(functions, powers_are_within_three_ulps_everywhere) {
    const double powers[] = {0, 1, 2, 3, -1, -2, 0.5, -0.5, -3, 1.6875, 90, INFINITY};
    for (int i = 0; i < LENGTH(powers); i++) {
        power = powers[i];
        expect_accuracy(device, to_scalar_power, exact_power);
    }
    power = -7;
    expect_accuracy(device, to_tensor_power, exact_power);
}

/* GELU halves 1 + erf, and so makes erf's error an absolute one. */
TEST_ON_EACH_SET(functions, gelu_is_as_accurate_as_erf_allows) {
    neap_ctx *ctx = open_with_threads(device, 0);
    struct values x = arguments(NEAP_F32), y = values_of(neap_gelu(vector_of(ctx, NEAP_F32, x)));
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

TEST_ON_EACH_SET(functions, casts_to_int32_saturate_in_whole_vectors) {
    const double given[] = {NAN, INFINITY, -INFINITY, 0x1p31, -0x1p31, 3e9, -3e9, -7.75};
    const double expected[] = {0,         INT32_MAX, INT32_MIN, INT32_MAX,
                               INT32_MIN, INT32_MAX, INT32_MIN, -7};
    neap_ctx *ctx = open_with_threads(device, 1);
    neap_tensor x = neap_repeat(neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(8), given), 0, 3);
    neap_tensor y = neap_repeat(neap_from_array(ctx, NEAP_F64, NEAP_SHAPE(8), expected), 0, 3);
    expect_same_bits("f64", values_of(neap_cast(x, NEAP_I32)), values_of(y));
    expect_same_bits("f32", values_of(neap_cast(neap_cast(x, NEAP_F32), NEAP_I32)), values_of(y));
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
