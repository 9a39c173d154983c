/* Runs the example programs, and checks what they print and write. */
#include "tests/io/folder.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

FOLDER_SUITE(example);

/* Both of its output streams. The argument may be NULL. */
static const char *run_example(const char *name, const char *argument, int expected_status) {
    const char *arguments[] = {text("%s/%s", EXAMPLE_FOLDER, name), argument, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, path_of("out"),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    int status = posix_spawn(&child, arguments[0], &actions, NULL, (char **)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    cr_assert(status == 0 && waitpid(child, &status, 0) == child);
    const char *output = read_bytes(path_of("out")).at;
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == expected_status, "%s", output);
    return output;
}

static double number_after(const char *output, const char *label) {
    const char *at = strstr(output, label);
    cr_assert_not_null(at, "no '%s' in: %s", label, output);
    return strtod(at + strlen(label), NULL);
}

TEST(example, first_gradient_prints_the_derivative) {
    const char *output = run_example("first_gradient", NULL, 0);
    char *at = strrchr(output, '[');
    cr_assert_not_null(at, "%s", output);
    for (int x = 0; x < 3; x++) {
        double printed = strtod(at + 1, &at);
        cr_expect_float_eq(printed, sin(x) + x * cos(x), 1e-5, "%s", output);
    }
}

TEST(example, deep_network_takes_steps_in_little_memory) {
    const char *output = run_example("deep_network", "1", 0);
    double loss = number_after(output, "step 1: loss ");
    cr_expect(loss > 1 && loss < 10, "%s", output);
    cr_expect_gt(number_after(output, "weights "), 100, "%s", output);
    cr_expect_lt(number_after(output, "at most "), 2, "%s", output);
    cr_expect(strstr(run_example("deep_network", "none", 2), "usage"));
}

TEST(example, custom_reversible_passes_its_checks_and_fits_the_curve) {
    const char *output = run_example("custom_reversible", NULL, 0);
    cr_expect(strstr(output, "reversal: net/body/0: passed"), "%s", output);
    cr_expect(strstr(output, "gradients: net/body/0: passed"), "%s", output);
    cr_expect_lt(number_after(output, "step 300: loss "),
                 number_after(output, "step 1: loss ") / 20, "%s", output);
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
    run_example("two_moons", path_of("moons.pgm"), 0);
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
