/* The initialisers. */
#include "layers/tree/init.h"

#include "backends/kernels/math/philox.h"
#include "tensor/compute.h"
#include "tensor/context.h"
#include "tensor/random.h"
#include "tensor/values.h"
#include "tensor/view.h"

#include <stdlib.h>

static void draw_uniform(struct tensor *x, neap_key key, double limit) {
    tensor_draw(x, (struct random_args){.distribution = DISTRIBUTION_UNIFORM,
                                        .key = key,
                                        .offset = -limit,
                                        .scale = 2 * limit});
}

static void draw_normal(struct tensor *x, neap_key key, double deviation) {
    tensor_draw(x, (struct random_args){
                       .distribution = DISTRIBUTION_NORMAL, .key = key, .scale = deviation});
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

void initialise(struct tensor *parameter, neap_init init, neap_key key) {
    if (!check(parameter->ctx, init) || parameter->count == 0)
        return;
    neap_shape shape = parameter->shape;
    int64_t fan_in = shape_span(shape, 1, shape.rank);
    int64_t fan_out = shape.rank > 1 ? parameter->count / shape.dims[1] : parameter->count;
    double glorot = init.scale * sqrt(2 / (double)(fan_in + fan_out));
    double he = init.scale * sqrt(2 / (double)fan_in);
    double limit_per_deviation = sqrt(3);
    switch (init.kind) {
    case NEAP_INIT_DEFAULT: draw_uniform(parameter, key, 1 / sqrt((double)fan_in)); break;
    case NEAP_INIT_CONSTANT: tensor_fill(parameter, init.scale); break;
    case NEAP_INIT_UNIFORM: draw_uniform(parameter, key, init.scale); break;
    case NEAP_INIT_NORMAL: draw_normal(parameter, key, init.scale); break;
    case NEAP_INIT_GLOROT_UNIFORM:
        draw_uniform(parameter, key, glorot * limit_per_deviation);
        break;
    case NEAP_INIT_GLOROT_NORMAL: draw_normal(parameter, key, glorot); break;
    case NEAP_INIT_HE_UNIFORM: draw_uniform(parameter, key, he * limit_per_deviation); break;
    case NEAP_INIT_HE_NORMAL: draw_normal(parameter, key, he); break;
    case NEAP_INIT_ORTHOGONAL: draw_orthogonal(parameter, key, init.scale, fan_in); break;
    }
}
