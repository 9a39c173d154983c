/* The initialisers. */
#include "layers/tree/init.h"

#include "backends/kernels/math/philox.h"
#include "runtime/hash.h"
#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/random.h"
#include "tensor/values.h"
#include "tensor/view.h"

#include <stdlib.h>

/* A parameter's first values, until they are needed. */
struct recipe {
    struct source source;
    struct random_args draw; /* or a constant, which is its offset */
};

static void follow_recipe(neap_ctx *ctx, const struct source *source, const struct buffer *buffer) {
    struct random_args draw = CONTAINER_OF(source, struct recipe, source)->draw;
    draw.count = (int64_t)(buffer->bytes / neap_dtype_size(draw.dtype));
    draw.out = buffer->data;
    if (source->is_costly)
        launch_random(ctx, &draw);
    else
        launch_fill(ctx, &(struct fill_args){draw.dtype, draw.count, draw.offset, draw.out});
}

static void free_recipe(struct source *source) {
    free(source);
}

static struct source *new_recipe(neap_ctx *ctx, struct random_args draw, bool is_random) {
    static const struct source_type type = {.make = follow_recipe, .release = free_recipe};
    struct recipe *recipe = host_allocate(ctx, 1, sizeof *recipe);
    if (!recipe)
        return NULL;
    const double numbers[] = {draw.offset, draw.scale, draw.distribution};
    uint64_t hash = hash_bytes(hash_bytes(0, numbers, sizeof numbers), &draw.key, sizeof draw.key);
    draw.dtype = ctx->dtype;
    *recipe = (struct recipe){{.type = &type, .recipe = hash, .is_costly = is_random}, draw};
    return &recipe->source;
}

static struct source *constant(neap_ctx *ctx, double value) {
    return value == 0 && !signbit(value)
               ? source_of_zeros()
               : new_recipe(ctx, (struct random_args){.offset = value}, false);
}

static struct source *uniform(neap_ctx *ctx, neap_key key, double limit) {
    struct random_args draw = {
        .distribution = DISTRIBUTION_UNIFORM, .key = key, .offset = -limit, .scale = 2 * limit};
    return new_recipe(ctx, draw, true);
}

static struct source *normal(neap_ctx *ctx, neap_key key, double deviation) {
    struct random_args draw = {.distribution = DISTRIBUTION_NORMAL, .key = key, .scale = deviation};
    return new_recipe(ctx, draw, true);
}

static double dot(const double *a, const double *b, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Modified Gram-Schmidt, which is accurate enough for random rows in double. */
static void orthonormalise(double *rows, int64_t count, int64_t length) {
    for (double *row = rows; row < rows + count * length; row += length) {
        for (const double *earlier = rows; earlier < row; earlier += length) {
            double overlap = dot(row, earlier, length);
            for (int64_t i = 0; i < length; i++)
                row[i] -= overlap * earlier[i];
        }
        double norm = sqrt(dot(row, row, length));
        for (int64_t i = 0; i < length; i++)
            row[i] /= norm;
    }
}

static void draw_orthogonal(struct tensor *x, neap_key key, double gain, int64_t fan_in) {
    int64_t out = x->count / fan_in;
    int64_t count = out < fan_in ? out : fan_in, length = x->count / count;
    double *rows = host_allocate(x->ctx, (size_t)x->count + PHILOX_WORDS, sizeof *rows);
    if (!rows)
        return;
    struct random_args draw = {.distribution = DISTRIBUTION_NORMAL, .key = key, .scale = 1};
    if (!lacks_values(x->ctx)) {
        for (int64_t i = 0; i < x->count; i += PHILOX_WORDS)
            random_values(&draw, (uint64_t)i / PHILOX_WORDS, rows + i);
        orthonormalise(rows, count, length);
    }
    const struct tensor *basis =
        tensor_scale(tensor_from_host(x->ctx, NEAP_F64, NEAP_SHAPE(count, length), rows), gain);
    buffer_will_change(x->ctx, x->buffer);
    tensor_copy_into(tensor_reshape(x, NEAP_SHAPE(out, fan_in)),
                     count == out ? basis : tensor_transpose(basis, 0, 1));
    free(rows);
}

static bool check(neap_ctx *ctx, neap_init init) {
    if ((unsigned)init.kind > NEAP_INIT_ORTHOGONAL)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "got %d, which is not a kind of initialiser",
                       (int)init.kind);
    if (!isfinite(init.scale) || (init.scale < 0 && init.kind != NEAP_INIT_CONSTANT))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot be initialised with a scale of %g",
                       init.scale);
    return true;
}

/* NULL for orthogonal values, which take tensors to make, and on failure. */
static struct source *source_for(neap_ctx *ctx, neap_shape shape, neap_init init, neap_key key) {
    int64_t count = shape_count(shape), fan_in = shape_span(shape, 1, shape.rank);
    if (count == 0)
        return NULL;
    int64_t fan_out = shape.rank > 1 ? count / shape.dims[1] : count;
    double glorot = init.scale * sqrt(2 / (double)(fan_in + fan_out));
    double he = init.scale * sqrt(2 / (double)fan_in);
    double limit_per_deviation = sqrt(3);
    switch (init.kind) {
    case NEAP_INIT_DEFAULT: return uniform(ctx, key, 1 / sqrt((double)fan_in));
    case NEAP_INIT_CONSTANT: return constant(ctx, init.scale);
    case NEAP_INIT_UNIFORM: return uniform(ctx, key, init.scale);
    case NEAP_INIT_NORMAL: return normal(ctx, key, init.scale);
    case NEAP_INIT_GLOROT_UNIFORM: return uniform(ctx, key, glorot * limit_per_deviation);
    case NEAP_INIT_GLOROT_NORMAL: return normal(ctx, key, glorot);
    case NEAP_INIT_HE_UNIFORM: return uniform(ctx, key, he * limit_per_deviation);
    case NEAP_INIT_HE_NORMAL: return normal(ctx, key, he);
    default: return NULL;
    }
}

struct tensor *initialised(neap_ctx *ctx, neap_shape shape, neap_init init, neap_key key) {
    if (!shape_check(ctx, shape) || !check(ctx, init))
        return NULL;
    struct lasting how = {.kind = NEAP_MEMORY_WEIGHTS, .source = source_for(ctx, shape, init, key)};
    struct tensor *x = tensor_new_lasting(ctx, ctx->dtype, shape, how);
    if (x && x->count > 0 && init.kind == NEAP_INIT_ORTHOGONAL)
        draw_orthogonal(x, key, init.scale, shape_span(shape, 1, shape.rank));
    return x;
}
