/* Compiles each expression in pointwise.h into a loop over vectors. */

/* On x86, gcc interleaves independent instructions only if asked to. Before version 12, asking
 * here would drop the command line's other options. */
#if __GNUC__ >= 12 && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "backends/cpu/simd/vector_math.h"
#include "backends/cpu/simd/walk.h"

#define K(constant) splat((real)(constant))
#define WHERE choose
#define IS_NAN is_nan
#define ABS absolute
#define EXP vector_exp
#define EXPM1 vector_expm1
#define LOG vector_log
#define LOG1P vector_log1p
#define SQRT square_root
#define POW vector_pow
#define UNIFORM_POW(base, power) uniform_pow(base, (power)[0])
#define SIN(v) vector_sine(v, 0, BY_DTYPE(sinf, sin))
#define COS(v) vector_sine(v, 1, BY_DTYPE(cosf, cos))
#define TANH vector_tanh
#define ERF vector_erf
#define NORMAL_CDF normal_cdf

typedef reals expression(reals x, reals y, reals z, reals g, reals p, reals q);

/* Once the expression is inlined, the loads that it does not need disappear. */
VECTOR_INLINE void map_line(expression *compute, reals p, reals q, const struct block *block,
                            int64_t line) {
    const real *x = INPUT_LINE(real, block, 0, line), *y = INPUT_LINE(real, block, 1, line);
    const real *z = INPUT_LINE(real, block, 2, line), *g = INPUT_LINE(real, block, 3, line);
    const int64_t x_mask = block->masks[0], y_mask = block->masks[1];
    const int64_t z_mask = block->masks[2], g_mask = block->masks[3];
    real *out = OUT_LINE(real, block, line);
    int64_t i = 0, count = block->count;
#define OPERANDS(at, left)                                                    \
    load_up_to(x + ((at)&x_mask), left), load_up_to(y + ((at)&y_mask), left), \
        load_up_to(z + ((at)&z_mask), left), load_up_to(g + ((at)&g_mask), left), p, q
    /* An exponential is a long chain of steps, which only other vectors' steps can fill. */
    for (; i + CHAINED_LANES <= count; i += CHAINED_LANES) {
        reals results[CHAINS];
        UNROLLED
        for (int64_t chain = 0; chain < CHAINS; chain++)
            results[chain] = compute(OPERANDS(i + chain * LANES, LANES));
        UNROLLED
        for (int64_t chain = 0; chain < CHAINS; chain++)
            store(out + i + chain * LANES, results[chain]);
    }
    for (int64_t left = count - i; left > 0; i += LANES, left -= LANES)
        store_up_to(out + i, compute(OPERANDS(i, left)), left);
#undef OPERANDS
}

VECTOR_INLINE void map_block(expression *compute, const struct map_args *args,
                             const struct block *block) {
    reals p = K(args->p), q = K(args->q);
    for (int64_t line = 0; line < block->lines; line++)
        map_line(compute, p, q, block, line);
}

#define DEFINE_LOOP(name, formula)                                                   \
    static inline reals name(reals x, reals y, reals z, reals g, reals p, reals q) { \
        return formula;                                                              \
    }                                                                                \
    __attribute__((flatten)) static void name##_loop(const void *args,               \
                                                     const struct block *block) {    \
        map_block(name, args, block);                                                \
    }
#define DEFINE_LOOPS(name, value, dx_reads, dx, dy_reads, dy) \
    DEFINE_LOOP(name##_value, value) DEFINE_LOOP(name##_dx, dx) DEFINE_LOOP(name##_dy, dy)
FOR_EACH_POINTWISE_OP(DEFINE_LOOPS)

#define LIST_LOOPS(name, ...) \
    {[MAP_VALUE] = name##_value_loop, [MAP_DX] = name##_dx_loop, [MAP_DY] = name##_dy_loop},
static block_function *const loops[POINTWISE_OP_COUNT][3] = {FOR_EACH_POINTWISE_OP(LIST_LOOPS)};

void TUNED(map)(struct device *device, const struct map_args *args, void *scratch) {
    if (args->dtype != REAL_DTYPE) {
        reference_map(device, args, scratch);
        return;
    }
    struct elementwise job = {
        .walk = &args->walk,
        .out = {&args->out, REAL_DTYPE},
        .inputs = {{&args->x, REAL_DTYPE},
                   {&args->y, REAL_DTYPE},
                   {&args->z, REAL_DTYPE},
                   {&args->g, REAL_DTYPE}},
        .function = loops[args->op][args->part],
        .args = args,
        .reads_masks = true,
        .cost = BY_DTYPE(1, 2) * (args->op > POINTWISE_clamp ? 2 : 1),
    };
    ONCE(walk_in_blocks)(device, &job);
}
