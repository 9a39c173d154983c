/* Batches of small dense systems, in panels of columns. Each element loses its multiples in the
 * reference's order, so a pivot is exactly 0 here when it is there. Compiled for f64 alone. */
#include "backends/cpu/simd/tuned.h"
#include "neap/context.h"

enum {
    PANEL = 16,
    TILE_ROWS = 4,
    TILE_VECTORS = VECTOR_BITS == 512 ? 4 : 2,
    TILE_COLUMNS = TILE_VECTORS * LANES
};

struct system {
    double *data;
    int64_t size, width;
};

static double *at(struct system system, int64_t row, int64_t column) {
    return system.data + row * system.width + column;
}

VECTOR_INLINE void subtract_tile(struct system system, int64_t row, int rows, struct range others,
                                 struct range columns, int vectors) {
    int64_t left = columns.end - columns.first;
    reals rest[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int64_t i = 0; i < (int64_t)rows * vectors; i++)
        rest[i / vectors][i % vectors] =
            load_up_to(at(system, row + i / vectors, columns.first + i % vectors * LANES),
                       left - i % vectors * LANES);
    for (int64_t other = others.first; other < others.end; other++) {
        UNROLLED
        for (int64_t j = 0; j < vectors; j++) {
            reals terms =
                load_up_to(at(system, other, columns.first + j * LANES), left - j * LANES);
            UNROLLED
            for (int64_t i = 0; i < rows; i++)
                rest[i][j] -= *at(system, row + i, other) * terms;
        }
    }
    UNROLLED
    for (int64_t i = 0; i < (int64_t)rows * vectors; i++)
        store_up_to(at(system, row + i / vectors, columns.first + i % vectors * LANES),
                    rest[i / vectors][i % vectors], left - i % vectors * LANES);
}

/* A triangular system has only zeros for factors on the way down. */
VECTOR_INLINE void subtract_band(struct system system, int64_t row, int rows, struct range others,
                                 struct range columns) {
    ints has_factors = {0};
    for (int64_t i = row; i < row + rows; i++)
        for (int64_t other = others.first; other < others.end; other += LANES)
            has_factors |= load_up_to(at(system, i, other), others.end - other) != 0;
    if (!any_lane(has_factors))
        return;
    for (; columns.first + TILE_COLUMNS <= columns.end; columns.first += TILE_COLUMNS)
        subtract_tile(system, row, rows, others,
                      (struct range){columns.first, columns.first + TILE_COLUMNS}, TILE_VECTORS);
    for (; columns.first < columns.end; columns.first += LANES)
        subtract_tile(system, row, rows, others, columns, 1);
}

/* In some columns, takes from each of the rows a multiple of each of the others. The factor for
 * another row is in the column of that number. */
static void subtract(struct system system, struct range rows, struct range others,
                     struct range columns) {
    for (; rows.first + TILE_ROWS <= rows.end; rows.first += TILE_ROWS)
        subtract_band(system, rows.first, TILE_ROWS, others, columns);
    for (; rows.first < rows.end; rows.first++)
        subtract_band(system, rows.first, 1, others, columns);
}

/* Negating one of them keeps the determinant. */
static void swap_rows(double *restrict row, double *restrict other, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double held = row[i];
        row[i] = other[i];
        other[i] = -held;
    }
}

/* Leaves each factor in the place of the element that it clears. False for a pivot of 0. */
static bool clear_column(struct system system, int64_t column, struct range panel) {
    int64_t best = column;
    double largest = fabs(*at(system, column, column));
    for (int64_t row = column + 1; row < system.size; row++) {
        double size = fabs(*at(system, row, column));
        best = size > largest ? row : best;
        largest = size > largest ? size : largest;
    }
    if (best != column)
        swap_rows(at(system, column, panel.first), at(system, best, panel.first),
                  system.width - panel.first);
    const double *pivot = at(system, column, column);
    for (int64_t row = column + 1; largest != 0 && row < system.size; row++) {
        double *own = at(system, row, column);
        if (*own == 0)
            continue;
        double factor = *own /= *pivot;
        for (int64_t j = 1, left = panel.end - column - 1; left > 0; j += LANES, left -= LANES)
            store_up_to(own + j, load_up_to(own + j, left) - factor * load_up_to(pivot + j, left),
                        left);
    }
    return largest != 0;
}

static bool make_triangular(struct system system) {
    bool has_pivots = true;
    for (int64_t first = 0; first < system.size; first += PANEL) {
        struct range panel = {first, least(first + PANEL, system.size)},
                     right = {panel.end, system.width};
        for (int64_t column = first; column < panel.end; column++)
            has_pivots &= clear_column(system, column, panel);
        for (int64_t row = first + 1; row < panel.end && right.first < right.end; row++)
            subtract(system, (struct range){row, row + 1}, (struct range){first, row}, right);
        subtract(system, (struct range){panel.end, system.size}, panel, right);
    }
    return has_pivots;
}

static void substitute(struct system system) {
    struct range solutions = {system.size, system.width};
    for (int64_t end = system.size; end > 0; end -= TILE_ROWS) {
        struct range band = {most(0, end - TILE_ROWS), end};
        subtract(system, band, (struct range){end, system.size}, solutions);
        for (int64_t row = end - 1; row >= band.first; row--) {
            subtract(system, (struct range){row, row + 1}, (struct range){row + 1, end}, solutions);
            double *own = at(system, row, 0), pivot = own[row];
            for (int64_t j = solutions.first; j < solutions.end; j++)
                own[j] /= pivot;
        }
    }
}

struct elimination {
    const struct eliminate_args *args;
    bool *are_solved; /* those of each task */
};

static void eliminate_task(const void *elimination, struct task task) {
    const struct elimination *job = elimination;
    const struct eliminate_args *args = job->args;
    struct range share = share_of(task, args->count, 1);
    int64_t width = args->size + args->solutions;
    bool are_solved = true;
    for (int64_t i = share.first; i < share.end; i++) {
        struct system system = {args->systems + i * args->size * width, args->size, width};
        if (args->size < LANES) {
            are_solved &= reference_eliminate_one(args, i);
            continue;
        }
        are_solved &= make_triangular(system) || args->solutions == 0;
        if (args->solutions > 0)
            substitute(system);
    }
    job->are_solved[task.index] = are_solved;
}

void ONCE(eliminate)(struct device *device, const struct eliminate_args *args, void *scratch) {
    bool are_solved[NEAP_MAX_THREADS];
    int tasks =
        tasks_for(device, args->count, args->size * args->size * (args->size + args->solutions));
    run_tasks(device, tasks, eliminate_task, &(struct elimination){args, are_solved});
    for (int task = 0; task < tasks; task++)
        if (!are_solved[task])
            fault_raise(args->fault, FAULT_ARGUMENT, 0, 0);
}
