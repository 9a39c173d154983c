/* Both ways of multiplying in bf16, whichever this CPU would take, where blocks and threads' pieces
 * begin and end. */
#include "tests/backends/cpu/pretend.h"
#include "tests/backends/cpu/sets.h"
#include "tests/backends/precision/products.h"

static void expect_every_block(const char *device, bool with_onednn) {
    const struct sides cases[] = {
        {0, 17, 19, 531}, {0, 259, 17, 18}, {0, 16, 321, 33}, {0, 64, 64, 32}, {2, 47, 49, 51}};
    for (int i = 0; i < LENGTH(cases); i++) {
        neap_ctx *ctx = open_with_threads(device, i % 2 ? 1 : 3);
        pretend_bf16_instructions(ctx, with_onednn);
        expect_reference_products(ctx, cases[i]);
        close_context(ctx);
    }
}

TEST_ON_EACH_SET(bf16, our_own_product_matches_the_reference) {
    expect_every_block(device, false);
}

/* With AVX-512 alone, oneDNN emulates the instructions, and reads the same layouts. */
TEST_ON_EACH_SET(bf16, onednn_matches_the_reference) {
    neap_device_info info = {.size = sizeof info};
    neap_list_device(0, &info);
    if (strstr(info.description, "without oneDNN"))
        skip_test("this build has no oneDNN");
    if (!HAS_AVX512 && !info.fast_precisions)
        skip_test("oneDNN has no bf16 for this CPU");
    expect_every_block(device, true);
}
