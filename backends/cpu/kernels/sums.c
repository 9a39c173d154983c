/* Sums of rows, and down strips of columns. */
#include "backends/cpu/kernels/reduce.h"

VECTOR_INLINE void add_rows(real *sums, bool starts, struct strip strip, int64_t row, int rows) {
    const real *x = strip.x + row * strip.stride;
    for (int64_t i = 0, left = strip.width; left > 0; i += LANES, left -= LANES) {
        reals sum = load_up_to(x + i, left);
        if (rows == ROWS_AT_ONCE)
            sum = (sum + load_up_to(x + strip.stride + i, left)) +
                  (load_up_to(x + 2 * strip.stride + i, left) +
                   load_up_to(x + 3 * strip.stride + i, left));
        store(sums + i, sum + (starts ? splat(0) : load(sums + i)));
    }
}

static void add_up(real *sums, struct strip strip, struct range rows) {
    int64_t row = rows.first;
    for (; row + ROWS_AT_ONCE <= rows.end; row += ROWS_AT_ONCE)
        add_rows(sums, row == rows.first, strip, row, ROWS_AT_ONCE);
    for (; row < rows.end; row++)
        add_rows(sums, row == rows.first, strip, row, 1);
}

static void sum_part(const struct reduce_args *args, const struct strip *strip, struct range along,
                     union partial *totals) {
    if (strip->stride == 1) {
        totals->sum = row_sum(plain_term, strip->x + along.first, along.end - along.first);
        return;
    }
    _Alignas(reals) real sums[STRIP];
    memset(sums, 0, (size_t)strip->width * sizeof *sums);
    memset(totals, 0, (size_t)strip->width * sizeof *totals);
    for (int64_t first = along.first; first < along.end; first += TERMS_IN_F32) {
        add_up(sums, *strip, (struct range){first, least(along.end, first + TERMS_IN_F32)});
        for (int64_t i = 0; i < strip->width; i++)
            totals[i].sum += sums[i];
    }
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
    for (int64_t i = rows.first; i < rows.end; i++) {
        double sum = row_sum(plain_term, (const real *)args->x + i * args->length, args->length);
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
