/* Runs the example programs, and checks what they print and write. */
#include "tests/examples/output.h"

FOLDER_SUITE(example);

static const char *example(const char *name_and_arguments) {
    return text("'%s'/%s", EXAMPLE_FOLDER, name_and_arguments);
}

TEST(example, first_gradient_prints_the_derivative) {
    const char *output = output_of(example("first_gradient"));
    char *at = strrchr(output, '[');
    cr_assert_not_null(at, "%s", output);
    for (int x = 0; x < 3; x++) {
        double printed = strtod(at + 1, &at);
        cr_expect_float_eq(printed, sin(x) + x * cos(x), 1e-5, "%s", output);
    }
}

TEST(example, deep_network_takes_steps_in_little_memory) {
    const char *output = output_of(example("deep_network 1"));
    double loss = number_after(output, "step 1: loss ");
    cr_expect(loss > 1 && loss < 10, "%s", output);
    cr_expect_gt(number_after(output, "weights "), 100, "%s", output);
    cr_expect_lt(number_after(output, "at most "), 2, "%s", output);
    EXPECT_EXIT(2, example("deep_network none"), "usage");
}

TEST(example, custom_reversible_passes_its_checks_and_fits_the_curve) {
    const char *output = output_of(example("custom_reversible"));
    EXPECT_HAS(output, "reversal: net/body/0: passed");
    EXPECT_HAS(output, "gradients: net/body/0: passed");
    cr_expect_lt(number_after(output, "step 300: loss "),
                 number_after(output, "step 1: loss ") / 20, "%s", output);
}

TEST(example, reversible_gru_learns_and_keeps_two_bits_over_ten_thousand_steps) {
    const char *output = output_of(example("reversible_gru"));
    cr_expect_lt(number_after(output, "step 200: loss "), 0.1, "%s", output);
    cr_expect_lt(number_after(output, "keeping "), 3, "%s", output);
}

TEST(example, graph_network_learns_in_little_memory) {
    const char *output = output_of(example("graph_network 3"));
    cr_expect_lt(number_after(output, "step 3: loss "), number_after(output, "step 1: loss "), "%s",
                 output);
    cr_expect_lt(number_after(output, ", in "), 1, "%s", output);
}

TEST(example, physics_informed_comes_within_a_thousandth_of_the_solution) {
    const char *output = output_of(example("physics_informed"));
    cr_expect_lt(number_after(output, "\"error\": "), 1e-3, "%s", output);
}

TEST(example, gradient_penalty_measures_the_distance) {
    cr_expect_float_eq(number_after(output_of(example("gradient_penalty")), "is "), 3, 0.15);
}

TEST(example, train_lm_goes_on_from_its_checkpoint_and_the_command_samples_the_same) {
    const char *whole =
        output_of(text("%s && mv lm.safetensors whole", example("train_lm text 4")));
    output_of(example("train_lm text 2"));
    const char *rest = output_of(example("train_lm text 4"));
    cr_expect_str_eq(rest, strstr(whole, "step 3: "));
    cr_expect(same_files("whole", "lm.safetensors"));
    const char *sample = output_of("neap sample --model whole --prompt 'The ' --length 200");
    cr_expect_str_eq(sample + strlen("The "), strchr(strstr(rest, "step 4: "), '\n') + 1);
}

/* From the upper moon, a half circle of radius 1 around (-0.5, -0.25). */
static double distance_to_moon(double x, double y) {
    x += 0.5;
    y += 0.25;
    return y >= 0 ? fabs(hypot(x, y) - 1) : hypot(fabs(x) - 1, y);
}

TEST(example, two_moons_draws_two_moons) {
    enum { SIDE = 256 };
    static const char header[] = "P5\n256 256\n255\n";
    output_of(example("two_moons moons.pgm"));
    struct bytes picture = read_bytes(path_of("moons.pgm"));
    cr_assert_eq(picture.length, strlen(header) + (size_t)SIDE * SIDE);
    cr_assert_eq(memcmp(picture.at, header, strlen(header)), 0);

    const unsigned char *pixel = (const unsigned char *)picture.at + strlen(header);
    double ink = 0, upper = 0, lower = 0;
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) {
            double x = (column + 0.5) * 4 / SIDE - 2, y = 2 - (row + 0.5) * 4 / SIDE;
            double darkness = 255 - *pixel++;
            ink += darkness;
            upper += distance_to_moon(x, y) < 0.18 ? darkness : 0;
            lower += distance_to_moon(-x, -y) < 0.18 ? darkness : 0;
        }
    }
    cr_expect(upper > 0.4 * ink && lower > 0.4 * ink, "%g and %g of the ink is on the moons",
              upper / ink, lower / ink);
}
