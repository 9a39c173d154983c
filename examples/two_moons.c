/* Trains a RealNVP flow to turn two moons into a standard normal, then runs it backwards on noise
 * and draws the samples, as a greyscale picture in the PGM format.
 *
 *     two_moons
 * [PICTURE.pgm] */
#include <neap.h>

#include <math.h>
#include <string.h>

enum { COUPLINGS = 8, HIDDEN = 24, BATCH = 128, STEPS = 1000, SAMPLES = 20000, SIDE = 256 };

#define PI 3.14159265358979323846
#define REACH 2.0 /* the picture spans [-REACH, REACH] both ways */

/* It ends in zeros, so that each coupling starts as the identity. */
static neap_layer *add_branch(neap_layer *coupling, const char *name) {
    neap_layer *branch = neap_sequential(coupling, name);
    neap_linear(branch, NULL, 1, HIDDEN, .weight_init = NEAP_NORMAL(2),
                .bias_init = NEAP_NORMAL(2));
    neap_activation(branch, NULL, neap_tanh);
    neap_linear(branch, NULL, HIDDEN, 1, .weight_init = NEAP_CONSTANT(0), .bias = false);
    return branch;
}

static neap_layer *build_flow(neap_ctx *ctx) {
    neap_layer *flow = neap_series(neap_root(ctx), "flow");
    neap_reversible_split(flow, NULL, -1, NULL, 2);
    for (int i = 0; i < COUPLINGS; i++) {
        neap_layer *coupling = neap_affine_coupling(flow, NULL);     /* a = a * exp(s(b)) + t(b) */
        neap_activation(add_branch(coupling, "s"), NULL, neap_tanh); /* bounds the scale */
        add_branch(coupling, "t");
        neap_swap(flow, NULL);
    }
    neap_reversible_merge(flow, NULL, -1, NULL, 2);
    return flow;
}

/* Points [BATCH, 2] near a half circle, or near its mirror image through the origin. */
static neap_tensor draw_moons(neap_ctx *ctx, neap_key key) {
    neap_shape column = NEAP_SHAPE(BATCH, 1);
    neap_tensor turn = neap_random_uniform(ctx, NEAP_F32, column, neap_fold_key(key, 0));
    neap_tensor angle = neap_mul_scalar(turn, PI);
    neap_tensor arc[] = {neap_add_scalar(neap_cos(angle), -0.5),
                         neap_add_scalar(neap_sin(angle), -0.25)};
    neap_tensor coin = neap_random_integers(ctx, NEAP_I32, column, 0, 2, neap_fold_key(key, 1));
    neap_tensor sign = neap_add_scalar(neap_mul_scalar(neap_cast(coin, NEAP_F32), 2), -1);
    neap_tensor blur =
        neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(BATCH, 2), neap_fold_key(key, 2));
    return neap_add(neap_mul(neap_concatenate(arc, 2, 1), sign), neap_mul_scalar(blur, 0.06));
}

/* The mean of -log p(x) = |z|^2 / 2 + log(2 pi) - log |det dz/dx|, in nats. */
static neap_tensor loss(void *flow) {
    neap_ctx *ctx = neap_layer_context(flow);
    neap_tensor x = draw_moons(ctx, neap_call_key(ctx));
    neap_tensor results[2]; /* z, and a side output: the couplings' log-determinants, summed */
    neap_call_many(flow, &x, 1, results, 2);
    neap_tensor energy = neap_sum(neap_square(results[0]), .axes = NEAP_AXES(1));
    return neap_add_scalar(neap_mean(neap_sub(neap_mul_scalar(energy, 0.5), results[1])),
                           log(2 * PI));
}

static neap_status draw_samples(neap_layer *flow, float samples[SAMPLES][2]) {
    neap_ctx *ctx = neap_layer_context(flow);
    neap_scope scope = neap_no_grad(ctx);
    neap_tensor z = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(SAMPLES, 2), neap_make_key(2)), x;
    neap_invert(flow, &z, 1, &x, 1);
    neap_to_array(x, NEAP_F32, samples, (int64_t)SAMPLES * 2);
    neap_scope_close(scope);
    return neap_error(ctx);
}

/* Each sample darkens its pixel by a quarter. */
static bool write_picture(const char *path, float samples[SAMPLES][2]) {
    static unsigned char pixels[SIDE][SIDE];
    memset(pixels, 255, sizeof pixels);
    for (int i = 0; i < SAMPLES; i++) {
        double column = (REACH + samples[i][0]) / (2 * REACH) * SIDE;
        double row = (REACH - samples[i][1]) / (2 * REACH) * SIDE;
        if (column >= 0 && column < SIDE && row >= 0 && row < SIDE)
            pixels[(int)row][(int)column] -= pixels[(int)row][(int)column] / 4;
    }
    FILE *file = fopen(path, "wb");
    if (!file)
        return false;
    bool is_written = fprintf(file, "P5\n%d %d\n255\n", SIDE, SIDE) > 0 &&
                      fwrite(pixels, sizeof pixels, 1, file) == 1;
    return fclose(file) == 0 && is_written;
}

int main(int argc, char **argv) {
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        (void)fprintf(stderr, "usage: %s [PICTURE.pgm]\n", argv[0]);
        return 2;
    }
    const char *path = argc == 2 ? argv[1] : "two_moons.pgm";

    neap_ctx *ctx = neap_open(.seed = 1);
    neap_layer *flow = build_flow(ctx);
    neap_optim *adam =
        neap_adam(flow, .lr = 1e-2, .warmup_steps = 50, .cosine_steps = STEPS, .clip_norm = 1);
    for (int step = 1; step <= STEPS && !neap_error(ctx); step++) {
        double value = neap_train_step(adam, loss, flow);
        if (step == 1 || step % 100 == 0)
            printf("step %d: loss %.4f\n", step, value);
    }

    static float samples[SAMPLES][2];
    int failed = 1;
    if (draw_samples(flow, samples) != NEAP_OK)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    else if (!write_picture(path, samples))
        perror(path);
    else
        failed = printf("wrote %s\n", path) < 0;
    neap_close(ctx);
    return failed;
}
