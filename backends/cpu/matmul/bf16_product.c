/* Products in bf16, a block at a time. Each block of an operand is rounded just before it is
 * multiplied, so that its copy never leaves the thread's own cache. */
#include "backends/cpu/matmul/bf16_product.h"

/* Our own product streams past a's rows, so fewer of them leave more of the cache for b. */
enum { OWN_ROWS = 16 * TILE_ROWS };

/* A product with a shorter side, or with fewer multiply-adds, does not pay for oneDNN's padding and
 * for the call. */
enum { SHORTEST_SIDE = 16, SMALLEST_PRODUCT = 1 << 16 };

/* The length of the fewest equal blocks, in whole units, that cover `length`. */
static int64_t block_length(int64_t length, int64_t longest, int64_t unit) {
    return round_up(divide_up(length, divide_up(length, longest)), unit);
}

static int64_t floats_of(const struct packing *packing) {
    return round_up(packing->lines * packing->words, CACHE_LINE);
}

static struct bf16_plan own_plan(int64_t m, int64_t n, int64_t k) {
    int64_t depth = block_length(k, LONGEST_SIDE, 1);
    struct bf16_plan plan = {
        .a = {block_length(m, OWN_ROWS, m > OWN_ROWS ? TILE_ROWS : 1), depth, 1, 0},
        .b = {block_length(n, LONGEST_SIDE, TILE_COLUMNS), depth, 1, TILE_COLUMNS}};
    plan.scratch_floats = floats_of(&plan.a) + floats_of(&plan.b);
    return plan;
}

static struct bf16_plan onednn_plan(const struct device *device, int64_t m, int64_t n, int64_t k) {
    struct bf16_block block = {.m = block_length(m, LONGEST_SIDE, BF16_ROW_UNIT),
                               .n = block_length(n, LONGEST_SIDE, BF16_PANEL),
                               .k = block_length(k, (int64_t)2 * LONGEST_SIDE, BF16_DEPTH_UNIT),
                               .in_panels = LANES == 16};
    struct bf16_plan plan = {.a = {block.m, block.k / 2, 2, 0},
                             .b = {block.n, block.k / 2, 2, block.in_panels ? BF16_PANEL : 0},
                             .primitive = onednn_prepare_bf16(device, block)};
    size_t scratchpad = plan.primitive ? onednn_bf16_scratchpad(plan.primitive) : 0;
    plan.scratch_floats = floats_of(&plan.a) + floats_of(&plan.b) + block.m * block.n +
                          round_up(divide_up((int64_t)scratchpad, sizeof(float)), CACHE_LINE);
    return plan;
}

/* The two ways round differently, so the choice may not depend on how the product is cut. */
struct bf16_plan TUNED(plan_bf16)(const struct device *device, const struct matmul_args *whole,
                                  int64_t m, int64_t n) {
    int64_t k = whole->k;
    bool is_worthwhile = least(k, least(whole->m, whole->n)) >= SHORTEST_SIDE &&
                         whole->m * whole->n >= SMALLEST_PRODUCT / k;
    if (device->fast_precisions & NEAP_BIT(NEAP_PRECISION_BF16) && is_worthwhile)
        return onednn_plan(device, m, n, k);
    return own_plan(m, n, k);
}

static void add_sums(const struct product *block, struct rows sums) {
    for (int64_t i = 0; i < block->m; i++) {
        const float *from = rows_from(sums, i, 0).data;
        const float *start = block->start.data ? rows_from(block->start, i, 0).data : NULL;
        float *out = rows_from(block->out, i, 0).data;
        for (int64_t j = 0; j < block->n; j += LANES) {
            fetch_rows_ahead(rows_from(block->out, i, j));
            floats sum = load(from + j);
            store_up_to(out + j, start ? sum + load_up_to(start + j, block->n - j) : sum,
                        block->n - j);
        }
    }
}

/* oneDNN's fast kernels write only dense matrices, so its sums pass through `spare`. */
static const char *multiply_block(const struct bf16_plan *plan, const struct product *block,
                                  float *spare) {
    if (!plan->primitive) {
        TUNED(multiply)(block);
        return NULL;
    }
    const char *failure = onednn_multiply_bf16(plan->primitive, block->a.data, block->b.data, spare,
                                               spare + plan->a.lines * plan->b.lines);
    add_sums(block, (struct rows){spare, plan->b.lines});
    return failure;
}

/* Where a block begins, in the piece. */
struct corner {
    int64_t row, column, depth;
};

static void move_block(struct product *block, const struct bf16_plan *plan,
                       const struct piece *piece, struct corner at) {
    block->m = least(plan->a.lines, piece->m - at.row);
    block->n = least(plan->b.lines, piece->n - at.column);
    block->out = rows_from((struct rows){piece->out, piece->out_stride}, at.row, at.column);
    if (at.depth > 0 || piece->accumulate)
        block->start = block->out;
    else if (piece->bias)
        block->start = (struct rows){(float *)piece->bias + at.column, 0};
}

/* A block of b serves all rows. So does a block of a serve all columns, if it has all the rows. */
static void pack_operands(const struct bf16_plan *plan, const struct piece *piece, struct corner at,
                          const struct product *block, float *widened) {
    int64_t depth = least(plan->a.words * plan->a.per_word, piece->k - at.depth);
    struct operand_block a = {stored_from(&piece->a, at.row, at.depth), block->m, depth,
                              piece->a.transposed};
    struct operand_block b = {{0}, block->n, depth, !piece->b.transposed};
    if (at.row == 0 && piece->b_format) {
        int64_t lines = b.is_turned ? depth : block->n, length = b.is_turned ? block->n : depth;
        b.stored.data = widened;
        b.stored.stride = length;
        TUNED(widen_lines)
        (b.stored, piece, offset_in(&piece->b, at.depth, at.column), lines, length);
    } else if (at.row == 0) {
        b.stored = stored_from(&piece->b, at.depth, at.column);
    }
    if (at.row == 0)
        TUNED(pack_rounded)(block->b.data, &plan->b, &b);
    if (at.column == 0 || block->m < piece->m)
        TUNED(pack_rounded)(block->a.data, &plan->a, &a);
}

const char *TUNED(multiply_bf16)(const struct bf16_plan *plan, const struct piece *piece,
                                 float *scratch) {
    float *a = scratch, *b = a + floats_of(&plan->a), *spare = b + floats_of(&plan->b);
    struct product block = {.k = plan->a.words,
                            .a = {a, plan->a.words},
                            .b = {b, plan->b.panel_lines},
                            .b_in_panels = true};
    struct corner at;
    for (at.depth = 0; at.depth < piece->k; at.depth += plan->a.words * plan->a.per_word) {
        for (at.column = 0; at.column < piece->n; at.column += plan->b.lines) {
            for (at.row = 0; at.row < piece->m; at.row += plan->a.lines) {
                move_block(&block, plan, piece, at);
                pack_operands(plan, piece, at, &block, scratch + plan->scratch_floats);
                const char *failure = multiply_block(plan, &block, spare);
                if (failure)
                    return failure;
            }
        }
    }
    return NULL;
}
