/* A first gradient: the derivative of sum(x * sin(x)), which is sin(x) + x * cos(x). */
#include <neap.h>

int main(void) {
    neap_ctx *ctx = neap_open();
    const float values[] = {0, 1, 2};
    neap_tensor x = neap_variable(neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(3), values));

    neap_backward(neap_sum(neap_mul(x, neap_sin(x))));
    neap_print(neap_grad(x), stdout);

    /* The first error sticks, so one check at the end covers every call. */
    int failed = neap_error(ctx) != NEAP_OK;
    if (failed)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return failed;
}
