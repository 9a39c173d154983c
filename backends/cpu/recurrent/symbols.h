/* Recurrences over characters mostly get one-hot rows. Multiplying one by the input weight picks a
 * column, which is far cheaper to look up. A row of zeros, such as padding, is the symbol `in`. */
#ifndef NEAP_BACKENDS_CPU_RECURRENT_SYMBOLS_H
#define NEAP_BACKENDS_CPU_RECURRENT_SYMBOLS_H

#include "backends/cpu/matmul/multiply.h"

struct symbols {
    int32_t *of_row;   /* NULL unless every row of x is a symbol */
    struct rows table; /* [in + 1, gate_width] */
};

/* The scratch for them, which is 0 where the sizes rule them out. */
int64_t TUNED(symbol_reals)(const struct recurrent_args *args);

struct symbols TUNED(find_symbols)(const struct recurrent_args *args, void *scratch);

/* Fills the table with each symbol's input to the gates of some units, bias included. */
void TUNED(tabulate_inputs)(const struct recurrent_args *args, struct symbols symbols,
                            struct range units);

/* Adds to the gradients of the input's weight and bias, from those in the place of the gates. */
void TUNED(add_symbol_gradients)(const struct device *device, const struct recurrent_args *args,
                                 struct symbols symbols);

#endif
