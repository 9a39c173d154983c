/* Batches of small dense systems, in panels of columns. Each element loses its multiples in the
 * reference's order, so a pivot is exactly 0 here when it is there. Compiled for f64 alone. */
#include "backends/cpu/kernels/substitute.h"

#include <stdatomic.h>

enum {
    PANEL = 16,
    TILE_ROWS = 4,
    TILE_VECTORS = VECTOR_BITS == 512 ? 4 : 2,
    TILE_COLUMNS = TILE_VECTORS * LANES
};

struct system {
    double *data;
    int64_t size, width, stride;
};

static double *at(struct system system, int64_t row, int64_t column) {
    return system.data + row * system.stride + column;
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

VECTOR_INLINE void subtract_band(struct system system, int64_t row, int rows, struct range others,
                                 struct range columns) {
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

/* Leaves each factor in the place of the element that it clears. */
static void clear_column(struct system system, int64_t column, struct range panel) {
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
}

struct stage {
    struct system system;
    struct range panel;
    atomic_bool *is_singular;
};

/* Some of the columns from `first` on. */
static struct range columns_of(struct system system, int64_t first, struct task task) {
    struct range share = share_of(task, system.width - first, TILE_COLUMNS);
    return (struct range){first + share.first, first + share.end};
}

static void update_task(const void *stage, struct task task) {
    const struct stage *job = stage;
    struct range panel = job->panel, columns = columns_of(job->system, panel.end, task);
    for (int64_t row = panel.first + 1; row < panel.end; row++)
        subtract(job->system, (struct range){row, row + 1}, (struct range){panel.first, row},
                 columns);
    subtract(job->system, (struct range){panel.end, job->system.size}, panel, columns);
}

static void substitute_task(const void *stage, struct task task) {
    const struct stage *job = stage;
    struct system system = job->system;
    struct range columns = columns_of(system, system.size, task);
    struct substitute_args args = {.dtype = NEAP_F64,
                                   .size = system.size,
                                   .solutions = columns.end - columns.first,
                                   .matrices = system.data,
                                   .sides = system.data + columns.first};
    if (!IN_F64(substitute_one)(&args, system.stride, system.stride))
        *job->is_singular = true;
}

/* Without a device, on the calling thread. */
static void run_columns(const struct device *device, task_function *function,
                        const struct stage *stage, int64_t columns) {
    if (columns > 0 && device)
        run_tasks(device,
                  few_tasks_for(device, columns / TILE_COLUMNS, TILE_COLUMNS * stage->system.size),
                  function, stage);
    else if (columns > 0)
        function(stage, (struct task){0, 1});
}

static void solve(const struct device *device, struct stage stage) {
    struct system system = stage.system;
    for (int64_t first = 0; first < system.size; first += PANEL) {
        stage.panel = (struct range){first, least(first + PANEL, system.size)};
        for (int64_t column = first; column < stage.panel.end; column++)
            clear_column(system, column, stage.panel);
        run_columns(device, update_task, &stage, system.width - stage.panel.end);
    }
    run_columns(device, substitute_task, &stage, system.width - system.size);
}

struct elimination {
    const struct eliminate_args *args;
    atomic_bool *is_singular;
    const struct device *device; /* for one system, whose columns the threads then divide */
};

static void eliminate_task(const void *elimination, struct task task) {
    const struct elimination *job = elimination;
    const struct eliminate_args *args = job->args;
    int64_t width = args->size + args->solutions, stride = system_stride(width);
    struct range share = share_of(task, args->count, 1);
    for (int64_t i = share.first; i < share.end; i++) {
        struct system system = {args->systems + i * args->size * stride, args->size, width, stride};
        if (args->size >= LANES)
            solve(job->device, (struct stage){.system = system, .is_singular = job->is_singular});
        else if (!reference_eliminate_one(args, i))
            *job->is_singular = true;
    }
}

void ONCE(eliminate)(struct device *device, const struct eliminate_args *args, void *scratch) {
    atomic_bool is_singular = false;
    int tasks =
        tasks_for(device, args->count, args->size * args->size * (args->size + args->solutions));
    run_tasks(device, tasks, eliminate_task,
              &(struct elimination){args, &is_singular, tasks == 1 ? device : NULL});
    if (is_singular)
        fault_raise(args->fault, FAULT_ARGUMENT, 0, 0);
}
