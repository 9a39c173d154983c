/* Softmax, along a row or down a strip of columns. */
#include "backends/cpu/kernels/exponentials.h"
#include "backends/cpu/kernels/strips.h"
#include "backends/cpu/matmul/multiply.h"

/* Short rows would waste most lanes, so a strip of them is transposed there and back. */
enum {
    STRIP = 256,
    STRIP_VECTORS = STRIP / LANES,
    SHORT_ROW = 4 * LANES,
    TURNED_STRIP = 2 * LANES
};

static void softmax_row(const real *x, real *y, int64_t width, bool logarithm) {
    real largest = row_largest(x, width);
    double sum = sum_exponentials((struct shifted_row){x, largest, logarithm ? NULL : y}, width);
    real factor = (real)(1 / sum), log_sum = logarithm ? (real)log(sum) : 0;
    for (int64_t j = 0, left = width; left > 0; j += LANES, left -= LANES) {
        reals result = logarithm ? load_up_to(x + j, left) - largest - log_sum
                                 : load_up_to(y + j, left) * factor;
        store_up_to(y + j, result, left);
    }
}

struct softmax_gradient {
    const real *y, *dy;
    real *dx;
};

static inline reals weighted_term(const void *gradient, int64_t column, int64_t count) {
    const struct softmax_gradient *row = gradient;
    return load_up_to(row->y + column, count) * load_up_to(row->dy + column, count);
}

VECTOR_INLINE reals input_gradient(reals y, reals dy, reals sum, bool logarithm) {
    return logarithm ? dy - vector_exp(y) * sum : y * (dy - sum);
}

static void softmax_backward_row(struct softmax_gradient row, int64_t width, bool logarithm) {
    real sum = (real)(logarithm ? row_sum(plain_term, row.dy, width)
                                : row_sum(weighted_term, &row, width));
    for (int64_t j = 0, left = width; left > 0; j += LANES, left -= LANES) {
        reals y = load_up_to(row.y + j, left), dy = load_up_to(row.dy + j, left);
        store_up_to(row.dx + j, input_gradient(y, dy, splat(sum), logarithm), left);
    }
}

/* Forward reads x and writes y. Backward reads y in x's place and dy, and writes dx in y's. */
struct strip {
    const real *x, *dy;
    real *y;
    int64_t length, stride, width;
    bool logarithm;
};

/* The term of up to `count` elements from `at` on, given a number for each of their columns. */
typedef reals column_term(const struct strip *strip, int64_t at, int64_t count, reals given);

VECTOR_INLINE void sum_columns(column_term *term, const struct strip *strip, const reals *given,
                               reals *sums) {
    int64_t vectors = divide_up(strip->width, LANES);
    double totals[STRIP_VECTORS][LANES];
    for (int64_t first = 0; first < strip->length; first += TERMS_IN_F32) {
        for (int64_t row = first; row < least(strip->length, first + TERMS_IN_F32); row++)
            for (int64_t i = 0; i < vectors; i++)
                sums[i] = (row == first ? splat(0) : sums[i]) +
                          term(strip, row * strip->stride + i * LANES, strip->width - i * LANES,
                               given ? given[i] : splat(0));
        for (int64_t i = 0; strip->length > TERMS_IN_F32 && i < vectors; i++)
            for (int lane = 0; lane < LANES; lane++)
                sums[i][lane] =
                    (real)(totals[i][lane] = (first > 0 ? totals[i][lane] : 0) + sums[i][lane]);
    }
}

static inline reals exponential(const struct strip *strip, int64_t at, int64_t count,
                                reals largest) {
    reals term = vector_exp(load_up_to(strip->x + at, count) - largest);
    if (!strip->logarithm)
        store_up_to(strip->y + at, term, count);
    return term;
}

__attribute__((flatten)) static void softmax_strip(struct strip strip) {
    int64_t vectors = divide_up(strip.width, LANES);
    reals largest[STRIP_VECTORS], sums[STRIP_VECTORS];
    for (int64_t row = 0; row < strip.length; row++)
        for (int64_t i = 0; i < vectors; i++)
            largest[i] = larger(
                load_up_to(strip.x + row * strip.stride + i * LANES, strip.width - i * LANES),
                row == 0 ? splat(-INFINITY) : largest[i]);
    sum_columns(exponential, &strip, largest, sums);
    for (int64_t i = 0; i < vectors; i++)
        sums[i] = strip.logarithm ? vector_log(sums[i]) : 1 / sums[i];
    for (int64_t row = 0; row < strip.length; row++) {
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            int64_t at = row * strip.stride + i * LANES;
            reals result = strip.logarithm ? load_up_to(strip.x + at, left) - largest[i] - sums[i]
                                           : load_up_to(strip.y + at, left) * sums[i];
            store_up_to(strip.y + at, result, left);
        }
    }
}

