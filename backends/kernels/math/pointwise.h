/* The pointwise ops, one row each, which every back end compiles:
 *
 *     ROW(name, value, what dx reads, dx, what dy reads, dy)
 *
 * x and y are the operands, z is the value, g is the gradient for z, and p and q are the op's
 * scalar arguments. The tape keeps just what a derivative reads. A back end declares those six
 * names in its own number type, which may be a vector, and defines K (a constant in that type),
 * IS_NAN, ABS and what pointwise_libm.h does. Conditions combine with & and |. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_POINTWISE_H
#define NEAP_BACKENDS_KERNELS_MATH_POINTWISE_H

enum pointwise_reads {
    READS_G = 0, /* nothing but g, p and q */
    READS_X = 1,
    READS_Y = 2,
    READS_XY = 3,
    READS_Z = 4,
    READS_YZ = 6,
    READS_XYZ = 7,
    PASSES_G = 8, /* the derivative is g itself, so no kernel runs */
    /* In place of what dy reads: there is no y, and the op takes no scalar, p, or p and q. */
    UNARY = 16,
    UNARY_P = UNARY,
    UNARY_PQ = UNARY
};

/* clang-format off */
#define SIGMOID(v) (K(1) / (K(1) + EXP(-(v))))
#define NORMAL_PDF(v) (K(0.3989422804014327) * EXP(K(-0.5) * (v) * (v)))
/* (1 + tanh(u)) / 2 is sigmoid(2u), which costs one exponential. */
#define GELU_GATE(v) SIGMOID((v) * (K(1.5957691216057308) + K(0.07135481627260025) * (v) * (v)))
/* v times the slope of the gate's argument. Past 30 the gate is flat, and this would overflow. */
#define GELU_GROWTH(v) ((v) * (K(1.5957691216057308) + K(0.21406444881780075) * (v) * (v)))
#define GELU_FACTOR(v) (K(1) + (K(1) - GELU_GATE(v)) * GELU_GROWTH(CLAMPED(v, K(30))))
#define SHARE_IF_LARGER(a, b) WHERE((a) > (b), g, WHERE((a) == (b), K(0.5) * g, K(0)))
#define SOFTPLUS(v) (WHERE((v) < K(0), K(0), v) + LOG1P(EXP(-ABS(v))))
#define AT_LEAST(v, low) WHERE((v) < (low), low, v)
#define CLAMPED(v, limit) WHERE((v) > (limit), limit, AT_LEAST(v, -(limit)))
#define G_WITH_SIGN_OF(v) WHERE((v) > K(0), g, WHERE((v) < K(0), -g, K(0)))
#define LOG_OF_YES AT_LEAST(LOG(x), K(-100))
#define LOG_OF_NO AT_LEAST(LOG1P(-x), K(-100))
#define POW_SLOPE(RAISE, power) WHERE((power) == K(0), K(0), g * (power) * RAISE(x, (power) - K(1)))

/* The values of these are also defined on integers. */
#define FOR_EACH_ARITHMETIC_OP(ROW)                                                                \
    ROW(add,        x + y,  PASSES_G, g,     PASSES_G,   g)                                        \
    ROW(sub,        x - y,  PASSES_G, g,     READS_G,    -g)                                       \
    ROW(mul,        x * y,  READS_Y,  g * y, READS_X,    g * x)                                    \
    ROW(neg,        -x,     READS_G,  -g,    UNARY,      g)                                        \
    ROW(add_scalar, x + p,  PASSES_G, g,     UNARY_P,    g)                                        \
    ROW(mul_scalar, x * p,  READS_G,  g * p, UNARY_P,    g)                                        \
    ROW(square,     x * x,  READS_X,  K(2) * g * x, UNARY, g)                                      \
    ROW(abs,        ABS(x), READS_X,  G_WITH_SIGN_OF(x), UNARY, g)                                 \
    ROW(maximum,    WHERE((x > y) | IS_NAN(x), x, y),                                              \
                    READS_XY, SHARE_IF_LARGER(x, y), READS_XY, SHARE_IF_LARGER(y, x))              \
    ROW(minimum,    WHERE((x < y) | IS_NAN(x), x, y),                                              \
                    READS_XY, SHARE_IF_LARGER(y, x), READS_XY, SHARE_IF_LARGER(x, y))              \
    ROW(clamp,      WHERE(x < p, p, WHERE(x > q, q, x)),                                           \
                    READS_X, WHERE((x >= p) & (x <= q), g, K(0)), UNARY_PQ, g)

