/* --precision, on the test device. */
#include "tests/support/run.h"

FOLDER_SUITE(precision);

static struct outcome train(const char *options) {
    return run(text(TRAIN "--depth 2 --width 15 --heads 3 --context 7 --batch 2 --chunk-rows 7 "
                          "--dropout 0.1 --steps 2 --lr 1e-2 --warmup 0 --val-fraction 0 --json "
                          "--device %s %s",
                    test_device(), options));
}

TEST(precision, every_policy_saves_the_same_bits_in_bf16_and_not_those_of_f32) {
    struct values exact = field(train("--save f32").out, "loss");
    struct values rounded =
        field(train("--precision bf16 --memory store --save store").out, "loss");
    cr_assert_eq(rounded.count, 2);
    expect_close(HERE, rounded, exact, 0, 2e-2);
    train("--precision bf16 --memory recompute --save recompute");
    train("--precision bf16 --memory reverse --save reverse");
    cr_expect(same_files("store", "recompute"));
    cr_expect(same_files("store", "reverse"));
    cr_expect_not(same_files("store", "f32"));
}

TEST(precision, the_command_says_once_if_it_will_not_be_faster) {
    neap_device_info device = {.size = sizeof device};
    neap_context_device(ctx, &device);
    bool is_fast = device.fast_precisions & NEAP_BIT(NEAP_PRECISION_BF16);
    struct outcome outcome = train("--precision bf16 --steps 1");
    cr_expect_eq(outcome.status, 0);
    cr_expect_eq(count_lines(outcome.err), !is_fast, "%s", outcome.err);
    const char *line =
        strstr(output_of("neap devices --json"),
               text("\"name\": \"%s\"", test_device_is_host() ? device.name : "cuda"));
    cr_assert_not_null(line);
    EXPECT_HAS(text("%.*s", (int)strcspn(line, "\n"), line),
               is_fast ? "\"bf16\"]" : "\"fast_precisions\": []");
    EXPECT_HAS(train("--precision bf16 --device reference").err,
               "reference has no instructions for bf16 products, so they will not be faster");
    EXPECT_EXIT(2, TINY "--precision fp16", "--precision", "f32, tf32 or bf16");
}
