/* Solves Poisson's equation on the unit square with a physics-informed network:
 *
 *     -(u_xx + u_yy) = 2 pi^2 sin(pi x) sin(pi y),   with u = 0 on the edges.
 *
 * The solution is sin(pi x) sin(pi y). The last line printed is JSON, with the largest error.
 *
 *     physics_informed [STEPS] */
#include <neap.h>

#include <stdlib.h>
#include <time.h>

enum { WIDTH = 32, POINTS = 256, TEST_POINTS = 10000 };

#define PI 3.14159265358979323846

static neap_tensor column(neap_tensor points, int axis) {
    return neap_slice(points, 1, axis, axis + 1);
}

static neap_tensor product_of_columns(neap_tensor x) {
    return neap_mul(column(x, 0), column(x, 1));
}

static neap_tensor exact_solution(neap_tensor points) {
    return product_of_columns(neap_sin(neap_mul_scalar(neap_detach(points), PI)));
}

/* The factor x (1 - x) y (1 - y) holds the edges at 0. */
static neap_tensor solution(neap_layer *net, neap_tensor points) {
    neap_tensor bump = product_of_columns(neap_sub(points, neap_square(points)));
    neap_tensor centered = neap_add_scalar(neap_mul_scalar(points, 2), -1);
    return neap_mul(neap_mul_scalar(bump, 16), neap_call(net, centered));
}

/* Each row of u depends on its own point alone, so the gradient of the sum has every slope. */
static neap_tensor loss(void *net) {
    neap_ctx *ctx = neap_layer_context(net);
    neap_tensor points = neap_variable(
        neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(POINTS, 2), neap_call_key(ctx)));
    neap_tensor slopes = neap_gradient(solution(net, points), points, .record = true);
    neap_tensor residual = neap_mul_scalar(exact_solution(points), 2 * PI * PI);
    for (int axis = 0; axis < 2; axis++) {
        neap_tensor second = neap_gradient(column(slopes, axis), points, .record = true);
        residual = neap_add(residual, column(second, axis));
    }
    return neap_mean(neap_square(residual));
}

static double largest_error(neap_layer *net) {
    neap_ctx *ctx = neap_layer_context(net);
    neap_scope scope = neap_no_grad(ctx);
    neap_tensor points =
        neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(TEST_POINTS, 2), neap_make_key(1));
    double error = 0;
    neap_item(neap_max(neap_abs(neap_sub(solution(net, points), exact_solution(points)))), &error);
    neap_scope_close(scope);
    return error;
}

static double milliseconds(void) {
    struct timespec now = {0};
    (void)timespec_get(&now, TIME_UTC);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

int main(int argc, char **argv) {
    int64_t steps = argc > 1 ? strtoll(argv[1], NULL, 10) : 3000;
    if (steps < 1) {
        (void)fputs("usage: physics_informed [STEPS]\n", stderr);
        return 2;
    }
    neap_ctx *ctx = neap_open(.seed = 1);
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    for (int i = 0; i < 3; i++) {
        neap_linear(net, NULL, i == 0 ? 2 : WIDTH, WIDTH);
        neap_activation(net, NULL, neap_tanh);
    }
    neap_linear(net, NULL, WIDTH, 1);
    neap_optim *adam = neap_adam(net, .lr = 1e-2, .cosine_steps = steps);

    double start = milliseconds();
    for (int64_t step = 1; step <= steps && !neap_error(ctx); step++) {
        double value = neap_train_step(adam, loss, net);
        if (step % 500 == 0)
            printf("step %d: loss %.2e\n", (int)step, value);
    }
    double step_ms = (milliseconds() - start) / (double)steps, error = largest_error(net);
    int status = neap_error(ctx) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        printf("{\"error\": %.2e, \"step_ms\": %.3f}\n", error, step_ms);
    else
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return status;
}
