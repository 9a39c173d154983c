/* Elementwise ops and reductions on operands of random layouts, against dense copies. */
#include "tests/backends/cpu/sets.h"

enum { TRIALS = 150, MOST_ELEMENTS = 40000 };

static neap_shape draw_shape(uint64_t *state) {
    const int dims[] = {1, 2, 3, 5, 6, 17, 40, 64, 67, 130, 300, 5000};
    neap_shape shape = {.rank = 1 + next_below(state, 4)};
    for (int axis = 0, count = 1; axis < shape.rank; count *= (int)shape.dims[axis++])
        do
            shape.dims[axis] = dims[next_below(state, LENGTH(dims))];
        while (count * shape.dims[axis] > MOST_ELEMENTS);
    return shape;
}

/* Permuted, and perhaps stepped, padded or broadcast along one axis. */
static neap_tensor draw_view(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, uint64_t state) {
    neap_axes places = {.count = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int other = next_below(&state, 2) ? axis : next_below(&state, axis + 1);
        places.at[axis] = places.at[other];
        places.at[other] = axis;
    }
    int odd = next_below(&state, shape.rank), kind = next_below(&state, 6),
        step = kind < 3 ? 1 + next_below(&state, 5) : 1;
    neap_shape stored = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        stored.dims[places.at[axis]] = shape.dims[axis];
    int64_t *dim = &stored.dims[places.at[odd]];
    *dim = kind < 3 ? step * *dim + 1 : kind == 3 ? 1 : *dim;
    neap_tensor x = neap_cast(neap_mul_scalar(noise(ctx, NEAP_F32, stored, state), 9), dtype);
    x = neap_permute(x, places);
    return neap_broadcast(kind < 3 ? neap_slice_step(x, odd, 1, NEAP_TO_END, step) : x, shape);
}

static struct values results_of(neap_tensor x, neap_tensor y, int axis) {
    neap_tensor is_less = neap_less(x, y), sum = neap_add(x, y);
    const neap_tensor results[] = {x,
                                   is_less,
                                   sum,
                                   neap_where(is_less, x, sum),
                                   neap_cast(y, NEAP_I32),
                                   neap_flip(sum, axis),
                                   neap_max(sum, .axes = NEAP_AXES(axis)),
                                   neap_argmin(x, .axes = NEAP_AXES(axis)),
                                   neap_argmax(y),
                                   neap_sum(neap_cast(is_less, NEAP_F32), .axes = NEAP_AXES(axis))};
    struct values all = {0};
    for (int i = 0; i < LENGTH(results); i++)
        all = join_values(all, values_of(results[i]));
    return all;
}

TEST_ON_EACH_SET(layouts, change_no_result) {
    neap_ctx *ctx = open_with_threads(device, 3), *reference = open_with_threads("reference", 0);
    const neap_dtype dtypes[] = {NEAP_F32, NEAP_F64, NEAP_U8};
    uint64_t state = 1;
    for (int trial = 0; trial < heavy(TRIALS, TRIALS / 10); trial++) {
        neap_scope scope = neap_scope_open(ctx), its_scope = neap_scope_open(reference);
        neap_shape shape = draw_shape(&state);
        neap_dtype dtype = dtypes[trial % LENGTH(dtypes)];
        int axis = next_below(&state, shape.rank);
        uint64_t other = trial % 4 == 0 ? state : state * 31; /* two may be laid out alike */
        expect_same_bits(text("trial %d", trial),
                         results_of(draw_view(ctx, dtype, shape, other),
                                    draw_view(ctx, dtype, shape, state), axis),
                         results_of(neap_copy(draw_view(reference, dtype, shape, other)),
                                    neap_copy(draw_view(reference, dtype, shape, state)), axis));
        neap_scope_close(scope);
        neap_scope_close(its_scope);
        free_scratch();
    }
    close_context(ctx);
    close_context(reference);
}
