/* The polynomials of vector_math.h, with the highest coefficient first. Those with decimals are
 * minimax fits, with errors under 1e-8 for f32 and 3e-17 for f64. The others are Taylor's.
 *
 *   exp       exp(x), for |x| <= ln(2) / 2
 *   expm1     (expm1(x) - x) / x^2, for |x| < 1
 *   atanh     2 (atanh(x) - x) / x^3 from x^2, for |x| < 0.18
 *   tanh      (tanh(x) - x) / x^3 from x^2, for |x| < 0.625
 *   erf       erf(x) / x - 1 from x^2, for |x| < 1
 *   log_erfc  log(erfc(1 + x)), until erf rounds to 1
 *   log_tail  log(erfc(x / sqrt(2)) / 2), for x < 6, and in f32 alone
 *   sine      (sin(x) - x) / x^3 from x^2, for |x| <= pi / 4
 *   cosine    cos(x) from x^2, likewise */
#ifndef NEAP_BACKENDS_CPU_SIMD_SERIES_H
#define NEAP_BACKENDS_CPU_SIMD_SERIES_H

#include "backends/cpu/simd/vector.h"

#ifdef REAL_IS_F64
static const real exp_terms[] = {2.499423768537463e-08,
                                 2.763229291437342e-07,
                                 2.7557622751552662e-06,
                                 2.48014865225243e-05,
                                 0.00019841269432416077,
                                 0.0013888888951222834,
                                 0.008333333333559408,
                                 0.041666666666492776,
                                 0.1666666666666617,
                                 0.5000000000000018,
                                 1,
                                 1};
static const real expm1_terms[] = {1.0 / 6402373705728000,
                                   1.0 / 355687428096000,
                                   1.0 / 20922789888000,
                                   1.0 / 1307674368000,
                                   1.0 / 87178291200,
                                   1.0 / 6227020800,
                                   1.0 / 479001600,
                                   1.0 / 39916800,
                                   1.0 / 3628800,
                                   1.0 / 362880,
                                   1.0 / 40320,
                                   1.0 / 5040,
                                   1.0 / 720,
                                   1.0 / 120,
                                   1.0 / 24,
                                   1.0 / 6,
                                   1.0 / 2};
static const real atanh_terms[] = {2.0 / 25, 2.0 / 23, 2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15,
                                   2.0 / 13, 2.0 / 11, 2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3};
static const real tanh_terms[] = {
    -1.6107050820903008e-05, 7.721810510310416e-05, -0.00022863223351517902, 0.0005863519489925144,
    -0.0014549702992844137,  0.00359199153312852,   -0.008863221314124557,   0.021869487601525853,
    -0.05396825393246038,    0.1333333333326486,    -0.33333333333332876};
static const real erf_terms[] = {
    -7.801153133621177e-10, 1.372295545056913e-08,   -1.6209170663650247e-07,
    1.6447516928045642e-06, -1.4924744596606513e-05, 0.00012055295316666245,
    -0.0008548325989555168, 0.005223977607420188,    -0.02686617064327577,
    0.11283791670945251,    -0.3761263890318355,     0.12837916709551256};
static const real log_erfc_terms[] = {
    1.7399477899096074e-11,  -3.625407744735416e-10, 3.1979137261777204e-09,
    -1.3827947798452411e-08, 7.808607335224207e-09,  2.9737518940825675e-07,
    -2.2563143067104446e-06, 9.79363323335879e-06,   -2.7286468338540613e-05,
    2.6341319719520123e-05,  0.00023730018590512056, -0.001977897237902601,
    0.010033824553593173,    -0.041561097967014016,  -0.8431072563621694,
    -2.6389675142347255,     -1.8496055099332485};
static const real sine_terms[] = {
    -1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880,
    -1.0 / 5040,          1.0 / 120,        -1.0 / 6};
static const real cosine_terms[] = {1.0 / 20922789888000,
                                    -1.0 / 87178291200,
                                    1.0 / 479001600,
                                    -1.0 / 3628800,
                                    1.0 / 40320,
                                    -1.0 / 720,
                                    1.0 / 24,
                                    -1.0 / 2,
                                    1};
#else
static const real log_tail_terms[] = {-1.72619445e-06F, 2.47558075e-05F, -0.000118375852F,
                                      -0.000117691468F, 0.00492229849F,  -0.0364038322F,
                                      -0.318293912F,    -0.797885943F,   -0.693147162F};
static const real exp_terms[] = {
    0.00138144335F, 0.00836879667F, 0.0416683964F, 0.166665196F, 0.49999994F, 1, 1};
static const real expm1_terms[] = {1.0F / 39916800.0F, 1.0F / 3628800, 1.0F / 362880, 1.0F / 40320,
                                   1.0F / 5040,        1.0F / 720,     1.0F / 120,    1.0F / 24,
                                   1.0F / 6,           1.0F / 2};
static const real atanh_terms[] = {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
static const real tanh_terms[] = {-0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F,
                                  -0.333332837F};
static const real erf_terms[] = {7.88912294e-05F, -0.000802084222F, 0.00518953567F, -0.0268544443F,
                                 0.112836003F,    -0.37612626F,     0.128379166F};
static const real log_erfc_terms[] = {0.00018557407F, -0.0018261635F, 0.00989089254F,
                                      -0.0415006876F, -0.84311831F,   -2.6389668F,
                                      -1.84960556F};
static const real sine_terms[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
static const real cosine_terms[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720,
                                    1.0F / 24,       -1.0F / 2,    1};
#endif

#define TERM_COUNT(terms) (sizeof(terms) / sizeof *(terms))
#define POLYNOMIAL(x, terms) polynomial(x, terms, TERM_COUNT(terms))

VECTOR_INLINE reals polynomial(reals x, const real *terms, size_t count) {
    reals sum = splat(terms[0]);
    UNROLLED
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(terms[i]));
    return sum;
}

#endif
