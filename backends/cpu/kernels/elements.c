/* Kernels that fill, copy, compare and choose elements of any dtype. Vectorising their simple loops
 * is left to the compiler. */
#include "backends/cpu/matmul/multiply.h"
#include "backends/cpu/simd/walk.h"

VECTOR_INLINE void fill_range(neap_dtype dtype, void *out, struct range range, double value) {
    for (int64_t i = range.first; i < range.end; i++)
        store_real(dtype, out, i, value);
}

static void fill_task(const void *job, struct task task) {
    const struct fill_args *args = job;
    struct range share = share_of(task, args->count, CACHE_LINE);
    WITH_CONSTANT_DTYPE(fill_range, args->dtype, args->out, share, args->value);
}

void TUNED(fill)(struct device *device, const struct fill_args *args, void *scratch) {
    run_tasks(device, tasks_for(device, args->count, 1), fill_task, args);
}

VECTOR_INLINE void convert(neap_dtype from, neap_dtype to, struct block block) {
    for (int64_t i = 0; i < block.count; i++)
        convert_element(to, block.out, i, from, block.inputs[0], i);
}

VECTOR_INLINE void convert_to(neap_dtype to, neap_dtype from, struct block block) {
    WITH_CONSTANT_DTYPE(convert, from, to, block);
}

__attribute__((flatten)) static void copy_block(const void *job, const struct block *block) {
    const struct copy_args *args = job;
    if (args->out_dtype == args->x_dtype && args->x_dtype != NEAP_BOOL)
        memcpy(block->out, block->inputs[0],
               (size_t)(block->count * (int64_t)element_bytes(args->x_dtype)));
    else
        WITH_CONSTANT_DTYPE(convert_to, args->out_dtype, args->x_dtype, *block);
}

/* The side of the squares in which a transposition goes, so that it uses whole cache lines. */
enum { SQUARE = 64 };

static bool is_transposition(const struct copy_args *args) {
    int last = args->walk.rank - 1;
    return args->out_dtype == args->x_dtype &&
           (int64_t)element_bytes(args->x_dtype) == sizeof(float) && last > 0 &&
           args->out.strides[last] == 1 && args->x.strides[last - 1] == 1 &&
           args->x.strides[last] > 1 && args->walk.dims[last] >= LANES &&
           args->walk.dims[last - 1] >= 4;
}

/* The index-th matrix of an operand, whose rows lie along `row_axis`. */
static struct rows matrix_at(const struct walk *walk, const struct strided *operand, int64_t index,
                             int row_axis) {
    float *data = operand->data;
    for (int axis = walk->rank - 3; axis >= 0; index /= walk->dims[axis--])
        data += index % walk->dims[axis] * operand->strides[axis];
    return (struct rows){data, operand->strides[row_axis]};
}

static void transpose_task(const void *job, struct task task) {
    const struct copy_args *args = job;
    const struct walk *walk = &args->walk;
    int64_t rows = walk->dims[walk->rank - 2], columns = walk->dims[walk->rank - 1];
    int64_t across = divide_up(columns, SQUARE), squares = divide_up(rows, SQUARE) * across;
    struct range share = share_of(task, walk->count / (rows * columns) * squares, 1);
    for (int64_t n = share.first; n < share.end; n++) {
        int64_t i = n % squares / across * SQUARE, j = n % across * SQUARE;
        struct rows out = matrix_at(walk, &args->out, n / squares, walk->rank - 2);
        struct rows x = matrix_at(walk, &args->x, n / squares, walk->rank - 1);
        int64_t height = least(SQUARE, rows - i), width = least(SQUARE, columns - j);
        TUNED(transpose)(rows_from(out, i, j), rows_from(x, j, i), width, height);
    }
}

void TUNED(copy)(struct device *device, const struct copy_args *args, void *scratch) {
    if (is_transposition(args)) {
        run_tasks(device, tasks_for(device, args->walk.count, 1), transpose_task, args);
        return;
    }
    struct elementwise job = {.walk = &args->walk,
                              .out = {&args->out, args->out_dtype},
                              .inputs = {{&args->x, args->x_dtype}},
                              .function = copy_block,
                              .args = args};
    TUNED(walk_in_blocks)(device, &job);
}

VECTOR_INLINE void compare_elements(neap_dtype dtype, enum relation relation, struct block block) {
    const void *x = block.inputs[0], *y = block.inputs[1];
    uint8_t *restrict out = block.out;
    int if_less = relation == RELATION_LESS || relation == RELATION_LESS_EQUAL;
    int if_equal = relation != RELATION_LESS, negate = relation == RELATION_NOT_EQUAL;
    for (int64_t i = 0; i < block.count; i++) {
        int less = is_float(dtype) ? load_real(dtype, x, i) < load_real(dtype, y, i)
                                   : load_integer(dtype, x, i) < load_integer(dtype, y, i);
        int equal = is_float(dtype) ? load_real(dtype, x, i) == load_real(dtype, y, i)
                                    : load_integer(dtype, x, i) == load_integer(dtype, y, i);
        out[i] = (uint8_t)(((less & if_less) | (equal & if_equal)) ^ negate);
    }
}

static void compare_block(const void *job, const struct block *block) {
    const struct compare_args *args = job;
    WITH_CONSTANT_DTYPE(compare_elements, args->dtype, args->relation, *block);
}

void TUNED(compare)(struct device *device, const struct compare_args *args, void *scratch) {
    struct elementwise job = {.walk = &args->walk,
                              .out = {&args->out, NEAP_BOOL},
                              .inputs = {{&args->x, args->dtype}, {&args->y, args->dtype}},
                              .function = compare_block,
                              .args = args};
    TUNED(walk_in_blocks)(device, &job);
}

VECTOR_INLINE void choose_elements(neap_dtype dtype, struct block block) {
    const uint8_t *condition = block.inputs[0];
    for (int64_t i = 0; i < block.count; i++) /* by index, as a branch would be unpredictable */
        move_element(dtype, block.out, i, block.inputs[1 + (condition[i] == 0)], i);
}

static void where_block(const void *job, const struct block *block) {
    const struct where_args *args = job;
    WITH_CONSTANT_DTYPE(choose_elements, args->dtype, *block);
}

void TUNED(where)(struct device *device, const struct where_args *args, void *scratch) {
    struct elementwise job = {
        .walk = &args->walk,
        .out = {&args->out, args->dtype},
        .inputs = {{&args->condition, NEAP_BOOL}, {&args->x, args->dtype}, {&args->y, args->dtype}},
        .function = where_block,
        .args = args};
    TUNED(walk_in_blocks)(device, &job);
}

void TUNED(find_nan)(struct device *device, const struct find_nan_args *args, void *scratch) {
    bool is_clean = args->dtype == NEAP_F32 && args->walk.rank == 1 && args->x.strides[0] == 1;
    ints found = {0};
    for (int64_t i = 0; is_clean && i < args->walk.count; i += LANES)
        found |= is_nan(load_up_to((const float *)args->x.data + i, args->walk.count - i));
    for (int lane = 0; lane < LANES; lane++)
        is_clean &= found[lane] == 0;
    if (!is_clean)
        reference_find_nan(device, args, scratch);
}

void TUNED(round)(struct device *device, const struct round_args *args, void *scratch) {
    reference_round(device, args, scratch);
}
