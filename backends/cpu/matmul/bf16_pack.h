/* Rounds blocks of a product's operands to bf16, and lays them out for multiplying. */
#ifndef NEAP_BACKENDS_CPU_MATMUL_BF16_PACK_H
#define NEAP_BACKENDS_CPU_MATMUL_BF16_PACK_H

#include "backends/cpu/matmul/multiply.h"

/* The most lines in a block, and the most words in a line. */
enum { LONGEST_SIDE = 256 };

/* A block's rows are too short for the CPU to fetch ahead by itself. */
VECTOR_INLINE void fetch_rows_ahead(struct rows at) {
    const uintptr_t rows = 4;
    uintptr_t address = (uintptr_t)at.data + rows * (uintptr_t)at.stride * sizeof(float);
    __builtin_prefetch((const void *)address); /* NOLINT(*-no-int-to-ptr): it may leave the block */
}

/* `lines` rows of a or columns of b, each `depth` long. */
struct operand_block {
    struct rows stored; /* [lines, depth], or [depth, lines] if turned */
    int64_t lines, depth;
    bool is_turned;
};

/* A word has a float's bytes, and holds `per_word` neighbours in a line: one rounded float, or two
 * bf16. What the block does not fill of `lines` by `words` becomes zeros. */
struct packing {
    int64_t lines, words;
    int per_word;
    int panel_lines; /* 0 for [lines, words]; else a series of [words, panel_lines] matrices */
};

void TUNED(pack_rounded)(float *to, const struct packing *packing,
                         const struct operand_block *block);

#endif