static inline reals weighted_gradient(const struct strip *strip, int64_t at, int64_t count,
                                      reals given) {
    reals dy = load_up_to(strip->dy + at, count);
    return strip->logarithm ? dy : dy * load_up_to(strip->x + at, count);
}

__attribute__((flatten)) static void softmax_backward_strip(struct strip strip) {
    reals sums[STRIP_VECTORS];
    sum_columns(weighted_gradient, &strip, NULL, sums);
    for (int64_t row = 0; row < strip.length; row++) {
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            int64_t at = row * strip.stride + i * LANES;
            reals y = load_up_to(strip.x + at, left), dy = load_up_to(strip.dy + at, left);
            store_up_to(strip.y + at, input_gradient(y, dy, sums[i], strip.logarithm), left);
        }
    }
}

static struct strip strip_at(const struct softmax_args *args, int64_t at, int64_t width) {
    return (struct strip){.x = (const real *)(args->dy ? args->y : args->x) + at,
                          .dy = args->dy ? (const real *)args->dy + at : NULL,
                          .y = (real *)(args->dy ? args->dx : args->y) + at,
                          .length = args->width,
                          .stride = args->inner,
                          .width = width,
                          .logarithm = args->logarithm};
}

static void run_strip(struct strip strip) {
    (strip.dy ? softmax_backward_strip : softmax_strip)(strip);
}

static struct strips strips_of(const struct softmax_args *args) {
    return (struct strips){args->rows, args->width, args->inner, STRIP};
}

static void run_strip_at(const void *args, int64_t at, int64_t width) {
    run_strip(strip_at(args, at, width));
}

static void columns_task(const void *job, struct task task) {
    for_each_strip(strips_of(job), task, run_strip_at, job);
}

static void short_rows_task(const void *job, struct task task) {
    const struct softmax_args *args = job;
    _Alignas(reals) real x[SHORT_ROW * TURNED_STRIP], dy[SHORT_ROW * TURNED_STRIP],
        y[SHORT_ROW * TURNED_STRIP];
    memset(y, 0, (size_t)args->width * TURNED_STRIP * sizeof *y);
    struct range share = share_of(task, args->rows, LANES);
    for (int64_t row = share.first, length = args->width; row < share.end; row += TURNED_STRIP) {
        int64_t count = least(TURNED_STRIP, share.end - row);
        struct strip own = strip_at(args, row * length, count);
        TUNED(transpose)
        ((struct rows){x, TURNED_STRIP}, (struct rows){(real *)own.x, length}, count, length);
        if (own.dy)
            TUNED(transpose)
        ((struct rows){dy, TURNED_STRIP}, (struct rows){(real *)own.dy, length}, count, length);
        run_strip(
            (struct strip){x, own.dy ? dy : NULL, y, length, TURNED_STRIP, count, own.logarithm});
        TUNED(transpose)
        ((struct rows){own.y, length}, (struct rows){y, TURNED_STRIP}, length, count);
    }
}

static void rows_task(const void *job, struct task task) {
    const struct softmax_args *args = job;
    struct range rows = share_of(task, args->rows, 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        struct strip own = strip_at(args, row * args->width, 1);
        if (own.dy)
            softmax_backward_row((struct softmax_gradient){own.x, own.dy, own.y}, own.length,
                                 own.logarithm);
        else
            softmax_row(own.x, own.y, own.length, own.logarithm);
    }
}

/* A row's bits do not depend on how many others there are. */
void TUNED(softmax)(struct device *device, const struct softmax_args *args, void *scratch) {
    task_function *function = args->inner > 1           ? columns_task
                              : args->width < SHORT_ROW ? short_rows_task
                                                        : rows_task;
    run_tasks(device, tasks_for_strips(device, strips_of(args), EXP_COST), function, args);
}

void TUNED(softmax_backward)(struct device *device, const struct softmax_args *args,
                             void *scratch) {
    TUNED(softmax)(device, args, scratch);
}
