/* Finds one-hot inputs, and stands in for their products. */
#include "backends/cpu/recurrent/symbols.h"

#include "backends/cpu/simd/row.h"
#include "backends/cpu/simd/vector_math.h"
#include "backends/kernels/math/recurrent_products.h"

/* The table must be small beside the gates, to pay and because its scratch is always there. */
enum { MOST_SYMBOLS = 256, LEAST_ROWS_PER_SYMBOL = 4 };

static int64_t row_count(const struct recurrent_args *args) {
    return args->steps * args->batch;
}

/* Rows that are a power of two apart would compete for a few sets of the cache. */
static int64_t table_stride(const struct recurrent_args *args) {
    return round_up(gate_width(args), CACHE_LINE) | CACHE_LINE;
}

int64_t TUNED(symbol_reals)(const struct recurrent_args *args) {
    if (args->steps == 1 || args->in > least(MOST_SYMBOLS, row_count(args) / LEAST_ROWS_PER_SYMBOL))
        return 0;
    return (args->in + 1) * table_stride(args) + round_up(row_count(args), CACHE_LINE);
}

/* These add up to 0 along a row of zeros, to MOST_SYMBOLS plus the symbol along a one-hot row, and
 * to at least twice MOST_SYMBOLS along any other. */
static inline reals symbol_term(const void *row, int64_t column, int64_t count) {
    reals x = plain_term(row, column, count);
    reals code = small_to_reals(lane_numbers() + (int32_t)(MOST_SYMBOLS + column));
    return zero_unless(x != 0, choose(x == 1, code, splat(2 * MOST_SYMBOLS)));
}

struct symbols TUNED(find_symbols)(const struct recurrent_args *args, void *scratch) {
    if (TUNED(symbol_reals)(args) == 0)
        return (struct symbols){0};
    struct rows table = {scratch, table_stride(args)};
    int32_t *of_row = (int32_t *)rows_from(table, args->in + 1, 0).data;
    for (int64_t row = 0; row < row_count(args); row++) {
        int32_t code =
            (int32_t)row_sum(symbol_term, (const real *)args->x + row * args->in, args->in);
        if (code >= 2 * MOST_SYMBOLS)
            return (struct symbols){0};
        of_row[row] = code == 0 ? (int32_t)args->in : code - MOST_SYMBOLS;
    }
    return (struct symbols){of_row, table};
}

void TUNED(tabulate_inputs)(const struct recurrent_args *args, struct symbols symbols,
                            struct range units) {
    struct rows weight = {(real *)args->input_weight, args->in};
    const real *bias = args->input_bias;
    int64_t count = units.end - units.first;
    for (int64_t first = units.first; first < gate_width(args) && count > 0;
         first += args->hidden) {
        struct rows part = rows_from(symbols.table, 0, first);
        TUNED(transpose)(part, rows_from(weight, first, 0), count, args->in);
        memset(rows_from(part, args->in, 0).data, 0, (size_t)count * sizeof(real));
        for (int64_t symbol = 0; bias && symbol <= args->in; symbol++)
            add_row(rows_from(part, symbol, 0).data, bias + first, count);
    }
}

struct gradients {
    const struct recurrent_args *args;
    struct symbols symbols;
};

/* The hardware does not follow a task's part of the rows from one to the next. */
enum { ROWS_AHEAD = 2 };

static void gradients_task(const void *gradients, struct task task) {
    const struct gradients *job = gradients;
    const struct recurrent_args *args = job->args;
    struct range columns = share_of(task, gate_width(args), CACHE_LINE);
    int64_t count = columns.end - columns.first;
    struct rows sums = rows_from(job->symbols.table, 0, columns.first);
    struct rows dgates = {(real *)gates_at(args, 0) + columns.first, gate_width(args)};
    for (int64_t symbol = 0; symbol <= args->in; symbol++)
        memset(rows_from(sums, symbol, 0).data, 0, (size_t)count * sizeof(real));
    for (int64_t row = 0; row < row_count(args); row++) {
        for (int64_t j = 0; j < count && row + ROWS_AHEAD < row_count(args); j += CACHE_LINE)
            __builtin_prefetch(rows_from(dgates, row + ROWS_AHEAD, j).data, 0, 2);
        add_row(rows_from(sums, job->symbols.of_row[row], 0).data, rows_from(dgates, row, 0).data,
                count);
    }

    real *dweight = args->dinput_weight, *dbias = args->dinput_bias;
    for (int64_t j = 0; dweight && j < count; j++)
        for (int64_t symbol = 0; symbol < args->in; symbol++)
            dweight[(columns.first + j) * args->in + symbol] += *rows_from(sums, symbol, j).data;
    for (int64_t symbol = 1; dbias && symbol <= args->in; symbol++)
        add_row(sums.data, rows_from(sums, symbol, 0).data, count);
    if (dbias)
        add_row(dbias + columns.first, sums.data, count);
}

void TUNED(add_symbol_gradients)(const struct device *device, const struct recurrent_args *args,
                                 struct symbols symbols) {
    if (args->dinput_weight || args->dinput_bias)
        run_tasks(device, few_tasks_for(device, gate_width(args), row_count(args)), gradients_task,
                  &(struct gradients){args, symbols});
}
