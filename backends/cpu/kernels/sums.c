/* Sums of rows, and down strips of columns. */
#include "backends/cpu/kernels/reduce.h"

VECTOR_INLINE void add_rows(real *sums, bool starts, struct strip strip, int64_t row, int rows) {
    const real *x = strip.x + row * strip.stride;
    int64_t step = strip.step;
    for (int64_t i = 0, left = strip.width; left > 0;
         i += LANES, x += LANES * step, left -= LANES) {
        reals sum = load_stepped(x, step, left);
        if (rows == ROWS_AT_ONCE)
            sum = (sum + load_stepped(x + strip.stride, step, left)) +
                  (load_stepped(x + 2 * strip.stride, step, left) +
                   load_stepped(x + 3 * strip.stride, step, left));
        store(sums + i, sum + (starts ? splat(0) : load(sums + i)));
    }
}

VECTOR_INLINE void add_all_rows(real *sums, struct strip strip, struct range rows) {
    int64_t row = rows.first;
    for (; row + ROWS_AT_ONCE <= rows.end; row += ROWS_AT_ONCE)
        add_rows(sums, row == rows.first, strip, row, ROWS_AT_ONCE);
    for (; row < rows.end; row++)
        add_rows(sums, row == rows.first, strip, row, 1);
}

static void add_up(real *sums, struct strip strip, struct range rows) {
    if (strip.step == 1) /* as a constant */
        add_all_rows(sums, (struct strip){strip.x, strip.stride, strip.at, strip.width, 1}, rows);
    else
        add_all_rows(sums, strip, rows);
}

struct stepped {
    const real *x;
    int64_t step;
};

static inline reals stepped_term(const void *stepped, int64_t column, int64_t count) {
    const struct stepped *row = stepped;
    return load_stepped(row->x + column * row->step, row->step, count);
}

__attribute__((flatten)) static double sum_stepped(const real *x, int64_t step, int64_t length) {
    return row_sum(stepped_term, &(struct stepped){x, step}, length);
}

static inline reals fetching_term(const void *row, int64_t column, int64_t count) {
    fetch_ahead((const real *)row + column);
    return plain_term(row, column, count);
}

VECTOR_INLINE double sum_line(const real *x, int64_t step, int64_t length) {
    return step == 1 ? row_sum(fetching_term, x, length) : sum_stepped(x, step, length);
}

static void total_columns(union partial *totals, struct strip strip, struct range along) {
    _Alignas(reals) real sums[STRIP];
    memset(sums, 0, (size_t)strip.width * sizeof *sums);
    memset(totals, 0, (size_t)strip.width * sizeof *totals);
    for (int64_t first = along.first; first < along.end; first += TERMS_IN_F32) {
        add_up(sums, strip, (struct range){first, least(along.end, first + TERMS_IN_F32)});
        for (int64_t i = 0; i < strip.width; i++)
            totals[i].sum += sums[i];
    }
}

/* Many short rows that lie end to end are read as fewer long ones, which fill the lanes. */
static void total_short_rows(union partial *totals, struct strip strip, struct range along) {
    union partial folded[LANES * LANES];
    int64_t rows = (along.end - along.first) / LANES;
    struct strip wide = {strip.x + along.first * strip.stride, LANES * strip.stride, 0,
                         LANES * strip.width, strip.step};
    total_columns(folded, wide, (struct range){0, rows});
    total_columns(totals, strip, (struct range){along.first + rows * LANES, along.end});
    for (int64_t row = 0; row < LANES; row++)
        for (int64_t i = 0; i < strip.width; i++)
            totals[i].sum += folded[row * strip.width + i].sum;
}

static void sum_part(const struct reduce_args *args, const struct strip *strip, struct range along,
                     union partial *totals) {
    if (strip->stride == strip->step)
        totals->sum =
            sum_line(strip->x + along.first * strip->step, strip->step, along.end - along.first);
    else if (args->inner < LANES && along.end - along.first >= (int64_t)LANES * LANES)
        total_short_rows(totals, *strip, along);
    else
        total_columns(totals, *strip, along);
}

static void write_sums(const struct reduce_args *args, int64_t at, const union partial *totals,
                       int64_t count) {
    real *out = (real *)args->out + at;
    for (int64_t i = 0; i < count; i++)
        out[i] = (real)(args->accumulate ? out[i] + totals[i].sum : totals[i].sum);
}

static void sum_columns(const struct reduce_args *args, const struct strip *strip) {
    if (args->length > TERMS_IN_F32) {
        union partial totals[STRIP];
        sum_part(args, strip, (struct range){0, args->length}, totals);
        write_sums(args, strip->at, totals, strip->width);
        return;
    }
    _Alignas(reals) real sums[STRIP];
    add_up(sums, *strip, (struct range){0, args->length});
    real *out = (real *)args->out + strip->at;
    for (int64_t i = 0, left = strip->width; left > 0; i += LANES, left -= LANES)
        store_up_to(out + i,
                    load(sums + i) + (args->accumulate ? load_up_to(out + i, left) : splat(0)),
                    left);
}

static void sum_rows(const struct reduce_args *args, struct range rows) {
    real *out = args->out;
    int64_t step = 1 + args->gap;
    for (int64_t i = rows.first; i < rows.end; i++) {
        double sum = sum_line((const real *)args->x + i * args->length * step, step, args->length);
        out[i] = (real)(args->accumulate ? out[i] + sum : sum);
    }
}

static void join_sums(const struct reduce_args *args, union partial *partials, int parts) {
    int64_t outputs = args->outer * args->inner;
    for (int64_t part = 1; part < parts; part++)
        for (int64_t i = 0; i < outputs; i++)
            partials[i].sum += partials[part * outputs + i].sum;
    write_sums(args, 0, partials, outputs);
}

const struct reducer TUNED(sums) = {sum_rows, sum_columns, sum_part, join_sums};
