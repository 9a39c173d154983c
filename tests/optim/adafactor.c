/* Adafactor, against the formula in PyTorch's documentation. tests/torch runs PyTorch itself. */
#include "tests/support/support.h"

/* A parameter as [batches, rows, columns], with its moments. A vector has no `of_rows`. */
struct model {
    int64_t rows, columns;
    struct values weights, of_rows, of_columns;
};

static double rms(struct values values) {
    struct moments moments = moments_of(values);
    return sqrt(moments.variance + moments.mean * moments.mean);
}

static int64_t column_of(const struct model *model, int64_t i) {
    return i / (model->rows * model->columns) * model->columns + i % model->columns;
}

static void advance(struct model *model, struct values g, double share) {
    for (int64_t i = 0; i < model->of_rows.count; i++)
        model->of_rows.at[i] *= 1 - share;
    for (int64_t i = 0; i < model->of_columns.count; i++)
        model->of_columns.at[i] *= 1 - share;
    for (int64_t i = 0; i < g.count; i++) {
        double term = share * g.at[i] * g.at[i];
        model->of_columns.at[column_of(model, i)] += term / (double)model->rows;
        if (model->of_rows.count > 0)
            model->of_rows.at[i / model->columns] += term / (double)model->columns;
    }
}

static void step_model(struct model *model, const neap_optim_options *options, struct values g,
                       int step) {
    double clip = options->clip_norm / (rms(g) * sqrt((double)g.count) + 1e-6), mean = 0;
    for (int64_t i = 0; options->clip_norm > 0 && i < g.count; i++)
        g.at[i] *= fmin(1, clip);
    advance(model, g, pow(step, options->beta2_decay));
    for (int64_t i = 0; i < g.count; i++) {
        double variance = model->of_columns.at[column_of(model, i)];
        if (model->of_rows.count > 0) {
            double *row = model->of_rows.at + i / model->columns;
            if (i % (model->rows * model->columns) == 0)
                mean = moments_of((struct values){row, model->rows}).mean;
            variance *= *row / fmax(mean, options->eps);
        }
        g.at[i] /= fmax(sqrt(variance), options->eps);
    }
    double rate = fmax(options->eps2, rms(model->weights)) * fmin(options->lr, 1 / sqrt(step)) /
                  fmax(1, rms(g) / options->update_clip);
    for (int64_t i = 0; i < g.count; i++)
        model->weights.at[i] =
            model->weights.at[i] * (1 - options->lr * options->weight_decay) - rate * g.at[i];
}

static void expect_formula(const neap_optim_options *options, neap_dtype dtype, neap_shape shape,
                           double size) {
    neap_ctx *ctx = OPEN(.dtype = dtype, .guard_memory = true, .threads = 3);
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", shape, NEAP_UNIFORM(size));
    neap_optim *optim = neap_optim_with(neap_root(ctx), options);
    int64_t count = elements_in(shape), columns = shape.rank ? shape.dims[shape.rank - 1] : 1;
    int64_t rows = shape.rank >= 2 ? shape.dims[shape.rank - 2] : 1;
    struct model model = {rows, columns, values_of(weight),
                          new_values(shape.rank >= 2 ? count / columns : 0),
                          new_values(count / rows)};
    /* Gradients that grow make the update large enough to be clipped. */
    const double factors[] = {0, 1e-8, 1, 30};
    for (int step = 1; step <= LENGTH(factors); step++) {
        neap_tensor gradient =
            neap_mul_scalar(noise(ctx, dtype, shape, (uint64_t)step), factors[step - 1]);
        step_model(&model, options, values_of(gradient), step);
        neap_backward_from(weight, gradient);
        neap_update(optim);
    }
    double tolerance = dtype == NEAP_F32 ? 5e-6 : 1e-12;
    expect_close(text("%ld elements in rank %d", (long)count, shape.rank), values_of(weight),
                 model.weights, tolerance, tolerance * size);
    close_context(ctx);
}

TEST(adafactor, follows_its_formula_at_every_rank) {
    const neap_shape shapes[] = {NEAP_SCALAR,
                                 NEAP_SHAPE(301),
                                 NEAP_SHAPE(1, 5),
                                 NEAP_SHAPE(259, 3),
                                 NEAP_SHAPE(heavy(131, 2), heavy(401, 1027)),
                                 NEAP_SHAPE(3, 2, 3, 4)};
    for (int i = 0; i < LENGTH(shapes); i++)
        expect_formula(NEAP_ADAFACTOR_OPTIONS(), NEAP_F32, shapes[i], 1);
    expect_formula(NEAP_ADAFACTOR_OPTIONS(), NEAP_F64, NEAP_SHAPE(2, 3, 5), 1);
}

TEST(adafactor, follows_its_formula_with_every_option) {
    neap_shape shape = NEAP_SHAPE(2, 3, 19);
    NEAP_OVERRIDING_(
        expect_formula(NEAP_ADAFACTOR_OPTIONS(.lr = 0.8, .weight_decay = 0.1, .beta2_decay = -0.5,
                                              .eps = 0.01, .update_clip = 1.2, .clip_norm = 20),
                       NEAP_F32, shape, 1));
    NEAP_OVERRIDING_(expect_formula(NEAP_ADAFACTOR_OPTIONS(.eps2 = 0.01), NEAP_F32, shape, 1e-3));
}

TEST(adafactor, a_gradient_that_is_not_finite_leaves_no_trace) {
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SHAPE(2, 2), NEAP_CONSTANT(2));
    neap_optim *optim = neap_adafactor(neap_root(ctx), .lr = 0.25);
    neap_backward_from(weight, TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1, NAN, 1, 1));
    neap_update(optim);
    neap_backward_from(weight, TENSOR(ctx, NEAP_F32, NEAP_SHAPE(2, 2), 3, -3, 3, 3));
    neap_update(optim);
    EXPECT_NEAR(weight, 1e-6, 1.5, 2.5, 1.5, 1.5);
}

TEST(adafactor, senseless_options_are_named) {
    neap_layer *layer = neap_linear(neap_root(ctx), "layer", 1, 1);
    EXPECT_REFUSED(neap_adafactor(layer, .beta2_decay = 0.8), ARGUMENT, "beta2_decay");
    EXPECT_REFUSED(neap_adafactor(layer, .update_clip = 0.5), ARGUMENT, "update_clip");
    EXPECT_REFUSED(neap_adafactor(layer, .eps = 1e-30), ARGUMENT, "eps");
    EXPECT_REFUSED(neap_adafactor(layer, .momentum = 0.9), ARGUMENT, "momentum");
    EXPECT_REFUSED(neap_adafactor(layer, .lazy_rows = true), ARGUMENT, "lazy_rows");
    EXPECT_REFUSED(neap_adam(layer, .eps2 = 1), ARGUMENT, "eps2");
}
