/* Compares an op and its gradients with the reference's, on one thread, on three, and on more than
 * there is work for. */
#ifndef NEAP_TESTS_BACKENDS_CPU_CONTEST_H
#define NEAP_TESTS_BACKENDS_CPU_CONTEST_H

#include "tests/backends/cpu/sets.h"

enum { MOST_INPUTS = 3, CONTENDERS = 3 };

struct contest {
    neap_ctx *reference, *contenders[CONTENDERS];
    double tolerance;
};

/* An op on noise of the given shapes, of which the unused ones have rank 0. */
struct edge {
    neap_tensor (*op)(const neap_tensor *inputs);
    neap_shape shapes[MOST_INPUTS];
    neap_dtype dtype;
};

static inline struct contest open_contest(const char *device, double tolerance) {
    const int threads[CONTENDERS] = {1, 3, 16};
    struct contest contest = {open_with_threads("reference", 0), .tolerance = tolerance};
    for (int i = 0; i < CONTENDERS; i++)
        contest.contenders[i] = open_with_threads(device, threads[i]);
    return contest;
}

static inline void close_contest(const struct contest *contest) {
    close_context(contest->reference);
    for (int i = 0; i < CONTENDERS; i++)
        close_context(contest->contenders[i]);
}

/* The output and then the gradients, end to end. */
static inline struct values results_of(neap_ctx *ctx, const struct edge *edge) {
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor inputs[MOST_INPUTS] = {{0}};
    int count = 0;
    for (; count < MOST_INPUTS && edge->shapes[count].rank > 0; count++)
        inputs[count] =
            neap_variable(noise(ctx, edge->dtype, edge->shapes[count], (uint64_t)count));
    neap_tensor output = edge->op(inputs);
    struct values results = values_of(output);
    if (neap_needs_grad(output)) {
        neap_backward_from(output, noise(ctx, edge->dtype, neap_shape_of(output), 9));
        for (int i = 0; i < count; i++)
            results = join_values(results, values_of(neap_grad(inputs[i])));
    }
    neap_scope_close(scope);
    return results;
}

static inline void compare(const struct contest *contest, struct edge edge) {
    const char *where = "shapes";
    for (int i = 0; i < MOST_INPUTS; i++)
        for (int axis = 0; axis < edge.shapes[i].rank; axis++)
            where = text("%s%c%d", where, axis ? 'x' : ' ', (int)edge.shapes[i].dims[axis]);
    struct values expected = results_of(contest->reference, &edge);
    for (int i = 0; i < CONTENDERS; i++)
        expect_close(text("%s in context %d", where, i), results_of(contest->contenders[i], &edge),
                     expected, contest->tolerance, contest->tolerance);
    free_scratch();
}

/* In f32, and then in f64 with seven more digits. */
static inline void compare_in_both(struct contest contest, struct edge edge) {
    compare(&contest, edge);
    edge.dtype = NEAP_F64;
    contest.tolerance *= 1e-7;
    compare(&contest, edge);
}

#define COMPARE(op, ...) compare_in_both(contest, (struct edge){op, {__VA_ARGS__}, NEAP_F32})

#endif
