/* Triangular systems. Compiled for f64 alone, whatever the matrix's dtype. */
#include "backends/cpu/kernels/substitute.h"

#include "backends/cpu/simd/row.h"

#include <stdatomic.h>

struct triangle {
    struct substitute_args args;
    int64_t matrix_stride, side_stride;
};

VECTOR_INLINE reals load_factors(neap_dtype dtype, const void *matrix, int64_t at) {
    typedef float narrow_lanes __attribute__((vector_size(LANES * sizeof(float))));
    if (dtype == NEAP_F64)
        return load((const double *)matrix + at);
    narrow_lanes narrow;
    memcpy(&narrow, (const float *)matrix + at, sizeof narrow);
    return __builtin_convertvector(narrow, reals);
}

/* One dense side. The unknowns that were found last are added last, so the rest need not wait. */
VECTOR_INLINE void solve_vector(neap_dtype dtype, struct triangle system) {
    const struct substitute_args args = system.args;
    for (int64_t turn = 0; turn < args.size; turn++) {
        int64_t row = row_in_turn(&args, turn), at = row * system.matrix_stride, known = 0;
        reals sums = splat(0);
        for (; known + LANES < turn; known += LANES) {
            int64_t column = args.lower ? known : args.size - known - LANES;
            sums = multiply_add(load_factors(dtype, args.matrices, at + column),
                                load(args.sides + column), sums);
        }
        double rest = args.sides[row] - sum_of_lanes(sums);
        for (; known < turn; known++) {
            int64_t column = row_in_turn(&args, known);
            rest -= load_real(dtype, args.matrices, at + column) * args.sides[column];
        }
        args.sides[row] =
            args.unit_diagonal ? rest : rest / load_real(dtype, args.matrices, at + row);
    }
}

VECTOR_INLINE void solve_columns(neap_dtype dtype, struct triangle system, int64_t first,
                                 int64_t left, int vectors) {
    const struct substitute_args args = system.args;
    for (int64_t turn = 0; turn < args.size; turn++) {
        int64_t row = row_in_turn(&args, turn), at = row * system.matrix_stride;
        reals sums[CHAINS] = {{0}};
        for (int64_t known = 0; known < turn; known++) {
            int64_t other = row_in_turn(&args, known);
            reals factor = splat(load_real(dtype, args.matrices, at + other));
            const double *solved = args.sides + other * system.side_stride + first;
            UNROLLED
            for (int64_t i = 0; i < vectors; i++)
                sums[i] =
                    multiply_add(factor, load_up_to(solved + i * LANES, left - i * LANES), sums[i]);
        }
        double *own = args.sides + row * system.side_stride + first;
        double pivot = args.unit_diagonal ? 1 : load_real(dtype, args.matrices, at + row);
        UNROLLED
        for (int64_t i = 0; i < vectors; i++)
            store_up_to(own + i * LANES,
                        (load_up_to(own + i * LANES, left - i * LANES) - sums[i]) / pivot,
                        left - i * LANES);
    }
}

VECTOR_INLINE bool solve(neap_dtype dtype, struct triangle system) {
    int64_t first = 0, solutions = system.args.solutions;
    if (system.side_stride == 1) {
        solve_vector(dtype, system);
    } else {
        for (; first + CHAINED_LANES <= solutions; first += CHAINED_LANES)
            solve_columns(dtype, system, first, CHAINED_LANES, CHAINS);
        for (; first < solutions; first += LANES)
            solve_columns(dtype, system, first, solutions - first, 1);
    }
    bool has_pivots = true;
    for (int64_t row = 0; row < system.args.size && !system.args.unit_diagonal; row++)
        has_pivots &= load_real(dtype, system.args.matrices, row * (system.matrix_stride + 1)) != 0;
    return has_pivots;
}

bool IN_F64(substitute_one)(const struct substitute_args *args, int64_t matrix_stride,
                            int64_t side_stride) {
    struct triangle system = {*args, matrix_stride, side_stride};
    return args->dtype == NEAP_F32 ? solve(NEAP_F32, system) : solve(NEAP_F64, system);
}

/* A system is cut into `bands` of its sides, which are solved apart. */
struct substitution {
    const struct substitute_args *args;
    int bands;
    atomic_bool *is_singular;
};

static void substitute_task(const void *substitution, struct task task) {
    const struct substitution *job = substitution;
    const struct substitute_args *args = job->args;
    struct substitute_args one = *args;
    struct range share = share_of(task, args->count * job->bands, 1);
    for (int64_t n = share.first; n < share.end; n++) {
        int64_t i = job->bands == 1 ? n : n / job->bands;
        struct range sides = {0, args->solutions};
        if (job->bands > 1)
            sides = share_of((struct task){(int)(n % job->bands), job->bands}, args->solutions,
                             CHAINED_LANES);
        one.matrices = (const char *)args->matrices +
                       i * one.size * one.size * (int64_t)element_bytes(one.dtype);
        one.sides = args->sides + i * one.size * args->solutions + sides.first;
        one.solutions = sides.end - sides.first;
        if (!IN_F64(substitute_one)(&one, one.size, args->solutions))
            *job->is_singular = true;
    }
}

void ONCE(substitute)(struct device *device, const struct substitute_args *args, void *scratch) {
    atomic_bool is_singular = false;
    int bands = (int)least(most(1, args->solutions / CHAINED_LANES), MOST_PARTS);
    int tasks = tasks_for(device, args->count * bands,
                          args->size * args->size * round_up(args->solutions / bands, 4));
    run_tasks(device, tasks, substitute_task, &(struct substitution){args, bands, &is_singular});
    if (is_singular)
        fault_raise(args->fault, FAULT_ARGUMENT, 0, 0);
}
