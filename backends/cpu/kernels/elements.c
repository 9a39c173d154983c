/* Kernels that fill, copy, compare and choose elements of any dtype. Vectorising their simple loops
 * is left to the compiler. */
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

/* As saturate_narrow, without the way through f64. */
static void truncate_floats(int32_t *out, const float *x, int64_t count) {
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
        floats value = load_up_to(x + i, left);
        ints is_high = value >= 0x1p31F;
        floats inside = zero_unless(value < 0x1p31F, larger(value, splat(-0x1p31F)));
        store_up_to(out + i,
                    (floats)(__builtin_convertvector(inside, ints) | (is_high & INT32_MAX)), left);
    }
}

/* Likewise. Returns how many it has done, which is whole vectors. */
static int64_t truncate_doubles(int32_t *out, const double *x, int64_t count) {
    typedef int32_t half_ints __attribute__((vector_size(sizeof(ints) / 2)));
    const doubles lowest = (doubles){0} + INT32_MIN, highest = (doubles){0} + INT32_MAX;
    int64_t i = 0;
    for (; i + LANES / 2 <= count; i += LANES / 2) {
        doubles value = (doubles)load(x + i);
        wide_words inside =
            ((wide_words)value & (wide_words)((value > lowest) & (value < highest))) |
            ((wide_words)lowest & (wide_words)(value <= lowest)) |
            ((wide_words)highest & (wide_words)(value >= highest));
        half_ints whole = __builtin_convertvector((doubles)inside, half_ints);
        memcpy(out + i, &whole, sizeof whole);
    }
    return i;
}

VECTOR_INLINE void convert_line(neap_dtype to, void *out, neap_dtype from, const void *x,
                                int64_t count) {
    if (from == NEAP_F32 && to == NEAP_I32) {
        truncate_floats(out, x, count);
        return;
    }
    int64_t done = from == NEAP_F64 && to == NEAP_I32 ? truncate_doubles(out, x, count) : 0;
    for (int64_t i = done; i < count; i++)
        convert_element(to, out, i, from, x, i);
}

VECTOR_INLINE void convert(neap_dtype from, neap_dtype to, const struct block *block) {
    for (int64_t line = 0; line < block->lines; line++)
        convert_line(
            to, (char *)block->out + block->out_starts[line] * (int64_t)element_bytes(to), from,
            (const char *)block->inputs[0] + block->starts[0][line] * (int64_t)element_bytes(from),
            block->count);
}

VECTOR_INLINE void convert_to(neap_dtype to, neap_dtype from, const struct block *block) {
    WITH_CONSTANT_DTYPE(convert, from, to, block);
}

__attribute__((flatten)) static void copy_block(const void *job, const struct block *block) {
    const struct copy_args *args = job;
    WITH_CONSTANT_DTYPE(convert_to, args->out_dtype, args->x_dtype, block);
}

void TUNED(copy)(struct device *device, const struct copy_args *args, void *scratch) {
    bool converts = args->out_dtype != args->x_dtype || args->x_dtype == NEAP_BOOL;
    struct elementwise job = {.walk = &args->walk,
                              .out = {&args->out, args->out_dtype},
                              .inputs = {{&args->x, args->x_dtype}},
                              .function = converts ? copy_block : NULL,
                              .args = args};
    TUNED(walk_in_blocks)(device, &job);
}

/* Each loop keeps to its own type, and so fills a vector's lanes. */
#define COMPARE_EACH(read, relation, x_at, y_at) \
    for (int64_t i = 0; i < count; i++)          \
    out[i] = read x[x_at] relation read y[y_at]

/* One operand is often a single number. */
#define COMPARE_ALL(read, relation)         \
    if (x_mask && y_mask)                   \
        COMPARE_EACH(read, relation, i, i); \
    else if (x_mask)                        \
        COMPARE_EACH(read, relation, i, 0); \
    else if (y_mask)                        \
        COMPARE_EACH(read, relation, 0, i); \
    else                                    \
        COMPARE_EACH(read, relation, 0, 0)

