/* A product with few columns, turned so that its rows lie along the lanes. */
#include "backends/cpu/matmul/blocked.h"

enum { STRIP = 256, MOST_COLUMNS = LANES / 2 };

static void multiply_strip(const struct piece *piece, struct range rows, int64_t columns,
                           void *scratch) {
    _Alignas(reals) real buffer[MOST_COLUMNS * STRIP];
    int64_t count = rows.end - rows.first;
    struct rows out = rows_from((struct rows){piece->out, piece->out_stride}, rows.first, 0);
    bool is_in_place = out.stride == 1;
    struct rows sums = {is_in_place ? out.data : buffer, STRIP};
    struct piece turned = {.m = piece->n,
                           .n = count,
                           .k = piece->k,
                           .a = transposed(piece->b),
                           .b = transposed(piece->a),
                           .accumulate = piece->accumulate || piece->bias,
                           .out = sums.data,
                           .out_stride = STRIP};
    turned.b.data = stored_from(&piece->a, rows.first, 0).data;
    if (piece->k == 1 && piece->a.leading == 1) /* a dense column is also a dense row */
        turned.b.transposed = false;
    if (piece->accumulate && !is_in_place)
        TUNED(transpose)(sums, out, count, piece->n);
    for (int64_t j = 0; piece->bias && j < piece->n; j++)
        for (int64_t i = 0; i < count; i++)
            sums.data[j * STRIP + i] = ((const real *)piece->bias)[j];
    TUNED(blocked)(&turned, columns, scratch);
    if (!is_in_place)
        TUNED(transpose)(out, sums, piece->n, count);
}

void TUNED(multiply_narrow)(const struct piece *piece, int64_t columns, void *scratch) {
    for (int64_t row = 0; row < piece->m; row += STRIP)
        multiply_strip(piece, (struct range){row, least(row + STRIP, piece->m)}, columns, scratch);
}
