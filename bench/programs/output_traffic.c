/* Prints the bytes that the kernels of an output layer's loss and gradients read and write on a GPU
 * in bf16, at the size of Llama 3.2 1B. It counts them in a dry run, and needs no GPU. */
#include <neap.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 16384, WIDTH = 2048, CLASSES = 128256 };

static void differentiate(void *layer) {
    neap_tensor targets = neap_zeros(neap_layer_context(layer), NEAP_I32, NEAP_SHAPE(TOKENS));
    neap_backward(neap_linear_cross_entropy(neap_weight(layer, "x"), neap_weight(layer, "weight"),
                                            NEAP_NONE, targets));
}

int main(void) {
    neap_ctx *ctx = neap_open(.device = "cuda", .precision = NEAP_PRECISION_BF16, .dry = true);
    neap_layer *layer = neap_linear(neap_root(ctx), "head", WIDTH, CLASSES, .bias = false);
    neap_parameter(layer, "x", NEAP_SHAPE(TOKENS, WIDTH), NEAP_NORMAL(1));
    const neap_plan *plan = neap_plan_work(ctx, differentiate, layer, .find_least = false);
    if (plan)
        printf("The output layer moves %.1f GB for %d tokens, width %d and %d classes.\n",
               plan->kernel_bytes / 1e9, TOKENS, WIDTH, CLASSES);
    else
        (void)fprintf(stderr, "output_traffic: %s\n", neap_message(ctx));
    neap_close(ctx);
    return plan ? EXIT_SUCCESS : EXIT_FAILURE;
}