#define FOR_EACH_FLOAT_OP(ROW)                                                                     \
    ROW(div,        x / y,      READS_Y, g / y,                READS_YZ,   -g * z / y)             \
    ROW(exp,        EXP(x),     READS_Z, g * z,                UNARY,      g)                      \
    ROW(log,        LOG(x),     READS_X, g / x,                UNARY,      g)                      \
    ROW(expm1,      EXPM1(x),   READS_X, g * EXP(x),           UNARY,      g)                      \
    ROW(log1p,      LOG1P(x),   READS_X, g / (K(1) + x),       UNARY,      g)                      \
    ROW(erf,        ERF(x),     READS_X, g * K(1.1283791670955126) * EXP(-x * x), UNARY, g)        \
    ROW(softplus,   SOFTPLUS(x), READS_X, g * SIGMOID(x),      UNARY,      g)                      \
    ROW(sqrt,       SQRT(x),    READS_Z, K(0.5) * g / z,       UNARY,      g)                      \
    ROW(sin,        SIN(x),     READS_X, g * COS(x),           UNARY,      g)                      \
    ROW(cos,        COS(x),     READS_X, -g * SIN(x),          UNARY,      g)                      \
    ROW(tanh,       TANH(x),    READS_Z, g * (K(1) - z * z),   UNARY,      g)                      \
    ROW(sigmoid,    SIGMOID(x), READS_Z, g * z * (K(1) - z),   UNARY,      g)                      \
    ROW(pow_scalar, UNIFORM_POW(x, p), READS_X, POW_SLOPE(UNIFORM_POW, p), UNARY_P, g)             \
    ROW(pow,        POW(x, y),  READS_XY, POW_SLOPE(POW, y),                                       \
                    READS_XYZ, WHERE((x == K(0)) & (y >= K(0)), K(0), g * z * LOG(x)))             \
    ROW(relu,       WHERE(x < K(0), K(0), x), READS_Z, WHERE(z > K(0), g, K(0)), UNARY, g)         \
    ROW(leaky_relu, WHERE(x > K(0), x, p * x), READS_X, WHERE(x > K(0), g, p * g), UNARY_P, g)     \
    ROW(elu,        WHERE(x > K(0), x, p * EXPM1(x)),                                              \
                    READS_X, WHERE(x > K(0), g, p * g * EXP(x)), UNARY_P, g)                       \
    ROW(gelu,       x * NORMAL_CDF(x),                                                             \
                    READS_X, g * (NORMAL_CDF(x) + x * NORMAL_PDF(x)), UNARY, g)                    \
    ROW(gelu_tanh,  x * GELU_GATE(x),                                                              \
                    READS_X, g * GELU_GATE(x) * GELU_FACTOR(x), UNARY, g)                          \
    ROW(swiglu,     x * SIGMOID(x) * y,                                                            \
                    READS_XY, g * y * SIGMOID(x) * (K(1) + x * (K(1) - SIGMOID(x))),               \
                    READS_X, g * x * SIGMOID(x))                                                   \
    ROW(silu,       x * SIGMOID(x),                                                                \
                    READS_X, g * SIGMOID(x) * (K(1) + x * (K(1) - SIGMOID(x))), UNARY, g)

/* One term of a loss, from the prediction x and the target y. They have no public function. */
#define FOR_EACH_LOSS_TERM(ROW)                                                                    \
    ROW(squared_error, (x - y) * (x - y),                                                          \
                    READS_XY, K(2) * g * (x - y), READS_XY, K(2) * g * (y - x))                    \
    ROW(l1,         ABS(x - y), READS_XY, G_WITH_SIGN_OF(x - y), READS_XY, G_WITH_SIGN_OF(y - x))  \
    ROW(huber,      CLAMPED(x - y, p) * (x - y - K(0.5) * CLAMPED(x - y, p)),                      \
                    READS_XY, g * CLAMPED(x - y, p), READS_XY, g * CLAMPED(y - x, p))              \
    ROW(kl_divergence, WHERE(y == K(0), K(0), y * (LOG(y) - x)),                                   \
                    READS_Y, -g * y, READS_XY, WHERE(y == K(0), K(0), g * (LOG(y) + K(1) - x)))    \
    ROW(binary_of_logits, AT_LEAST(x, K(0)) - x * y + SOFTPLUS(-ABS(x)),                           \
                    READS_XY, g * (SIGMOID(x) - y), READS_X, -g * x)                               \
    ROW(binary_of_probabilities, (y - K(1)) * LOG_OF_NO - y * LOG_OF_YES,                          \
                    READS_XY, g * (x - y) / AT_LEAST(x * (K(1) - x), K(1e-12)),                    \
                    READS_X, g * (LOG_OF_NO - LOG_OF_YES))

/* Steps in other ops' derivatives, which have no public function either. NaN is the same as NaN. */
#define FOR_EACH_HELPER(ROW)                                                                       \
    ROW(same,       WHERE((x == y) | (IS_NAN(x) & IS_NAN(y)), K(1), K(0)),                         \
                    READS_G, K(0), READS_G, K(0))                                                  \
    ROW(mask,       WHERE(y == K(0), K(0), x), READS_Y, WHERE(y == K(0), K(0), g), READS_G, K(0))
/* clang-format on */

#define FOR_EACH_POINTWISE_OP(ROW) \
    FOR_EACH_ARITHMETIC_OP(ROW) FOR_EACH_FLOAT_OP(ROW) FOR_EACH_LOSS_TERM(ROW) FOR_EACH_HELPER(ROW)

#define POINTWISE_NAME(name, ...) POINTWISE_##name,
enum pointwise_op { FOR_EACH_POINTWISE_OP(POINTWISE_NAME) POINTWISE_OP_COUNT };
#undef POINTWISE_NAME

#endif