#define DEFINE_COMPARISON(name, type, read)                                               \
    static void name(const void *args, const struct block *block) {                       \
        int64_t count = block->count, x_mask = block->masks[0], y_mask = block->masks[1]; \
        for (int64_t line = 0; line < block->lines; line++) {                             \
            const type *x = INPUT_LINE(type, block, 0, line);                             \
            const type *y = INPUT_LINE(type, block, 1, line);                             \
            uint8_t *restrict out = OUT_LINE(uint8_t, block, line);                       \
            switch (((const struct compare_args *)args)->relation) {                      \
            case RELATION_EQUAL: COMPARE_ALL(read, ==); break;                            \
            case RELATION_NOT_EQUAL: COMPARE_ALL(read, !=); break;                        \
            case RELATION_LESS: COMPARE_ALL(read, <); break;                              \
            case RELATION_LESS_EQUAL: COMPARE_ALL(read, <=); break;                       \
            }                                                                             \
        }                                                                                 \
    }
DEFINE_COMPARISON(compare_f32, float, +)
DEFINE_COMPARISON(compare_f64, double, +)
DEFINE_COMPARISON(compare_i32, int32_t, +)
DEFINE_COMPARISON(compare_i64, int64_t, +)
DEFINE_COMPARISON(compare_u8, uint8_t, +)
DEFINE_COMPARISON(compare_bool, uint8_t, (bool))

static block_function *const comparisons[] = {
    [NEAP_F32] = compare_f32, [NEAP_F64] = compare_f64, [NEAP_I32] = compare_i32,
    [NEAP_I64] = compare_i64, [NEAP_U8] = compare_u8,   [NEAP_BOOL] = compare_bool};

void TUNED(compare)(struct device *device, const struct compare_args *args, void *scratch) {
    struct elementwise job = {.walk = &args->walk,
                              .out = {&args->out, NEAP_BOOL},
                              .inputs = {{&args->x, args->dtype}, {&args->y, args->dtype}},
                              .function = comparisons[args->dtype],
                              .args = args,
                              .reads_masks = true};
    TUNED(walk_in_blocks)(device, &job);
}

/* Both are read, since a branch would be unpredictable. */
#define DEFINE_CHOICE(name, type)                                               \
    static void name(const void *args, const struct block *block) {             \
        typedef type __attribute__((may_alias)) bits;                           \
        for (int64_t line = 0; line < block->lines; line++) {                   \
            const uint8_t *condition = INPUT_LINE(uint8_t, block, 0, line);     \
            const bits *x = INPUT_LINE(bits, block, 1, line);                   \
            const bits *y = INPUT_LINE(bits, block, 2, line);                   \
            bits *restrict out = OUT_LINE(bits, block, line);                   \
            for (int64_t i = 0, count = block->count; i < count; i++) {         \
                bits yes = x[i], no = y[i], mask = condition[i] ? (bits)-1 : 0; \
                out[i] = (bits)((yes & mask) | (no & ~mask));                   \
            }                                                                   \
        }                                                                       \
    }
DEFINE_CHOICE(choose_bytes, uint8_t)
DEFINE_CHOICE(choose_words, uint32_t)
DEFINE_CHOICE(choose_wide_words, uint64_t)

static block_function *const choices[] = {
    [1] = choose_bytes, [4] = choose_words, [8] = choose_wide_words};

void TUNED(where)(struct device *device, const struct where_args *args, void *scratch) {
    struct elementwise job = {
        .walk = &args->walk,
        .out = {&args->out, args->dtype},
        .inputs = {{&args->condition, NEAP_BOOL}, {&args->x, args->dtype}, {&args->y, args->dtype}},
        .function = choices[element_bytes(args->dtype)],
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

void TUNED(length_mask)(struct device *device, const struct length_mask_args *args, void *scratch) {
    reference_length_mask(device, args, scratch);
}
