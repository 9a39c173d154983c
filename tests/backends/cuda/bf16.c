/* Matrix products in bf16, on GPUs with tensor cores for it and without. */
#include "tests/backends/cuda/emulated.h"
#include "tests/backends/precision/products.h"

TEST(bf16, an_older_gpu_multiplies_the_same_values_as_f32) {
    require_emulator();
    set_emulator("CAPABILITY", "75");
    neap_ctx *old = OPEN(.guard_memory = true);
    neap_device_info info = {.size = sizeof info};
    cr_expect(neap_context_device(old, &info) && info.fast_precisions == 0);
    expect_reference_products(old, (struct sides){0, 5, 3, 7});
    expect_reference_products(old, (struct sides){3, 4, 9, 5});
    close_context(old);
}

TEST(bf16, one_launch_rounds_both_operands) {
    require_emulator();
    neap_ctx *rounding = OPEN(.precision = NEAP_PRECISION_BF16);
    neap_tensor x = neap_ones(rounding, NEAP_F32, NEAP_SHAPE(5, 5));
    neap_synchronize(rounding);
    struct emulator_counts before = read_counts();
    neap_matmul(x, x);
    neap_synchronize(rounding);
    cr_expect_eq(read_counts().kernels - before.kernels, 1);
    cr_expect_eq(read_counts().library_calls - before.library_calls, 1);
    close_context(rounding);
}
