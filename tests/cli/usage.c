/* Help, and what the command says about arguments that it cannot use. */
#include "tests/support/run.h"

FOLDER_SUITE(usage);

TEST(usage, the_version_is_the_librarys) {
    cr_expect_str_eq(output_of("neap --version"), text("neap %s\n", neap_version()));
}

TEST(usage, each_level_has_help_that_fits_80_columns) {
    static const char *const cases[][2] = {
        {"neap --help", "neap train lm"},         {"neap train -h", "neap train lm"},
        {"neap train lm --help", "--chunk-rows"}, {"neap help train lm", "(default: 1000)"},
        {"neap sample --help", "--temperature"},  {"neap devices --help", "--json"},
    };
    for (int i = 0; i < LENGTH(cases); i++) {
        const char *help = output_of(cases[i][0]);
        EXPECT_HAS(help, cases[i][1]);
        for (const char *line = help; *line; line += strcspn(line, "\n") + 1)
            cr_expect_leq(strcspn(line, "\n"), 80, "%s", line);
    }
    cr_expect_null(strstr(output_of("neap sample --help"), "--lr"));
}

TEST(usage, no_command_is_wrong_usage) {
    struct outcome outcome = run("neap");
    cr_expect_eq(outcome.status, 2);
    EXPECT_HAS(outcome.err, "Usage:");
}

TEST(usage, a_misspelling_gets_the_nearest_word) {
    EXPECT_EXIT(2, "neap trian lm", "'trian'", "did you mean train?");
    EXPECT_EXIT(2, "neap train ml", "'ml'", "lm");
    EXPECT_EXIT(2, "neap train --data text", "needs a model");
    EXPECT_EXIT(2, TINY "--detph 3", "--detph", "did you mean --depth?");
    EXPECT_EXIT(2, TINY "--batch-size=3", "--batch-size", "did you mean --batch?");
    EXPECT_EXIT(2, TINY "--val_fraction 0", "did you mean --val-fraction?");
    EXPECT_EXIT(2, TINY "--learning-rate 1", "did you mean --lr?");
    EXPECT_EXIT(2, TINY "-steps 3", "did you mean --steps?");
    EXPECT_EXIT(2, TINY "--temperature 1", "--temperature", "neap train lm --help");
    EXPECT_EXIT(2, TINY "stray", "'stray'");
}

TEST(usage, a_senseless_value_names_its_option) {
    static const char *const cases[][2] = {
        {"--lr", "nan"},         {"--lr", "-1"},
        {"--lr", "1e999"},       {"--lr", "0,001"},
        {"--lr", "''"},          {"--depth", "1e3"},
        {"--depth", "0"},        {"--heads", "3"},
        {"--steps", "-1"},       {"--batch", "18446744073709551617"},
        {"--seed", "-1"},        {"--seed", "18446744073709551616"},
        {"--dropout", "1"},      {"--val-fraction", "1.5"},
        {"--memory", "revers"},  {"--optimizer", "lion"},
        {"--threads", "100000"}, {"--chunk-rows", "0"},
        {"--device", "tpu"},     {"--save", "''"},
        {"--save", "--json"},    {"--warmup", ""},
        {"--momentum", "0.9"},   {"--epochs", "1"},
    };
    for (int i = 0; i < LENGTH(cases); i++)
        EXPECT_EXIT(2, text(TINY "%s %s", cases[i][0], cases[i][1]), cases[i][0]);
    EXPECT_EXIT(2, TINY "--json=yes", "--json takes no value");
    EXPECT_EXIT(2, "neap train lm", "--data PATH is required");
    EXPECT_EXIT(2, "neap sample --prompt x", "--model FILE is required");
}

TEST(usage, a_value_may_follow_an_equals_sign_and_the_last_one_wins) {
    EXPECT_SAME_BITS(field(output_of(TINY "--steps=2 --json"), "step"), LIST(1, 2));
}

TEST(usage, a_message_never_passes_on_control_characters) {
    EXPECT_EXIT(1, TINY "--data '\033[2Jx'", "\xEF\xBF\xBD[2Jx");
}

TEST(usage, devices_lists_what_the_library_knows) {
    const char *plain = output_of("neap devices"), *json = output_of("neap devices --json");
    neap_device_info device = {.size = sizeof device};
    int count = 0;
    for (; neap_list_device(count, &device); count++) {
        EXPECT_HAS(plain, device.name);
        EXPECT_HAS(json, text("{\"name\": \"%s\", \"available\": %s, ", device.name,
                              device.available ? "true" : "false"));
    }
    cr_expect_geq(count, 2);
    cr_expect_eq(count_lines(json), count);
}

TEST(usage, an_absent_device_is_a_failure_and_not_wrong_usage) {
    EXPECT_EXIT(1, TINY "--device cuda:99", "--device", "'cuda:99'");
}

TEST(usage, output_that_cannot_be_written_is_a_failure) {
    EXPECT_EXIT(1, "neap --version >/dev/full", "standard output", "No space left");
    EXPECT_EXIT(1, TINY "--json >&-", "standard output");
    struct outcome outcome = run("{ " TINY "--json --steps 1000000000; echo $? >&2; } | head -1");
    cr_expect_eq(count_lines(outcome.out), 1);
    EXPECT_HAS(outcome.err, "Broken pipe\n1\n");
}
