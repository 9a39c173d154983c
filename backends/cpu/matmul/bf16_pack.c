/* Rounds operands as it packs them. Elements pair up before anything is transposed, which halves
 * that work, and a strip at a time passes through the first-level cache. */
#include "backends/cpu/matmul/bf16_pack.h"

#include "backends/kernels/math/bf16.h"

enum { STRIP_ROWS = CACHE_LINE, STRIP_STRIDE = LONGEST_SIDE + CACHE_LINE };

/* Which two elements of a stored matrix share a word. */
enum pairing { UNPAIRED, PAIRED_ACROSS, PAIRED_DOWN };

/* nearest_bf16 in each lane's upper half, but for a NaN's payload. The lower half is of no use. */
VECTOR_INLINE words rounded_halves(floats x) {
    words bits = (words)x;
    return (bits + 0x7FFF + (bits >> BF16_CUT & 1)) | (words)(x != x); /* NOLINT(*-expression) */
}

VECTOR_INLINE floats rounded(floats x) {
    return (floats)(rounded_halves(x) & 0xFFFF0000);
}

VECTOR_INLINE floats paired(floats first, floats second) {
    return (floats)(rounded_halves(first) >> BF16_CUT | (words)rounded(second));
}

VECTOR_INLINE floats paired_across(floats low, floats high) {
#define EVEN(first) 2 * (first), 2 * (first) + 2, 2 * (first) + 4, 2 * (first) + 6
#define ODD(first) 2 * (first) + 1, 2 * (first) + 3, 2 * (first) + 5, 2 * (first) + 7
    return paired(SHUFFLE(low, high, EVEN), SHUFFLE(low, high, ODD));
#undef EVEN
#undef ODD
}

VECTOR_INLINE floats load_fetching(struct rows from, int64_t row, int64_t column, int64_t count) {
    fetch_rows_ahead(rows_from(from, row, column));
    return load_up_to(rows_from(from, row, column).data, count);
}

/* A vector of words, from a row that has `count` elements left. */
VECTOR_INLINE floats words_of(struct rows from, int64_t count, bool has_below,
                              enum pairing pairing) {
    floats x = load_fetching(from, 0, 0, count);
    if (pairing == PAIRED_ACROSS)
        return paired_across(x, count > LANES ? load_fetching(from, 0, LANES, count - LANES)
                                              : splat(0));
    if (pairing == PAIRED_DOWN)
        return paired(x, has_below ? load_fetching(from, 1, 0, count) : splat(0));
    return rounded(x);
}

VECTOR_INLINE void round_each_row(struct rows to, struct rows from, int64_t rows, int64_t columns,
                                  enum pairing pairing) {
    const int64_t across = pairing == PAIRED_ACROSS ? 2 : 1, down = pairing == PAIRED_DOWN ? 2 : 1;
    for (int64_t i = 0; i < rows; i += down) {
        float *next = rows_from(to, i / down, 0).data;
        bool has_below = i + 1 < rows;
        int64_t j = 0;
        for (; j + across * LANES <= columns; j += across * LANES, next += LANES)
            store(next, words_of(rows_from(from, i, j), across * LANES, has_below, pairing));
        if (j < columns)
            store_up_to(next, words_of(rows_from(from, i, j), columns - j, has_below, pairing),
                        divide_up(columns - j, across));
    }
}

/* From [rows, columns] to words that lie the same way. */
static void round_rows(struct rows to, struct rows from, int64_t rows, int64_t columns,
                       enum pairing pairing) {
    switch (pairing) {
    case UNPAIRED: round_each_row(to, from, rows, columns, UNPAIRED); break;
    case PAIRED_ACROSS: round_each_row(to, from, rows, columns, PAIRED_ACROSS); break;
    case PAIRED_DOWN: round_each_row(to, from, rows, columns, PAIRED_DOWN); break;
    }
}

/* Where a line's first word goes. In a panel, its later words are in later rows. */
static struct rows place_of(float *to, const struct packing *packing, int64_t line) {
    if (!packing->panel_lines)
        return (struct rows){to + line * packing->words, packing->words};
    int64_t within = line % packing->panel_lines;
    return (struct rows){to + (line - within) * packing->words + within, packing->panel_lines};
}

static void pack_lines(float *to, const struct packing *packing,
                       const struct operand_block *block) {
    enum pairing pairing = packing->per_word == 2 ? PAIRED_ACROSS : UNPAIRED;
    if (!packing->panel_lines) {
        round_rows(place_of(to, packing, 0), block->stored, block->lines, block->depth, pairing);
        return;
    }
    _Alignas(floats) float buffer[LANES * STRIP_STRIDE];
    struct rows strip = {buffer, STRIP_STRIDE};
    for (int64_t line = 0; line < block->lines; line += LANES) {
        int64_t lines = least(LANES, block->lines - line);
        round_rows(strip, rows_from(block->stored, line, 0), lines, block->depth, pairing);
        int64_t word_count = divide_up(block->depth, packing->per_word);
        TUNED(transpose)(place_of(to, packing, line), strip, lines, word_count);
    }
}

static void pack_turned_lines(float *to, const struct packing *packing,
                              const struct operand_block *block) {
    enum pairing pairing = packing->per_word == 2 ? PAIRED_DOWN : UNPAIRED;
    _Alignas(floats) float buffer[STRIP_ROWS * STRIP_STRIDE];
    struct rows strip = {buffer, STRIP_STRIDE};
    for (int64_t word = 0; word * packing->per_word < block->depth; word += STRIP_ROWS) {
        int64_t first = word * packing->per_word;
        int64_t depth = least((int64_t)STRIP_ROWS * packing->per_word, block->depth - first);
        if (packing->panel_lines) {
            for (int64_t line = 0; line < block->lines; line += packing->panel_lines)
                round_rows(rows_from(place_of(to, packing, line), word, 0),
                           rows_from(block->stored, first, line), depth,
                           least(packing->panel_lines, block->lines - line), pairing);
        } else {
            round_rows(strip, rows_from(block->stored, first, 0), depth, block->lines, pairing);
            struct rows place = rows_from(place_of(to, packing, 0), 0, word);
            TUNED(transpose)(place, strip, divide_up(depth, packing->per_word), block->lines);
        }
    }
}

void TUNED(pack_rounded)(float *to, const struct packing *packing,
                         const struct operand_block *block) {
    if (block->lines < packing->lines || block->depth < packing->words * packing->per_word)
        memset(to, 0, (size_t)(packing->lines * packing->words) * sizeof *to);
    (block->is_turned ? pack_turned_lines : pack_lines)(to, packing, block);
}
