/* Trains a reversible critic with a gradient penalty, as in WGAN-GP, to measure the Wasserstein
 * distance between two clouds of points. One is the other moved by 3, which is thus their distance.
 *
 *     gradient_penalty */
#include <neap.h>

#include <stdlib.h>

enum { DEPTH = 4, WIDTH = 16, BATCH = 128, STEPS = 400, TEST_POINTS = 10000 };

#define DISTANCE 3.0
#define PENALTY 100.0

static neap_tensor draw_points(neap_ctx *ctx, int64_t count, double shift, neap_key key) {
    neap_tensor points = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(count, 2), key);
    return neap_add(points,
                    neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(2), (float[]){(float)shift, 0}));
}

static neap_tensor gap_in_scores(neap_layer *critic, neap_tensor real, neap_tensor fake) {
    return neap_mean(neap_sub(neap_call(critic, real), neap_call(critic, fake)));
}

/* The critic widens that gap, while its slope stays near 1 on the lines between the clouds. */
static neap_tensor loss(void *critic) {
    neap_ctx *ctx = neap_layer_context(critic);
    neap_key key = neap_call_key(ctx);
    neap_tensor real = draw_points(ctx, BATCH, DISTANCE, neap_fold_key(key, 0));
    neap_tensor fake = draw_points(ctx, BATCH, 0, neap_fold_key(key, 1));
    neap_tensor share =
        neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(BATCH, 1), neap_fold_key(key, 2));
    neap_tensor between = neap_variable(neap_add(fake, neap_mul(share, neap_sub(real, fake))));

    neap_tensor slopes = neap_gradient(neap_call(critic, between), between, .record = true);
    neap_tensor lengths = neap_sqrt(neap_sum(neap_square(slopes), .axes = NEAP_AXES(1)));
    neap_tensor penalty = neap_mean(neap_square(neap_add_scalar(lengths, -1)));
    return neap_sub(neap_mul_scalar(penalty, PENALTY), gap_in_scores(critic, real, fake));
}

int main(void) {
    neap_ctx *ctx = neap_open(.budget = NEAP_MIB(16), .seed = 1);
    neap_layer *critic = neap_sequential(neap_root(ctx), "critic");
    neap_linear(critic, "in", 2, WIDTH);
    neap_layer *body = neap_reversible(critic, "body");
    for (int i = 0; i < DEPTH; i++) {
        neap_layer *block = neap_coupling(body, NULL);
        neap_mlp(block, "f", WIDTH, WIDTH);
        neap_mlp(block, "g", WIDTH, WIDTH);
    }
    /* From a slope of 1 the wrong way, the penalty would bar the way to the right one. */
    neap_linear(critic, "out", WIDTH, 1, .weight_init = NEAP_NORMAL(1e-3));
    neap_optim *adam = neap_adam(critic, .lr = 3e-3, .cosine_steps = STEPS);
    for (int step = 0; step < STEPS; step++)
        neap_train_step(adam, loss, critic);

    neap_scope scope = neap_no_grad(ctx);
    neap_key key = neap_make_key(1);
    double distance = 0;
    neap_item(gap_in_scores(critic, draw_points(ctx, TEST_POINTS, DISTANCE, key),
                            draw_points(ctx, TEST_POINTS, 0, key)),
              &distance);
    neap_scope_close(scope);
    int status = neap_error(ctx) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        printf("the distance is %.3f\n", distance);
    else
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return status;
}
