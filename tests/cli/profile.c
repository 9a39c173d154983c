/* --profile. */
#include "tests/support/run.h"

FOLDER_SUITE(profile);

/* The first line that has the fragment. */
static const char *line_with(const char *json, const char *fragment) {
    const char *start = strstr(json, fragment);
    cr_assert(start, "no '%s' in: %s", fragment, json);
    return text("%.*s", (int)strcspn(start, "\n"), start);
}

TEST(profile, changes_no_bits_and_is_json_before_the_closing_line) {
    static const char *const companions[] = {"", "--capture", "--trace trace"};
    const char *plain = output_of(TINY "--json --dropout 0.1 --save plain");
    for (int i = 0; i < LENGTH(companions); i++) {
        const char *json = output_of(
            text(TINY "--json --dropout 0.1 --overwrite --save model --profile %s", companions[i]));
        expect_same_bits(companions[i], field(json, "loss"), field(plain, "loss"));
        expect_same_bits(companions[i], field(json, "peak_bytes"), field(plain, "peak_bytes"));
        cr_expect(same_files("model", "plain"));
        cr_expect_eq(count_lines(json), count_lines(plain) + field(json, "kernel_ms").count);
        cr_expect_eq(count_lines(strstr(json, "{\"done\"")), 1);

        /* Two blocks, 32 rows, and 16 features to 64. Evaluation is no part of it. */
        const char *up = line_with(json, "\"replay\", \"layer\": \"blocks/0-1/mlp/up\"");
        expect_same_bits(companions[i], field(up, "flops"), LIST(2 * 2 * 32 * 16 * 64));
    }
}

TEST(profile, covers_the_steps_after_the_first_or_else_the_only_one) {
    const char *json = output_of(TINY "--json --profile --steps 2");
    const char *total = line_with(json, "\"profile\": \"total\"");
    cr_expect_leq(field(total, "kernel_ms").at[0] + field(total, "host_ms").at[0],
                  field(json, "ms").at[1] + 0.001);
    EXPECT_SAME_BITS(
        field(total, "flops"),
        field(line_with(output_of(TINY "--json --profile --steps 5"), "\"total\""), "flops"));
    EXPECT_HAS(output_of(TINY "--profile"), "the mean of 2 after the first");
    EXPECT_HAS(output_of(TINY "--profile --steps 1"), "includes warming up");
    EXPECT_HAS(output_of(TINY "--profile --steps 0"), "the profile is empty");
    EXPECT_EXIT(2, "neap plan lm --profile", "--profile needs a real run");
}
