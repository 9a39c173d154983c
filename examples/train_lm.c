/* Trains a small language model on a text, and samples from it. Run it again, and it goes on from
 * its checkpoint. */
#include <neap.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: train_lm TEXT STEPS\n", stderr);
        return 2;
    }
    neap_ctx *ctx = neap_open(.budget = NEAP_MIB(64));
    neap_lm *lm = neap_build_lm(neap_root(ctx), .depth = 2, .width = 64, .context = 64);
    const neap_task *task = neap_lm_task(lm, neap_read_text(ctx, argv[1]), .batch = 16);
    neap_optim *adam = neap_adamw(neap_root(ctx), .lr = 3e-3);

    neap_run *run = neap_run_open(task, adam, .steps = strtol(argv[2], NULL, 10),
                                  .checkpoint = "lm.safetensors", .save_every = 100);
    while (neap_next_step(run))
        printf("step %ld: loss %.3f\n", (long)neap_step(ctx), neap_last_loss(adam));
    puts(neap_sample(lm, "The ", .length = 200));

    int failed = neap_error(ctx) != NEAP_OK;
    if (failed)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return failed;
}
