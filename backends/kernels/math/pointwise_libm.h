/* The functions of pointwise.h, for a back end whose numbers are scalars. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_POINTWISE_LIBM_H
#define NEAP_BACKENDS_KERNELS_MATH_POINTWISE_LIBM_H

#define WHERE(condition, yes, no) ((condition) ? (yes) : (no))
#define EXP exp
#define EXPM1 expm1
#define LOG log
#define LOG1P log1p
#define SQRT sqrt
#define POW pow
#define UNIFORM_POW pow /* for a power that is the same in all lanes */
#define SIN sin
#define COS cos
#define TANH tanh
#define ERF erf
#define NORMAL_CDF(v) (K(0.5) + K(0.5) * ERF((v)*K(0.7071067811865476)))

#endif
